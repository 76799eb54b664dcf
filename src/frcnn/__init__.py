"""A Faster R-CNN object detector. The names below are loaded on first use, so that importing this costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from frcnn.errors import FrcnnError

if TYPE_CHECKING:
    from frcnn.api import build, evaluate, explain, export, load, train
    from frcnn.detections import Detections
    from frcnn.detector import Detector
    from frcnn.model.records import Objects

__all__ = ["Detections", "Detector", "FrcnnError", "Objects", "build", "evaluate", "explain", "export", "load", "train"]
_HOMES = {"Detections": "detections", "Detector": "detector", "Objects": "model.records"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'frcnn' has no attribute {name!r}")
    return getattr(import_module(f"frcnn.{_HOMES.get(name, 'api')}"), name)
