"""A model behind an OpenAI-compatible endpoint, and whose fault it is when a call fails."""

import functools
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
from PIL import Image

from ekphra.images.decode import save_pixels
from ekphra.schema.errors import ErrorCode, ImageError, ModelError
from ekphra.schema.options import Decoding
from ekphra.vlm.base import Answer, OptionError, Question
from ekphra.vlm.connection import UNREACHABLE, Connection, Reply
from ekphra.vlm.limiter import Limiter
from ekphra.vlm.prompts import READY
from ekphra.vlm.protocol import Completion, Dialect, Listing
from ekphra.vlm.usage import Usage

CONCURRENCY = 256
ATTEMPTS = 4  # at an image that the endpoint fails on, while it answers for the test picture
FIRST_TIMEOUT, SHORTEST_TIMEOUT = 1800.0, 300.0  # seconds: before any answer has come, and after
BAD_REQUEST = (400, 413, 415, 422)
OUT_OF_CREDIT = re.compile(rb"insufficient_quota")  # with OpenAI's 429
NO_VISION = re.compile(r"image input is not supported|missing data required for image input")  # with a 500


class Endpoint:
    """A status doesn't say whether the image or the request is at fault, so a failure is followed by a test picture."""

    batch_size = 1

    def __init__(self, address: str, usage: Usage, concurrency: int | None = None) -> None:
        url, _, model = address.partition("#")
        self.threads, self._usage = concurrency or CONCURRENCY, usage
        self._connection, self._limiter, self._dialect = Connection(url, self.threads), Limiter(self.threads), Dialect()
        self._slowest = 0.0
        self._testing = threading.Lock()
        self._last_test: tuple[float, Question, Answer | Reply] | None = None
        self.id = model or self._only_model()

    def answer(self, questions: Sequence[Question], patience: float) -> list[Answer]:
        return [self._answer(question, patience) for question in questions]

    def _answer(self, question: Question, patience: float) -> Answer:
        failures = 0
        while True:
            with self._limiter.slot(patience) as call:
                if isinstance(outcome := self._ask(question), Answer):
                    self._limiter.answered(call)
                    return outcome
                failed = not _is_busy(outcome) and self._works_otherwise(question, outcome)
                if not failed or outcome.status == 503:
                    self._limiter.turned_away(outcome.summary, outcome.retry_after)
            if failed and 200 < outcome.status < 500:
                raise ImageError(ErrorCode.INVALID_REQUEST, outcome.summary)
            if (failures := failures + failed) == ATTEMPTS:
                raise ImageError(ErrorCode.INTERNAL, outcome.summary)

    def _ask(self, question: Question) -> Answer | Reply:
        """It asks again for as long as a reply teaches it to ask differently."""
        request, sent = self._dialect.request(self.id, question), replace(self._dialect)
        timeout = max(SHORTEST_TIMEOUT, 20 * self._slowest) if self._slowest else FIRST_TIMEOUT
        began, outcome = time.monotonic(), self._read(self._connection.call("chat/completions", request, timeout))
        if isinstance(outcome, Answer):
            self._slowest = max(self._slowest, time.monotonic() - began)
            self._dialect.learn_from_answer(outcome)
        elif outcome.status in BAD_REQUEST:
            self._dialect.learn_from_error(outcome.message)
        may_mend = isinstance(outcome, Reply) or outcome.truncated
        if may_mend and self._dialect != sent and self._dialect.request(self.id, question) != request:
            return self._ask(question)
        return outcome

    def _read(self, reply: Reply) -> Answer | Reply:
        if reply.status != 200:
            return reply
        try:
            completion = msgspec.json.decode(reply.body, type=Completion)
        except (ValueError, RecursionError):  # some gateways report a failure with 200
            return replace(reply, status=502) if reply.message else replace(reply, message="not a chat completion")
        self._usage.add(*completion.tokens)
        answer = completion.answer()
        return replace(answer, text=self._connection.without_secrets(answer.text))

    def _works_otherwise(self, question: Question, failure: Reply) -> bool:
        """Whether the fault lies with this image. If not, the endpoint is down, or this raises `ModelError`."""
        _raise_if_unusable(failure, certain=False)
        if failure.status in BAD_REQUEST:
            test = replace(question, jpeg=_test_picture(), text=question.prompt.template)
        else:
            test = Question(_test_picture(), READY["sentence"].template, READY["sentence"], Decoding())
        failed_at = time.monotonic()
        with self._testing:  # calls that failed together share one test
            if not self._last_test or self._last_test[0] < failed_at or self._last_test[1] != test:
                self._last_test = time.monotonic(), test, self._ask(test)
            outcome = self._last_test[2]
        if isinstance(outcome, Reply) and not _is_busy(outcome):
            _raise_if_unusable(outcome, certain=True)
        return isinstance(outcome, Answer)

    def _only_model(self) -> str:
        reply = self._connection.call("models", None, 60)
        try:
            names = [model.id for model in msgspec.json.decode(reply.body, type=Listing).data]
        except ValueError:
            raise ModelError(f"{reply.summary}; its URL should end in /v1, and may add #MODEL") from None
        if len(names) != 1:
            raise ModelError(f"the endpoint has {len(names)} models: choose one, as URL#MODEL")
        return names[0]


def _is_busy(reply: Reply) -> bool:
    return reply.status in (UNREACHABLE, 408, 429) and not OUT_OF_CREDIT.search(reply.body)


def _raise_if_unusable(reply: Reply, certain: bool) -> None:
    """`certain` says that the image can't be the cause."""
    if reply.status in (401, 402, 429) or NO_VISION.search(reply.message):
        raise ModelError(reply.summary)
    if certain and reply.status in BAD_REQUEST:
        raise OptionError(reply.summary)
    if certain and reply.status < 500:
        raise ModelError(f"{reply.summary}; check its URL, which should end in /v1, and the model's name")


@functools.cache
def _test_picture() -> bytes:
    return save_pixels(np.asarray(Image.radial_gradient("L").convert("RGB")), "JPEG")
