"""The worker of the topic where doubtful images wait for the larger model, so that they hold up no others."""

from typing import Any

from ekphra.escalation import Doubt
from ekphra.items import Item
from ekphra.results import Result
from ekphra_services.engine import Engine
from ekphra_services.escalator import ESCALATION
from ekphra_services.kafka.handler import Handler, Reading
from ekphra_services.kafka.publisher import Publisher
from ekphra_services.kafka.records import Record
from ekphra_services.kafka.settings import Route


class EscalationHandler(Handler):
    def __init__(self, engine: Engine, route: Route, publisher: Publisher, protobuf: bool) -> None:
        super().__init__(engine, [ESCALATION], route, publisher, protobuf)

    async def run(self, item: Any) -> Item:
        """An outage is waited out, as it is in any stage."""
        assert self.engine.escalator
        second = await self.engine.escalator.ask(item)
        if second.error and second.error.code.retryable:
            return second
        return self.engine.escalator.escalation.settle(item.result, second)

    def read(self, record: Record, source: str) -> Reading:
        reading = super().read(record, source)
        if isinstance(reading.item, Result) and not reading.item.error:
            return reading._replace(item=Doubt.of(reading.item, reading.picture), finished=False)
        return reading
