"""How a caption's words are chosen. The command line, HTTP and gRPC take their options from `Decoding`."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from types import NoneType, UnionType
from typing import Any, NamedTuple, Self, TypeVar, get_args

from ekphra.schema.words import split_words

SEARCH = ("beam", "n_best", "sample", "temperature", "seed")
MAX_BEAM = 32
MAX_TERMS, MAX_TERM_LENGTH = 200, 60
MAX_PREFIX_LENGTH, MAX_OPENING_WORDS = 200, 10
LARGER_MODEL_OPTIONS = ("prompt", "system_prompt", "max_tokens", "picture_size", "schema", "extra")
MAX_PROMPT_LENGTH, MAX_TOKENS = 20_000, 65_536
MIN_PICTURE_SIZE, MAX_PICTURE_SIZE = 224, 2048

Value = TypeVar("Value")


def option(default: Value, help: str, *, metavar: str | None = None, needs: str | None = None) -> Value:
    """Declare a field of `Decoding`. `needs` names the option that this one means nothing without."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "needs": needs})


@dataclass(frozen=True)
class Decoding:
    """A field is an int, a float, a bool or a str, any of them or None, or a tuple of str.

    A new one also needs its field in result.proto. The options that a caller names win over a server's defaults.
    """

    __slots__ = ("__dict__", "_named")  # so that `vars` gives the options alone

    beam: int = option(3, "Beam width. 1 is greedy.")
    n_best: int = option(1, "How many captions to give an image.")
    sample: bool = option(False, "Draw words at random: more varied, and less accurate.")
    temperature: float = option(1.0, "Higher samples more freely.", needs="sample")
    seed: int = option(0, "The same seed gives the same samples.", needs="sample")
    words: tuple[str, ...] = option((), "More things to name, if an image shows one.", metavar="A,B")
    ban: tuple[str, ...] = option((), "Words and phrases that no caption may have.", metavar="A,B")
    prefix: str = option("", "How every caption starts.")
    gender_neutral: bool = option(False, "Say person, child and their.")
    prompt: str = option(
        "",
        "For a larger model: sentence, alt-text, detailed, tags, text, or your own, with {objects} or any {metadata}.",
        metavar="TEXT",
    )
    system_prompt: str = option("", "A larger model's system prompt.", metavar="TEXT")
    max_tokens: int | None = option(None, "The longest answer of a larger model.  [default: by the prompt]")
    picture_size: int | None = option(None, "The longer side that a larger model sees.  [default: by the prompt]")
    schema: str = option("", "A JSON Schema, which a larger model's answer must follow.", metavar="JSON")
    extra: str = option("", 'More fields for a larger model\'s request, such as {"top_p": 0.9}.', metavar="JSON")

    def __new__(cls, *values: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_named", frozenset(named))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Decoding, **self.given()), ()

    def __post_init__(self) -> None:
        if not (1 <= self.beam <= MAX_BEAM and 1 <= self.n_best <= MAX_BEAM):
            raise ValueError(f"beam and n_best must be from 1 to {MAX_BEAM}")
        if not 0.01 <= self.temperature <= 10:
            raise ValueError("temperature must be from 0.01 to 10")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be from 0 to {2**32 - 1}")
        if not self.sample and (self.temperature != 1 or self.seed):
            raise ValueError("temperature and seed apply only when sampling")
        for name in ("words", "ban"):
            object.__setattr__(self, name, _terms(name, getattr(self, name)))
        object.__setattr__(self, "prefix", " ".join(self.prefix.split()))
        if len(self.prefix) > MAX_PREFIX_LENGTH or not self.prefix.isprintable():
            raise ValueError(f"prefix must be at most {MAX_PREFIX_LENGTH} printable characters")
        if len(self.opening) > MAX_OPENING_WORDS:
            raise ValueError(f"prefix may have {MAX_OPENING_WORDS} words after its last punctuation mark")
        if self.for_larger_model:
            self._check_larger_model_options()

    def _check_larger_model_options(self) -> None:
        for name in ("schema", "extra"):
            object.__setattr__(self, name, _json_object(name, getattr(self, name)))
        for name in ("prompt", "system_prompt", "schema", "extra"):
            if len(text := getattr(self, name)) > MAX_PROMPT_LENGTH or re.search("[\0\ud800-\udfff]", text):
                raise ValueError(f"{name} must be text of at most {MAX_PROMPT_LENGTH:,} characters")
        if self.max_tokens is not None and not 1 <= self.max_tokens <= MAX_TOKENS:
            raise ValueError(f"max_tokens must be from 1 to {MAX_TOKENS}")
        if self.picture_size is not None and not MIN_PICTURE_SIZE <= self.picture_size <= MAX_PICTURE_SIZE:
            raise ValueError(f"picture_size must be from {MIN_PICTURE_SIZE} to {MAX_PICTURE_SIZE}")
        if own := {"model", "messages", "stream", "n"} & json.loads(self.extra or "{}").keys():
            raise ValueError(f"extra can't set {min(own)}")

    def __str__(self) -> str:
        return f"Decoding({', '.join(f'{name}={value!r}' for name, value in self.stated().items())})"

    def stated(self) -> dict[str, Any]:
        """As results give them: the options of the search, and the others only where they are set."""
        return {name: value for name, value in vars(self).items() if name in SEARCH or value != getattr(Decoding, name)}

    def given(self) -> dict[str, Any]:
        """The options that the caller chose, even where the choice is the usual value."""
        named = getattr(self, "_named", ())  # one that was read from JSON has none
        return {name: value for name, value in vars(self).items() if name in named or value != getattr(Decoding, name)}

    def over(self, defaults: "Decoding") -> "Decoding":
        """These options, with `defaults` for those that the caller left open."""
        own = self.given()
        usual = {name: value for name, value in defaults.given().items() if own.get(OPTIONS[name].needs or "", True)}
        return Decoding(**usual | own) if usual else self

    @property
    def for_larger_model(self) -> str | None:
        """The first option that is set and that only a larger model can apply."""
        return next((name for name in LARGER_MODEL_OPTIONS if getattr(self, name) not in ("", None)), None)

    @property
    def width(self) -> int:
        """How many captions grow side by side."""
        return self.n_best if self.sample else max(self.beam, self.n_best)

    @property
    def opening(self) -> list[str]:
        """The words that the decoder goes on from: those after the prefix's last punctuation mark."""
        return split_words(re.split(r"[^\w\s'-]|(?<!\w)-", self.prefix)[-1])


class Option(NamedTuple):
    """A field of `Decoding`, as an interface needs to know it."""

    kind: Any  # its annotation, without None
    default: Any
    help: str
    metavar: str | None
    needs: str | None

    @property
    def repeated(self) -> bool:
        return self.kind == tuple[str, ...]


def _without_none(kind: Any) -> Any:
    return next(one for one in get_args(kind) if one is not NoneType) if isinstance(kind, UnionType) else kind


OPTIONS = {one.name: Option(_without_none(one.type), one.default, **one.metadata) for one in fields(Decoding)}


def _json_object(option: str, given: object) -> str:
    """In one spelling, whether it comes as text or as a dict."""
    if given in ("", None):
        return ""
    try:
        if isinstance(parsed := json.loads(given) if isinstance(given, str) else given, dict):
            return json.dumps(parsed, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{option} must be a JSON object: {error}") from None
    raise ValueError(f"{option} must be a JSON object")


def _terms(option: str, given: str | Iterable[str]) -> tuple[str, ...]:
    """Commas, semicolons and line breaks separate them too."""
    text = given if isinstance(given, str) else ",".join(given)
    if len(text) > 2 * MAX_TERMS * MAX_TERM_LENGTH:
        raise ValueError(f"{option} may have {MAX_TERMS} entries")
    terms = tuple(dict.fromkeys(filter(None, (" ".join(part.split()) for part in re.split("[,;\t\r\n]", text)))))
    if len(terms) > MAX_TERMS:
        raise ValueError(f"{option} may have {MAX_TERMS} entries")
    for term in terms:
        if len(term) > MAX_TERM_LENGTH or not term.isprintable() or not split_words(term):
            raise ValueError(f"{option} takes words of up to {MAX_TERM_LENGTH} characters, not {term[:80]!r}")
    return terms
