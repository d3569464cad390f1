"""What passes between stages: a request becomes a scene, and the scene a result."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.features import NO_FEATURES, Features
from ekphra.schema.options import Decoding
from ekphra.schema.results import Attribute, Candidate, Failure, Object, Result

# An error stands for an image that the caller lacks, so that it fails alone and in its turn.
Source = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | ImageError  # type: ignore[type-arg]


@dataclass(frozen=True, kw_only=True)
class Ticket:
    """The caller's part of an item, which every stage hands on."""

    id: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    decoding: Decoding = Decoding()
    # JPEGs of the image, by their longer side, for a larger model or a store. Reading makes those that are named here.
    previews: Mapping[int, bytes] = field(default_factory=dict, repr=False)

    def ticket(self) -> dict[str, Any]:
        """The keywords that give another item this one's ticket."""
        return {"id": self.id, "metadata": self.metadata, "decoding": self.decoding, "previews": self.previews}

    def fail(self, code: ErrorCode, message: str) -> Result:
        return Result(self.id, metadata=self.metadata, error=Failure(code, message))

    def answer(self, model: str, candidates: list[Candidate], *flags: str) -> Result:
        return Result(
            self.id,
            candidates[0].caption,
            candidates[0].confidence,
            flags,
            model,
            candidates=tuple(candidates) if self.decoding.n_best > 1 else (),
            decoding=None if self.decoding == Decoding() else self.decoding,
            metadata=self.metadata,
            previews=self.previews,
        )


@dataclass(frozen=True)
class Request(Ticket):
    image: Source


@dataclass(frozen=True)
class Scene(Ticket):
    """What is known of an image so far."""

    model: str
    features: Features = NO_FEATURES  # while it is in a batch, the batch holds them
    objects: tuple[Object, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    picture: bytes = b""  # a JPEG, on its way to a detector that reads pixels
    on_white: bool = False  # something stands by itself on a plain white ground


def ticket_of(result: Result) -> Ticket:
    return Ticket(id=result.id, metadata=result.metadata, decoding=result.decoding or Decoding())


Item = Request | Scene | Result
