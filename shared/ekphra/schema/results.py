"""What Ekphra says about an image. Every interface gives the same JSON form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal

import msgspec

from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.options import Decoding

BLANK, LOW_CONFIDENCE, VAGUE = "blank", "low_confidence", "vague"
ESCALATED, ESCALATION_FAILED = "escalated", "escalation_failed"
TRUNCATED, JSON = "truncated", "json"
EDITED: Final = "edited"  # a person has corrected the caption
ACCEPTED: Final = "accepted"  # or has found it right
Mark = Literal["edited", "accepted"]
MARKS: tuple[Mark, ...] = (EDITED, ACCEPTED)
DIGITS = 4  # scores and boxes are rounded to this many, in every stage and on every transport


@dataclass(frozen=True)
class Box:
    """Fractions of the upright image."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def from_corners(cls, corners: Sequence[float]) -> "Box":
        left, top, right, bottom = (round(value, DIGITS) for value in corners)
        return cls(left, top, round(right - left, DIGITS), round(bottom - top, DIGITS))


@dataclass(frozen=True)
class Object:
    label: str
    score: float
    box: Box


@dataclass(frozen=True)
class Attribute:
    word: str
    score: float


@dataclass(frozen=True)
class Candidate:
    caption: str
    confidence: float


@dataclass(frozen=True)
class Failure:
    code: ErrorCode
    message: str


@dataclass(frozen=True)
class Result:
    """A caption with its evidence, or else an `error`."""

    id: str
    caption: str = ""
    confidence: float = 0.0
    flags: tuple[str, ...] = ()
    model: str = ""
    objects: tuple[Object, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    candidates: tuple[Candidate, ...] = ()  # the n best, when more than one was asked for
    decoding: Decoding | None = None  # when it isn't the default
    metadata: Mapping[str, str] = field(default_factory=dict)
    error: Failure | None = None
    # The encoder's pooled vector, at 8 bits a value, for a store. It is no part of the JSON form.
    pooled: bytes = field(default=b"", repr=False, compare=False)
    previews: Mapping[int, bytes] = field(default_factory=dict, repr=False, compare=False)  # nor are its ticket's

    @property
    def data(self) -> Any:
        """The answer to a JSON schema. Its text is the caption, so that every format and transport carries it."""
        return msgspec.json.decode(self.caption) if JSON in self.flags else None

    @property
    def mark(self) -> Mark | None:
        return next((mark for mark in MARKS if mark in self.flags), None)

    def checked(self) -> "Result":
        """This result, unless it is an error: that is raised."""
        if self.error:
            raise ImageError(self.error.code, self.error.message)
        return self

    def to_dict(self) -> dict[str, Any]:
        always = ("id",) if self.error else ("id", "caption", "confidence", "flags", "model", "objects", "attributes")
        public = vars(self) | {"decoding": self.decoding and self.decoding.stated(), "pooled": None, "previews": None}
        fields = msgspec.json.decode(msgspec.json.encode(public))
        fields = {name: value for name, value in fields.items() if value or name in always}
        return fields | {"data": self.data} if JSON in self.flags else fields

    def to_json(self) -> str:
        return msgspec.json.encode(self.to_dict()).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> "Result":
        return msgspec.json.decode(text, type=cls)


@dataclass(frozen=True)
class Hit:
    """An image that a search found."""

    result: Result
    score: float  # how well it suits the description
    thumbnail: bytes = field(default=b"", repr=False)  # a JPEG, if it was indexed from a file

    def to_dict(self) -> dict[str, Any]:
        return self.result.to_dict() | {"score": self.score}
