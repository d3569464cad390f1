"""What a vision-language model is asked, and what it answers, wherever it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ekphra.schema.errors import ModelError
from ekphra.schema.options import Decoding
from ekphra.vlm.prompts import Prompt


class OptionError(ModelError):
    """The model works, but with these options it accepts no image."""


@dataclass(frozen=True)
class Question:
    jpeg: bytes
    text: str  # the prompt, with this image's values in it
    prompt: Prompt
    options: Decoding


@dataclass(frozen=True)
class Answer:
    text: str
    truncated: bool = False  # by the token limit
    refused: bool = False  # by the endpoint's own account


class Vlm(Protocol):
    id: str  # as results give it
    threads: int  # how many batches it can work on at once
    batch_size: int

    def answer(self, questions: Sequence[Question], patience: float) -> list[Answer]:
        """An answer to each of a batch of questions, which have the same options.

        It raises `ModelError` if no image would be accepted, and `ImageError` if one of these isn't. That error is
        `unavailable` once an endpoint has been down for `patience` seconds.
        """
        ...
