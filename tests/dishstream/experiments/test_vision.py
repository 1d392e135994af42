import json
import math

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from dishstream.deployment import connect
from dishstream.events.inputs import Photo
from dishstream.experiments.vision.report import build_report
from dishstream.experiments.vision.training import EpochMetrics, compute_class_weights, compute_focal_loss
from dishstream.serving.photo_predictor import PhotoPredictor
from dishstream.settings import Settings
from dishstream_workers.cli import train_vision
from tests.support.photos import make_solid_photo


def test_focal_loss_uses_clamped_class_weights():
    targets = torch.zeros(100, 3)
    targets[:1, 0], targets[:20, 1], targets[:90, 2] = 1, 1, 1
    assert compute_class_weights(targets).tolist() == [50, 4, 1]
    loss = compute_focal_loss(torch.zeros(1, 2), torch.tensor([[1.0, 0.0]]), torch.tensor([4.0, 4.0]))
    assert loss.item() == pytest.approx((0.25 * 4 + 0.75) / 2 * 0.5**2 * math.log(2))


def test_report_selects_best_threshold_and_lists_confusions():
    probabilities, targets = (
        np.array([[0.9, 0.66], [0.66, 0.72], [0.1, 0.8]]),
        np.array([[1, 0], [0, 1], [1, 0]]),
    )
    report = build_report(probabilities, targets, ["rice", "oats"], [EpochMetrics(1, 1, 1, 1)])
    assert report["threshold"] == 0.7
    assert report["ingredients"]["rice"]["mistaken_for"] == ["oats"]


def test_interrupted_run_resumes_and_network_is_served(tmp_path, monkeypatch):
    for name, color in (("Sweet_Potato", (230, 120)), ("kale", (20, 120))):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(4):
            (tmp_path / "photos" / name / f"{index}.jpg").write_bytes(make_solid_photo((*color, 9 * index)))
    monkeypatch.setenv("DISHSTREAM_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("dishstream_workers.runtime.logging.configure_logging", lambda _: None)
    arguments = [str(tmp_path / "photos"), "--epochs", "2", "--output", str(tmp_path / "run")]

    def interrupt_after_first_epoch(text):
        if text.startswith("Epoch 1"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(train_vision, "print_status", interrupt_after_first_epoch)
        assert CliRunner().invoke(train_vision.command, arguments).exit_code == 1
    assert "--resume" in CliRunner().invoke(train_vision.command, arguments).output
    resumed_run = CliRunner().invoke(train_vision.command, [*arguments, "--resume"], catch_exceptions=False)
    assert "Epoch 2" in resumed_run.output and "Epoch 1" not in resumed_run.output
    assert len(json.loads((tmp_path / "run/report.json").read_text())["epochs"]) == 2
    with connect(Settings()) as deployment:
        predictor = PhotoPredictor(deployment.settings, deployment.versions)
        predictor.refresh()
        [result] = predictor.predict([Photo("a")], [make_solid_photo()], all_scores=True)
    assert set(result.scores) == {"kale", "sweet potato"}
