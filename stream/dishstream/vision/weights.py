"""Locates, downloads and loads pretrained weights."""

from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from dishstream.errors import ServiceUnavailableError

if TYPE_CHECKING:
    from torch import nn


def fetch_weights(
    repository: str, revision: str, files: tuple[str, ...], local_directory: Path | None
) -> Path:
    """Return the directory that holds `files`: under `local_directory`, or else downloaded from the hub.

    `revision` is a commit hash, so that every replica loads the same weights.
    """
    if local_directory is not None:
        for candidate in (local_directory / repository, local_directory):
            if all((candidate / name).is_file() for name in files):
                return candidate
        raise ServiceUnavailableError(
            f"DISHSTREAM_WEIGHTS: expected {', '.join(files)} in {local_directory / repository}"
        )

    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # Keeps the names and versions of installed libraries out of the request.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        for name in files:
            cached_path = try_to_load_from_cache(repository, name, revision=revision)
            path = (
                cached_path
                if isinstance(cached_path, str)
                else hf_hub_download(repository, name, revision=revision)
            )
    except Exception as error:  # the hub client also propagates the exceptions of its HTTP library
        raise ServiceUnavailableError(
            f"{repository} cannot be downloaded ({type(error).__name__}); "
            "check the network, or set DISHSTREAM_WEIGHTS to a directory that contains it"
        ) from error
    return Path(path).parent


def load_weights(network: "nn.Module", path: Path, prefix: str = "") -> None:
    """Load each tensor of `network` from the safetensors file `path`, where its name starts with `prefix`."""
    try:
        with safe_open(path, "pt") as file:
            network.load_state_dict({name: file.get_tensor(prefix + name) for name in network.state_dict()})
    except (SafetensorError, RuntimeError) as error:
        raise ServiceUnavailableError(
            f"{path} is corrupt or belongs to another model; delete or replace it"
        ) from error
