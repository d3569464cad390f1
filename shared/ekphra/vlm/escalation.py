"""Handing doubtful images, or all of them, to a vision-language model."""

import logging
import re
import threading
from dataclasses import replace

from ekphra.language import wording
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import ticket_of
from ekphra.schema.results import BLANK, ESCALATED, ESCALATION_FAILED, LOW_CONFIDENCE, Candidate, Result
from ekphra.vlm.backends import Vlm, open_vlm

PICTURE_SIDE = 512
LONGEST_CAPTION = 500  # characters
PREAMBLE = re.compile(
    r"(in )?(this|the) (image|picture|photo(graph)?)"
    r"(,? (we|i) can see|,? there (is|are)| (shows|depicts|features|contains|captures|is of)|,) ",
    re.IGNORECASE,
)
FIRST_SENTENCE = re.compile(r".*?(?=(?<!\b[A-Z])(?<!\bSt)(?<!\bMr)(?<!\bDr)[.!?]+(\s|$)|$)")

log = logging.getLogger(__name__)


class Escalation:
    """With `always`, the larger model is the decoder, and no caption of the first stands in for its own."""

    def __init__(self, name: str, below: float | None, always: bool, device: str) -> None:
        self._name, self._below, self._device, self.always = name, below, device, always
        self._vlm: Vlm | None = None
        self._loading = threading.Lock()

    @classmethod
    def chosen(cls, escalate: str | None, below: float | None, decoder: str | None, device: str) -> "Escalation | None":
        if escalate and decoder:
            raise ValueError("a decoder takes every image, so there is nothing to escalate")
        if below is not None and not (escalate and 0 <= below <= 1):
            raise ValueError("the threshold for escalating is from 0 to 1, and needs a model to escalate to")
        return cls(name, below, bool(decoder), device) if (name := escalate or decoder) else None

    @property
    def vlm(self) -> Vlm:
        with self._loading:
            self._vlm = self._vlm or open_vlm(self._name, self._device)
            return self._vlm

    @property
    def rule(self) -> str:
        """Which images go where, for an output that must not mix two rules."""
        threshold = "" if self._below is None else f" below {self._below}"
        return f"decoder {self.vlm.id}" if self.always else f"escalating to {self.vlm.id}{threshold}"

    def wants(self, result: Result) -> bool:
        if result.error or BLANK in result.flags:
            return False
        return self.always or (
            LOW_CONFIDENCE in result.flags if self._below is None else result.confidence < self._below
        )

    def ask(self, first: Result) -> Result:
        """The larger model's result, or an error."""
        ticket = ticket_of(first)
        options = ticket.decoding
        try:
            if not first.previews:
                raise ImageError(ErrorCode.INVALID_REQUEST, "no picture reached the larger model")
            text = plain_caption(self.vlm(first.previews[max(first.previews)]))
        except ImageError as error:
            return ticket.fail(error.code, error.message)
        if not text or not wording.allowed(text, options):
            return ticket.fail(
                ErrorCode.INVALID_REQUEST, "the larger model gave no whole sentence without a banned word"
            )
        said = Candidate(wording.sentence(text, options), first.confidence)
        candidates = (said, *(one for one in first.candidates if one.caption != said.caption))[: len(first.candidates)]
        flags = () if self.always else (ESCALATED,)
        return replace(first, caption=said.caption, flags=flags, model=self.vlm.id, candidates=candidates)

    def settle(self, first: Result, second: Result) -> Result:
        """A doubtful caption, flagged, is better than none."""
        if self.always or not second.error:
            return second
        log.warning("%r keeps its first caption: %s", first.id, second.error.message)
        return replace(first, flags=(*first.flags, ESCALATION_FAILED))


def plain_caption(answer: str) -> str:
    """The first sentence, with no preamble, markup or full stop, as the decoder would give it."""
    text = " ".join("".join(one if one.isprintable() else " " for one in answer[: 2 * LONGEST_CAPTION]).split())
    text = text.replace("**", "")
    text = text[1:-1] if re.fullmatch('"[^"]*"', text) else text
    if preamble := PREAMBLE.match(text):
        text = text[preamble.end() :]
    first = FIRST_SENTENCE.match(text)
    text = first[0].rstrip(" .,;:") if first and len(first[0]) <= LONGEST_CAPTION else ""
    return (
        text[0].lower() + text[1:] if re.match(r"(An?|The|Two|Three|Some|Several|Man|Woman|Men|Women) ", text) else text
    )
