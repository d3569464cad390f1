"""A stage that a Serve deployment hosts."""

import asyncio
from collections import defaultdict
from typing import Any

from ray import serve
from ray.exceptions import RayActorError

from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Request, Scene
from ekphra.schema.results import Result
from ekphra.system.parallel import batches
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.failures import MAX_ATTEMPTS, Outage
from ekphra_services.telemetry import STAGE_ITEMS, STAGE_SECONDS

TIMEOUT = 120  # seconds, with room for a replica to start
GATHER_SECONDS = 0.01
LARGEST_CALL = 32

Waiting = tuple[Request | Scene, asyncio.Future[Scene | Result | None]]


class ServeStage:
    """A Serve call costs milliseconds, so items share calls once every replica has work."""

    def __init__(self, name: str, application: str) -> None:
        self.handle: Any = serve.get_deployment_handle(name, application)
        self.name, self.replicas = name, 1
        self._in_hand, self._suspect = 0, asyncio.Lock()
        self._waiting: dict[Priority, list[Waiting]] = defaultdict(list)

    async def __call__(self, item: Request | Scene, priority: Priority) -> Scene | Result:
        self._in_hand += 1
        try:
            if not self._waiting:
                asyncio.get_running_loop().call_later(GATHER_SECONDS if self._share() > 1 else 0, self._send)
            future: asyncio.Future[Scene | Result | None] = asyncio.Future()
            self._waiting[priority].append((item, future))
            return await future or await self._retry(item)
        finally:
            self._in_hand -= 1

    def _share(self) -> int:
        return min(max(self._in_hand // max(2 * self.replicas - 1, 1), 1), LARGEST_CALL)

    def _send(self) -> None:
        while self._waiting:
            priority, waiting = self._waiting.popitem()
            for batch in batches(waiting, self._share()):
                self._start(batch, priority)

    def _start(self, batch: list[Waiting], priority: Priority) -> None:
        items, futures = zip(*batch, strict=True)

        async def run() -> None:
            outcomes = await self._call(list(items), priority)
            for number, future in enumerate(futures):
                if not future.done():
                    future.set_result(outcomes[number] if outcomes else None)

        call = asyncio.create_task(run())
        asyncio.gather(*futures, return_exceptions=True).add_done_callback(lambda _: call.cancel())  # nobody waits

    async def _retry(self, item: Request | Scene) -> Scene | Result:
        """What a dead replica held is tried one item at a time, so that a killer takes no other with it."""
        outage = Outage("stage", stage=self.name)
        async with self._suspect:
            for _ in range(MAX_ATTEMPTS - 1):
                if outcomes := await self._call([item], Priority.CALL):
                    return outcomes[0]
                await outage.wait(f"a replica of the {self.name} died")
        return item.fail(ErrorCode.CRASHED, f"the request crashed the {self.name} {MAX_ATTEMPTS} times")

    async def _call(self, items: list[Request | Scene], priority: Priority) -> list[Scene | Result] | None:
        """None if the replica died."""
        try:
            with STAGE_SECONDS.labels(self.name).time():
                async with asyncio.timeout(TIMEOUT):
                    outcomes = await _unless_cancelled(self.handle.remote(items, priority))
        except RayActorError:
            return None
        except Exception as error:  # a timeout, or any of Ray's and Serve's own
            message = f"the {self.name} can't be called: {type(error).__name__}"
            return [item.fail(ErrorCode.UNAVAILABLE, message) for item in items]
        STAGE_ITEMS.labels(self.name).inc(len(items))
        return outcomes


async def _unless_cancelled(response: Any) -> list[Scene | Result]:
    """Serve goes on with a call that nobody awaits, unless it is told."""
    try:
        return await response
    except asyncio.CancelledError:
        response.cancel()
        raise
