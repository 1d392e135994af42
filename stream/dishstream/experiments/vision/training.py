"""The photo paper's training: fine-tunes an ImageNet ResNet-50 with focal loss, resumable by epoch."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from dishstream.errors import DishstreamError
from dishstream.experiments.vision.data import PhotoDataset
from dishstream.settings import Settings
from dishstream.snapshot import State, pack_state, unpack_state
from dishstream.utils.threads import get_cpu_count
from dishstream.vision.arrays import FloatArray
from dishstream.vision.engines.factory import select_device
from dishstream.vision.finetuned import build_network
from dishstream.vision.weights import fetch_weights, load_weights

REPOSITORY, _WEIGHTS_FILENAME = "timm/resnet50.a1_in1k", "model.safetensors"
_REVISION = "767268603ca0cb0bfe326fa87277f19c419566ef"
CHECKPOINT_FILENAME = "checkpoint.safetensors"
_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2
_MAX_CLASS_WEIGHT = 50
_PEAK_RATE_FACTOR = 10
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class TrainingConfig:
    epochs: int = 30
    batch_size: int = 64
    learning_rate: float = 1e-4
    seed: int = 0
    # None enables it on a GPU only, because it is slower on most CPUs.
    mixed_precision: bool | None = None


class EpochMetrics(NamedTuple):
    """Accuracy is per binary label, as in the paper, so true negatives dominate it."""

    train_loss: float
    train_accuracy: float
    validation_loss: float
    validation_accuracy: float


def compute_class_weights(targets: Tensor) -> Tensor:
    positives = targets.sum(dim=0)
    return ((len(targets) - positives) / positives.clamp(min=1)).clamp(1, _MAX_CLASS_WEIGHT)


def compute_focal_loss(logits: Tensor, targets: Tensor, class_weights: Tensor) -> Tensor:
    cross_entropy = nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    alpha = torch.where(targets > 0, _FOCAL_ALPHA * class_weights, 1 - _FOCAL_ALPHA)
    loss: Tensor = (alpha * (1 - torch.exp(-cross_entropy)) ** _FOCAL_GAMMA * cross_entropy).mean()
    return loss


def _compute_fingerprint(config: TrainingConfig, train: PhotoDataset, validation: PhotoDataset) -> str:
    """Hash the options and the data of a run. The hashed text is part of checkpoint format 1."""
    options = (
        f"Plan(epochs={config.epochs}, batch_size={config.batch_size}, rate={config.learning_rate}, "
        f"seed={config.seed}, mixed_precision={config.mixed_precision})"
    )
    train_text, validation_text = (
        ", ".join(f"Labelled(path={path!r}, ingredients={names!r})" for path, names in dataset.photos)
        for dataset in (train, validation)
    )
    return hashlib.sha256(f"({options}, [{train_text}], [{validation_text}])".encode()).hexdigest()


class FineTuner:
    def __init__(
        self,
        train: PhotoDataset,
        validation: PhotoDataset,
        config: TrainingConfig,
        settings: Settings,
        output_directory: Path,
    ) -> None:
        self.history: list[EpochMetrics] = []
        self._train_set, self._validation_set, self._config = train, validation, config
        self._checkpoint_path = output_directory / CHECKPOINT_FILENAME
        self._fingerprint = _compute_fingerprint(config, train, validation)
        self._device = select_device(settings)
        on_gpu = self._device == "cuda"
        self._use_mixed_precision = on_gpu if config.mixed_precision is None else config.mixed_precision
        torch.manual_seed(config.seed)
        self.network: Any = build_network(len(train.names))
        load_weights(
            self.network[0],
            fetch_weights(REPOSITORY, _REVISION, (_WEIGHTS_FILENAME,), settings.weights) / _WEIGHTS_FILENAME,
        )
        self.network.to(self._device).to(memory_format=torch.channels_last)
        self._best_weights: dict[str, Any] = {}
        self._class_weights = compute_class_weights(train.targets).to(self._device)
        self._optimizer = torch.optim.AdamW(self.network.parameters(), config.learning_rate)
        self._scheduler = torch.optim.lr_scheduler.OneCycleLR(
            self._optimizer,
            max_lr=_PEAK_RATE_FACTOR * config.learning_rate,
            div_factor=_PEAK_RATE_FACTOR,
            total_steps=config.epochs * len(self._create_loader(train)),
            anneal_strategy="cos",
        )
        self._scaler = torch.GradScaler(self._device, enabled=on_gpu and self._use_mixed_precision)

    def run(self, report_progress: Callable[[str], None]) -> FloatArray:
        """Train the remaining epochs, restore the best weights and return the validation probabilities."""
        while len(self.history) < self._config.epochs:
            # Seeding each epoch makes a resumed run identical to an uninterrupted one.
            torch.manual_seed(self._config.seed + len(self.history) + 1)
            epoch = EpochMetrics(
                *self._run_epoch(self._train_set)[:2], *self._run_epoch(self._validation_set)[:2]
            )
            if all(epoch.validation_accuracy > earlier.validation_accuracy for earlier in self.history):
                self._best_weights = _convert_to_arrays(self.network.state_dict())
            self.history.append(epoch)
            self._save_checkpoint()
            report_progress(
                f"Epoch {len(self.history)} of {self._config.epochs}: loss {epoch.train_loss:.4f}, "
                f"validation loss {epoch.validation_loss:.4f}, "
                f"validation accuracy {epoch.validation_accuracy:.2%}"
            )
        self.network.load_state_dict(_convert_to_tensors(self._best_weights))
        return self._run_epoch(self._validation_set)[2]

    def resume(self) -> None:
        if not self._checkpoint_path.exists():
            raise DishstreamError(f"no checkpoint in {self._checkpoint_path.parent}; omit --resume")
        state = unpack_state(self._checkpoint_path.read_bytes())
        if state.meta["identity"] != self._fingerprint:
            raise DishstreamError(
                f"{self._checkpoint_path} was created with different photos or options; "
                "pass the same ones, or omit --resume"
            )
        self.network.load_state_dict(_convert_to_tensors(state.get_child("network").arrays))
        moments = {i: _convert_to_tensors(state.get_child(str(i)).arrays) for i in state.meta["moments"]}
        self._optimizer.load_state_dict({"state": moments, "param_groups": state.meta["groups"]})
        self._scheduler.load_state_dict(state.meta["schedule"])
        self._scaler.load_state_dict(state.meta["scaler"])
        self._best_weights = state.get_child("best").arrays
        self.history = [EpochMetrics(*epoch) for epoch in state.meta["history"]]

    def _save_checkpoint(self) -> None:
        optimizer_state = self._optimizer.state_dict()
        children = {
            str(i): State(_convert_to_arrays(moments)) for i, moments in optimizer_state["state"].items()
        }
        state = State.from_children(
            children
            | {
                "network": State(_convert_to_arrays(self.network.state_dict())),
                "best": State(self._best_weights),
            },
            identity=self._fingerprint,
            moments=list(optimizer_state["state"]),
            groups=optimizer_state["param_groups"],
            schedule=self._scheduler.state_dict(),
            scaler=self._scaler.state_dict(),
            history=[list(epoch) for epoch in self.history],
        )
        temporary_path = self._checkpoint_path.with_suffix(".draft")
        temporary_path.write_bytes(pack_state(state))
        temporary_path.replace(self._checkpoint_path)

    def _create_loader(self, dataset: PhotoDataset) -> DataLoader[tuple[Tensor, Tensor]]:
        is_training, on_gpu, batch_size = (
            dataset is self._train_set,
            self._device == "cuda",
            self._config.batch_size,
        )
        return DataLoader(
            dataset,
            batch_size,
            shuffle=is_training,
            drop_last=is_training and len(dataset) % batch_size == 1,  # batch norm needs two photos
            num_workers=min(get_cpu_count(), 16) if on_gpu else 0,
            pin_memory=on_gpu,
        )

    def _run_epoch(self, dataset: PhotoDataset) -> tuple[float, float, FloatArray]:
        """Return the mean loss, the accuracy and the probabilities. Updates weights on the training set."""
        is_training = dataset is self._train_set
        self.network.train(is_training)
        loss_sum = accuracy_sum = 0.0
        batch_probabilities = []
        for pixels, host_targets in tqdm(self._create_loader(dataset), leave=False, disable=None):
            targets = host_targets.to(self._device)
            with torch.set_grad_enabled(is_training):
                with torch.autocast(self._device, enabled=self._use_mixed_precision):
                    logits = self.network(pixels.to(self._device, memory_format=torch.channels_last))
                loss = compute_focal_loss(logits.float(), targets, self._class_weights)
            if is_training:
                self._update_weights(loss)
            loss_sum += loss.item() * len(targets)
            accuracy_sum += ((logits > 0) == (targets > 0)).float().mean().item() * len(targets)
            batch_probabilities.append(logits.detach().float().sigmoid().cpu().numpy())
        probabilities = np.concatenate(batch_probabilities)
        return loss_sum / len(probabilities), accuracy_sum / len(probabilities), probabilities

    def _update_weights(self, loss: Tensor) -> None:
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._scheduler.step()


def _convert_to_arrays(tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def _convert_to_tensors(arrays: dict[str, Any]) -> dict[str, Tensor]:
    # A snapshot stores a scalar, such as a step count, with shape (1,).
    return {
        name: torch.tensor(array).squeeze(0) if array.shape == (1,) else torch.tensor(array)
        for name, array in arrays.items()
    }
