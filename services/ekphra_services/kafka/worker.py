"""Hosts one run of neighbouring stages on Kafka."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ekphra_services.engine.engine import Engine
from ekphra_services.engine.failures import PARKED, Outage
from ekphra_services.kafka.delivery import Delivery
from ekphra_services.kafka.handler import Handler
from ekphra_services.kafka.in_flight import Isolation
from ekphra_services.kafka.monitor import TopicMonitor
from ekphra_services.kafka.poll_loop import PollLoop
from ekphra_services.kafka.producer import Producer
from ekphra_services.kafka.settings import Route
from ekphra_services.kafka.topology import Subscription, Topology

SMALLEST_WINDOW = 32


@dataclass(frozen=True)
class WorkerOptions:
    protobuf: bool = False  # the form of results
    max_lag: int = 1000
    session_seconds: int = 15
    retry_seconds: float = PARKED.limit


class Worker:
    def __init__(
        self, engine: Engine, stages: Sequence[str], route: Route, producer: Producer, options: WorkerOptions
    ) -> None:
        self._engine, self._options = engine, options
        self._topology = topology = Topology(route, stages, engine.pipeline, engine.model.id)
        self._delivery = Delivery(engine, topology, producer, options.protobuf)
        self._handler = Handler(engine, topology, self._delivery, replace(PARKED, limit=options.retry_seconds))
        self._monitor = TopicMonitor(topology, engine.health, options.max_lag)
        self._isolation, self._stopping = Isolation(), asyncio.Event()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self, grace: float) -> None:
        """Parked records have a consumer of their own, which joins once there are any."""
        monitor, retries = self._monitor, self._topology.retries
        async with asyncio.TaskGroup() as group:
            monitoring = group.create_task(monitor.run())
            consumers = [group.create_task(self._consume(self._topology.source, monitor.prepared, grace))]
            if retries:
                consumers.append(group.create_task(self._consume(Subscription.to(retries), monitor.parked, grace)))
            await self._stopping.wait()
            for consumer in consumers:
                consumer.cancel()
            await asyncio.wait(consumers)
            monitoring.cancel()
        self._delivery.close()

    async def _consume(self, source: Subscription, wanted: asyncio.Event, grace: float) -> None:
        """Until it is cancelled. Whatever goes wrong, a new consumer starts again from the committed offsets."""
        health, cluster = self._engine.health, self._topology.route.cluster
        await wanted.wait()
        with Outage("broker", health, group=source.group) as outage:
            while True:
                loop = PollLoop(self._handler, self._monitor, self._isolation, health, source == self._topology.source)
                try:
                    await loop.run(cluster, source, self._options.session_seconds, self._window, outage)
                except asyncio.CancelledError:
                    await loop.drain(grace)
                    raise
                except Exception as error:
                    delay = outage.failed(str(error) or repr(error))
                finally:
                    await loop.close()
                await asyncio.sleep(delay)

    def _window(self) -> int:
        return max(SMALLEST_WINDOW, 4 * self._engine.capacity(self._topology.stages[0]))
