"""A caption from boxes alone."""

import difflib
import json
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import msgspec

from ekphra.models.model import Model
from ekphra.runtimes import Runtime, select_runtime
from ekphra.schema.errors import ErrorCode, ImageError, ModelError
from ekphra.schema.items import Scene, Ticket
from ekphra.schema.options import Decoding
from ekphra.schema.results import Box, Object, Result
from ekphra.stages import DecoderStage

MAX_OBJECTS = 1000
MAX_LAYOUT_BYTES = 2**20
OVERRUN = 0.01  # how far a box may pass the picture's edge, as rounding makes it


class _Placed(msgspec.Struct):
    label: str
    box: Box | tuple[float, float, float, float]


class _Layout(msgspec.Struct):
    objects: list[_Placed]


def read_layout(content: bytes | Any) -> list[Object]:
    """From JSON, or what it decodes to: a list of objects, or anything with such `objects`, as a result has."""
    if isinstance(content, bytes) and len(content) > MAX_LAYOUT_BYTES:
        raise ImageError(ErrorCode.TOO_LARGE, "the layout is over 1 MB")
    try:
        plain = json.loads(content) if isinstance(content, bytes) else msgspec.to_builtins(content)
        layout = msgspec.convert(plain, _Layout | list[_Placed])
    except (ValueError, RecursionError) as error:
        raise ImageError(ErrorCode.INVALID_REQUEST, f"the layout can't be read: {error}") from error
    placed = layout.objects if isinstance(layout, _Layout) else layout
    return [Object(one.label, 1.0, one.box if isinstance(one.box, Box) else Box(*one.box)) for one in placed]


def largest_first(objects: Iterable[Object]) -> tuple[Object, ...]:
    return tuple(
        sorted(objects, key=lambda one: (-one.box.width * one.box.height, one.label, one.box.left, one.box.top))
    )


class Describer:
    """Loads a model that reads only layouts. It is safe to share between threads."""

    def __init__(self, model: str | Path = "layout", *, device: str | Runtime = "auto") -> None:
        self.model = Model.load(model)
        if not self.model.config.needs_layout:
            raise ModelError(f"{self.model.id} reads images: layouts need a model of the recipe obj2text")
        self.stage = DecoderStage(self.model, select_runtime(device) if isinstance(device, str) else device)
        self._labels = {label.lower(): label for label in self.model.vocabulary.labels}

    def describe(self, layout: Any, **decoding: Any) -> Result:
        """Caption a layout, or raise `ImageError`. The keywords are the fields of `Decoding`."""
        return self.stage([self.scene(read_layout(layout), Ticket(decoding=Decoding(**decoding)))])[0].checked()

    def scene(self, objects: Sequence[Object], ticket: Ticket) -> Scene:
        if not 1 <= len(objects) <= MAX_OBJECTS:
            raise ImageError(ErrorCode.INVALID_REQUEST, f"a layout has 1 to {MAX_OBJECTS} objects")
        return Scene(self.model.id, objects=largest_first(map(self._checked, objects)), **ticket.ticket())

    def _checked(self, found: Object) -> Object:
        name, (left, top, width, height) = " ".join(found.label[:100].lower().split()), astuple(found.box)
        if name not in self._labels:
            nearest = ", ".join(difflib.get_close_matches(name, self._labels, cutoff=0))
            raise ImageError(ErrorCode.INVALID_REQUEST, f"the model has no label {name!r}; the nearest are {nearest}")
        if not all(
            size > 0 and -OVERRUN <= start <= 1 + OVERRUN - size for start, size in ((left, width), (top, height))
        ):
            message = f"the {name}'s box isn't within the picture: left, top, width and height are fractions of it"
            raise ImageError(ErrorCode.INVALID_REQUEST, message)
        return Object(self._labels[name], 1.0, found.box)
