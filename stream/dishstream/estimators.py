"""In-memory estimators for River and scikit-learn. They need no deployment and store nothing."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Self

import numpy as np
import river.base
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dishstream.events.frames import to_records
from dishstream.events.inputs import Dish
from dishstream.events.labels import (
    BUILT_IN_LABELS,
    NON_VEG,
    VEG,
    LabelValue,
    normalise_label_name,
    normalise_labels,
)
from dishstream.events.normalisation.records import normalise_dish, require_dishes
from dishstream.events.outputs import Answer, Prediction
from dishstream.settings import load_settings
from dishstream.snapshot import pack_state, unpack_state
from dishstream.text.inference.model import TextModel
from dishstream.text.training.learner import TextLearner

# A snapshot costs as much as learning hundreds of dishes, so the online estimator takes one when the examples
# have grown by this fraction, or by this count.
_REFRESH_FRACTION, _MAX_REFRESH_INTERVAL = 0.1, 256


class _LabelModel:
    """The text model for one label, with targets in the caller's own spelling."""

    def __init__(self, label: str) -> None:
        self._label, self._settings = normalise_label_name(label), load_settings()
        # The rules can predict either class of a built-in label before it has an example.
        built_in_values = (NON_VEG, VEG) if self._label == "type" else (False, True)
        self.targets: dict[LabelValue, Any] = (
            {value: value for value in built_in_values} if self._label in BUILT_IN_LABELS else {}
        )
        self.pending: list[Dish] = []
        self.learned_count = 0
        self._learner = TextLearner(self._settings)
        self._model = TextModel.load(None, self._settings)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled tables and locks cannot be pickled, and the settings may hold secrets."""
        omitted = ("_settings", "_model")
        state = {name: value for name, value in vars(self).items() if name not in omitted}
        return state | {"_learner": pack_state(self._learner.get_state())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _settings=load_settings())
        self._learner = TextLearner.restore(unpack_state(state["_learner"]), self._settings)
        snapshot = self._learner.create_snapshot() if self.learned_count else None
        self._model = TextModel.load(snapshot, self._settings)

    def add_examples(self, items: Any, targets: Iterable[Any]) -> None:
        """A dish whose target is None or NaN is skipped."""
        dishes, targets = require_dishes(to_records(items)), np.array(list(targets), object).ravel().tolist()
        if len(dishes) != len(targets):
            raise ValueError(f"got {len(dishes)} dishes and {len(targets)} targets; expected equal counts")
        for dish, target in zip(dishes, targets, strict=True):
            target = target.item() if isinstance(target, np.generic) else target
            if (value := _normalise_target(self._label, target)) is not None:
                dish.labels = {self._label: value}
                self.targets[value] = target
                self.pending.append(dish)

    def learn_pending(self) -> None:
        flags = [False] * len(self.pending)
        self._learner.learn(self.pending, flags, flags)
        self._learner.pop_outcomes()
        self.learned_count += len(self.pending)
        self.pending = []
        self._model = TextModel.load(self._learner.create_snapshot(), self._settings)

    def predict_best(self, items: Any) -> list[Any]:
        return [self._get_target(answer and answer.best) for answer in self._predict_unlabelled(items)]

    def predict_values(self, items: Any) -> list[Any]:
        """A label in `items`, such as a `Contains Milk` column, is a declaration that the value respects."""
        answers = self._predict_answers(require_dishes(to_records(items)))
        return [self._get_target(answer and answer.value) for answer in answers]

    def predict_probabilities(self, items: Any) -> list[dict[Any, float]]:
        return [
            self._compute_probabilities(answer) if answer else {}
            for answer in self._predict_unlabelled(items)
        ]

    def _predict_unlabelled(self, items: Any) -> list[Answer | None]:
        """Ignore labels in `items`, which would leak the target into a validation score."""
        dishes = require_dishes(to_records(items))
        for dish in dishes:
            dish.labels = {}
        return self._predict_answers(dishes)

    def _predict_answers(self, dishes: list[Dish]) -> list[Answer | None]:
        """An answer is None for an open label that has had no example."""
        documents = self._model.predict(dishes, [self._label]).to_json(0)
        return [Prediction.model_validate_json(document).labels.get(self._label) for document in documents]

    def _get_target(self, value: Any) -> Any:
        return None if value is None else self.targets[value]

    def _compute_probabilities(self, answer: Answer) -> dict[Any, float]:
        """The classes other than `best` share the remaining probability equally."""
        others = [target for value, target in self.targets.items() if value != answer.best]
        return {target: (1 - answer.p) / len(others) for target in others} | {
            self._get_target(answer.best): answer.p if others else 1.0
        }


@lru_cache(maxsize=1024, typed=True)
def _normalise_target(label: str, target: Any) -> LabelValue | None:
    if isinstance(target, float):
        # pandas stores an integer column that has missing values as floats.
        target = None if math.isnan(target) else int(target) if target.is_integer() else target
    if not normalise_labels({label: target}):
        return None
    [(name, value)] = normalise_dish({"item_name": "Dish", "labels": {label: target}}).labels.items()
    if name != label:
        # Under another name, a built-in label would be predicted without its safety rules.
        raise ValueError(f"label {label!r} with target {target!r} denotes the label {name!r}; use that name")
    return value


class OnlineDishClassifier(river.base.Classifier):
    """A River classifier for one label. `x` is a name or a mapping with the fields of a dish.

    Predictions lag learning by at most a tenth of the examples so far, and by at most 256.
    """

    def __init__(self, label: str = "type") -> None:
        self.label = label
        self._model = _LabelModel(label)

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Any, y: Any) -> None:
        self._model.add_examples([x], [y])
        interval = min(_REFRESH_FRACTION * self._model.learned_count, _MAX_REFRESH_INTERVAL)
        if len(self._model.pending) > interval:
            self._model.learn_pending()

    def predict_proba_one(self, x: Any, **_: Any) -> dict[Any, float]:
        return self._model.predict_probabilities([x])[0]

    def predict_one(self, x: Any, **_: Any) -> Any:
        """Return the likeliest class, which is not always safe to act on."""
        return self._model.predict_best([x])[0]

    def predict_value_one(self, x: Any) -> Any:
        """Return the class that is safe to act on, or None."""
        return self._model.predict_values([x])[0]


class DishClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier for one label. `X` holds names or mappings, or is a DataFrame."""

    def __init__(self, label: str = "type") -> None:
        self.label = label

    def fit(self, X: Any, y: Iterable[Any]) -> Self:
        self.model_ = _LabelModel(self.label)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Iterable[Any], classes: Any = None) -> Self:
        """Continue learning. `classes` is ignored, because a new class may arrive at any time."""
        self.model_ = getattr(self, "model_", None) or _LabelModel(self.label)
        self.model_.add_examples(X, y)
        self.model_.learn_pending()
        self.classes_ = np.array(self._list_classes())
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest classes, which are not always safe to act on."""
        return np.array(self._get_fitted_model().predict_best(X))

    def predict_value(self, X: Any) -> list[Any]:
        """Return the classes that are safe to act on, with None where there is none."""
        return self._get_fitted_model().predict_values(X)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return probabilities of shape (dishes, classes), in the order of `classes_`."""
        rows, classes = self._get_fitted_model().predict_probabilities(X), self._list_classes()
        return np.array([[row.get(target, 0.0) for target in classes] for row in rows])

    def _list_classes(self) -> list[Any]:
        return sorted(self.model_.targets.values(), key=lambda target: (isinstance(target, str), target))

    def _get_fitted_model(self) -> _LabelModel:
        check_is_fitted(self)
        return self.model_
