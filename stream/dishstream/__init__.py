"""dishstream marks dishes by diet and allergen, and names the ingredients in photos."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dishstream.classifier import Classifier
    from dishstream.errors import DishstreamError
    from dishstream.events.outputs import Prediction

__all__ = ["Classifier", "DishstreamError", "Prediction"]

# Exports are imported on first use, so that `dishstream --help` loads no model.
_EXPORT_MODULES = {"Classifier": "classifier", "DishstreamError": "errors", "Prediction": "events.outputs"}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
