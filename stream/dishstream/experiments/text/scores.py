"""The metrics of the text paper's Table II."""

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from dishstream.experiments.text.data import Targets

# The probability of non-veg.
Probabilities = NDArray[np.float64]
Scores = dict[str, float]

_EPSILON = 1e-7  # The clipping used by Keras, which keeps the loss finite.


def compute_scores(targets: Targets, probabilities: Probabilities) -> Scores:
    predicted = probabilities > 0.5
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        targets, predicted, average="binary", zero_division=0
    )
    return {
        "Accuracy": float(np.mean(predicted == targets)),
        "Loss": float(metrics.log_loss(targets, probabilities.clip(_EPSILON, 1 - _EPSILON))),
        "Error (MAE)": float(np.abs(probabilities - targets).mean()),
        "Precision": float(precision),
        "Recall": float(recall),
        "F1 Score": float(f1),
        "AUC": float(metrics.roc_auc_score(targets, probabilities)),
    }
