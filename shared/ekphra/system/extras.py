"""The optional parts of the install, and what a feature says when its part is missing."""

from importlib.util import find_spec
from typing import Literal

Extra = Literal["gpu", "search", "s3", "vlm", "ray", "train", "yolo"]

TORCH = ("torch", "transformers", "timm", "onnxscript")
MODULES: dict[Extra, tuple[str, ...]] = {
    "gpu": TORCH,
    "search": ("lancedb",),
    "s3": ("boto3",),
    "vlm": TORCH,
    "ray": ("ray",),
    "train": (*TORCH, "pycocoevalcap", "tensorboard"),
    "yolo": ("ultralytics",),
}


class MissingExtraError(ValueError):
    """A feature's packages aren't installed."""


def has_extra(extra: Extra) -> bool:
    return all(map(find_spec, MODULES[extra]))


def require_extra(extra: Extra, feature: str) -> None:
    """Call it before importing the extra's packages. `feature` is the subject of the message."""
    if not has_extra(extra):
        raise MissingExtraError(f"{feature} needs {how_to_install(extra)}")


def how_to_install(extra: Extra) -> str:
    return f"Ekphra's {extra} extra: in a clone, run pip install '.[{extra}]'"
