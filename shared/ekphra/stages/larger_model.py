"""The optional last stage: a vision-language model captions the doubtful images again, or all of them."""

from dataclasses import replace

from ekphra.runtimes import Runtime
from ekphra.schema.items import Item, Request
from ekphra.schema.results import Result
from ekphra.stages.base import Batch, Stage
from ekphra.vlm.escalation import PICTURE_SIDE, Escalation


class LargerModelStage(Stage):
    """It is slow, so it has threads and a queue of its own, and the items that skip it don't wait for it."""

    name = "escalation"

    def __init__(self, escalation: Escalation, runtime: Runtime) -> None:
        self.escalation, self.runtime = escalation, runtime

    @property
    def batch_size(self) -> int:
        return 1

    @property
    def threads(self) -> int:
        return self.escalation.vlm.threads

    def with_preview(self, item: Item) -> Item:
        """A request that asks the reader for the picture which this stage will need."""
        return replace(item, previews={PICTURE_SIDE: b"", **item.previews}) if isinstance(item, Request) else item

    def wants(self, item: Item) -> bool:
        return isinstance(item, Result) and self.escalation.wants(item)

    def process(self, batch: Batch) -> Batch:
        return Batch([self.escalation.ask(first) for first in batch.items])

    def settle(self, first: Result, outcome: Result) -> Result:
        """The result, once this stage won't be tried again."""
        return self.escalation.settle(first, outcome)
