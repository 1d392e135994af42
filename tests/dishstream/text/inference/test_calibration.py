import numpy as np
import pytest

from dishstream.text.inference import calibration


def sample_histogram(outcome_count, true_slope):
    rng, histogram = np.random.default_rng(0), np.zeros((2, 128))
    margins = rng.uniform(0, 12, outcome_count)
    is_correct = rng.random(outcome_count) < calibration.sigmoid(true_slope * margins)
    calibration.update_histogram(histogram, (), margins, is_correct)
    return histogram


@pytest.mark.parametrize("slope", [0.2, 1, 2])
def test_platt_scaling_recovers_true_slope(slope):
    assert calibration.fit_platt_scaling(sample_histogram(50_000, slope)) == pytest.approx(
        (slope, 0), abs=0.1
    )


def test_empty_histogram_gives_identity_calibration_and_no_conservative_threshold():
    empty = np.zeros((2, 128))
    assert calibration.fit_platt_scaling(empty) == pytest.approx((1, 0), abs=1e-6)
    assert calibration.find_conservative_threshold(empty, 0.99) == np.inf
    assert calibration.find_lenient_threshold(empty, 0.99) == 0


def test_conservative_threshold_requires_enough_outcomes():
    assert calibration.find_conservative_threshold(sample_histogram(100, 50), 0.99) == np.inf
    assert calibration.find_conservative_threshold(sample_histogram(1_000, 50), 0.99) == 0


def test_conservative_threshold_meets_precision_in_expectation():
    threshold = calibration.find_conservative_threshold(sample_histogram(20_000, 0.7), 0.99)
    assert 0.99 <= calibration.sigmoid(0.7 * np.linspace(threshold, 12, 1_000)).mean() < 0.994
