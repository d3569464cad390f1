"""Image captions in bulk, each with its objects, attributes and a confidence."""

from importlib import import_module
from typing import TYPE_CHECKING

from ekphra.schema.errors import ErrorCode, ImageError, ModelError

if TYPE_CHECKING:
    from ekphra.captioner import Captioner
    from ekphra.describer import Describer
    from ekphra.embedder import Embedder
    from ekphra.schema.items import Request
    from ekphra.schema.options import Decoding
    from ekphra.schema.results import Result

__all__ = [
    "Captioner",
    "Decoding",
    "Describer",
    "Embedder",
    "ErrorCode",
    "ImageError",
    "ModelError",
    "Request",
    "Result",
]

_HOMES = {
    "Captioner": "captioner",
    "Decoding": "schema.options",
    "Describer": "describer",
    "Embedder": "embedder",
    "Request": "schema.items",
    "Result": "schema.results",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `ekphra --help` loads no numerical library."""
    if name not in _HOMES:
        raise AttributeError(f"module 'ekphra' has no attribute {name!r}")
    return getattr(import_module(f"ekphra.{_HOMES[name]}"), name)
