"""The optional last stage: a vision-language model captions the doubtful images again, or all of them."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ekphra.runtimes import Runtime
from ekphra.schema.errors import ErrorCode, ImageError, ModelError
from ekphra.schema.items import Item, Request, ticket_of
from ekphra.schema.results import ESCALATED, ESCALATION_FAILED, JSON, TRUNCATED, Candidate, Failure, Result
from ekphra.stages.base import Batch, Stage
from ekphra.stages.reader import read_previews
from ekphra.vlm.answers import read_answer
from ekphra.vlm.base import Answer, OptionError, Question
from ekphra.vlm.escalation import Escalation, check_options
from ekphra.vlm.prompts import fill, needs_evidence

CALL_PATIENCE = 5.0  # seconds that an endpoint may be down, before a call fails or a worker is told to wait
LENGTH_STEP = 1000  # characters; prompts that differ by more would make a batch mostly padding

log = logging.getLogger(__name__)


class Rejection(Failure):
    """The larger model would accept no image. It is `unavailable`, but only a person can mend it."""


class PictureStage(Stage):
    """Gets the larger model its picture. For a decoder that needs no evidence, it replaces the model's own stages."""

    name = "reader"

    def __init__(self, escalation: Escalation, model_id: str, runtime: Runtime) -> None:
        self._escalation, self._model_id, self.runtime = escalation, model_id, runtime

    def with_preview(self, item: Item) -> Item:
        """A request that asks for the picture that the larger model will need, unless its options are refused."""
        if not isinstance(item, Request):
            return item
        try:
            check_options(item.decoding, self._escalation)
        except ValueError as error:
            return item.fail(ErrorCode.INVALID_REQUEST, str(error))
        return replace(item, previews={self._escalation.prompt(item.decoding).picture_size: b"", **item.previews})

    def wants(self, item: Item) -> bool:
        if not (isinstance(item, Request) and self._escalation.always) or self._escalation.evidence:
            return False
        return item.decoding.n_best == 1 and not needs_evidence(self._escalation.prompt(item.decoding), item.metadata)

    def process(self, batch: Batch) -> Batch:
        return Batch([read_previews(request, self._model_id) for request in batch.items])


class LargerModelStage(Stage):
    """It is slow, so it has threads and a queue of its own, and the items that skip it don't wait for it."""

    name = "escalation"

    def __init__(self, escalation: Escalation, runtime: Runtime, patience: float = CALL_PATIENCE) -> None:
        self.escalation, self.runtime, self._patience = escalation, runtime, patience

    @property
    def batch_size(self) -> int:
        return self.escalation.vlm.batch_size

    @property
    def threads(self) -> int:
        return self.escalation.vlm.threads

    def wants(self, item: Item) -> bool:
        return isinstance(item, Result) and self.escalation.wants(item)

    def prepare(self, first: Result) -> Result:
        try:
            self._question(first)
        except ImageError as error:
            return ticket_of(first).fail(error.code, error.message)
        return first

    def group(self, first: Result) -> Hashable:
        return first.decoding, len(self._question(first).text) // LENGTH_STEP

    def process(self, batch: Batch) -> Batch:
        questions = list(map(self._question, batch.items))
        try:
            answers = self.escalation.vlm.answer(questions, self._patience)
        except ImageError as error:
            if len(questions) > 1:
                raise  # so that each is tried alone
            failure = Failure(error.code, error.message)
        except ModelError as error:
            callers = isinstance(error, OptionError) and self.escalation.callers_choices(questions[0].options)
            failure = (
                Failure(ErrorCode.INVALID_REQUEST, str(error))
                if callers
                else Rejection(ErrorCode.UNAVAILABLE, str(error))
            )
        else:
            return Batch(list(map(self._result, batch.items, questions, answers)))
        return Batch([Result(first.id, metadata=first.metadata, error=failure) for first in batch.items])

    def settle(self, first: Result, outcome: Result) -> Result:
        """The result, once this stage won't be tried again. A doubtful caption, flagged, is better than none."""
        if self.escalation.always or not outcome.error:
            return outcome
        log.warning("%r keeps its first caption: %s", first.id, outcome.error.message)
        return replace(first, flags=(*first.flags, ESCALATION_FAILED))

    def finish(self, firsts: Sequence[Result]) -> list[Result]:
        """The results, for a run that tries nothing again, and that stops rather than fail every image."""
        outcomes = self(firsts)
        for error in (outcome.error for outcome in outcomes):
            if isinstance(error, Rejection):
                raise ModelError(error.message)
            if error and error.code == ErrorCode.UNAVAILABLE and self.escalation.always:
                raise ModelError(f"{error.message}, and has answered nothing for {self._patience:.0f} seconds")
        return list(map(self.settle, firsts, outcomes))

    def _question(self, first: Result) -> Question:
        options = ticket_of(first).decoding
        prompt = self.escalation.prompt(options)
        if not first.previews:
            raise ImageError(ErrorCode.INVALID_REQUEST, "no picture reached the larger model")
        jpeg = first.previews.get(prompt.picture_size) or first.previews[max(first.previews)]
        return Question(jpeg, fill(prompt, options, first), prompt, options)

    def _result(self, first: Result, question: Question, answer: Answer) -> Result:
        try:
            caption, truncated = read_answer(answer, question)
        except ImageError as error:
            return ticket_of(first).fail(error.code, error.message)
        flags = {ESCALATED: not self.escalation.always, TRUNCATED: truncated, JSON: question.prompt.form == "json"}
        others = (one for one in first.candidates if one.caption != caption)
        return replace(
            first,
            caption=caption,
            flags=tuple(flag for flag, applies in flags.items() if applies),
            model=self.escalation.vlm.id,
            candidates=(Candidate(caption, first.confidence), *others)[: len(first.candidates)],
        )
