"""A gateway's side of Ray Serve: it deploys or finds the application, and calls its stages."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ray import serve
from ray.exceptions import RayActorError, RayError
from ray.serve.exceptions import RayServeException

from ekphra.errors import ErrorCode
from ekphra.items import Request, Scene
from ekphra.results import Result
from ekphra_services.backoff import Backoff
from ekphra_services.batcher import Priority
from ekphra_services.engine import MAX_CRASHES, STAGE_NAMES, Engine
from ekphra_services.ray.app import build
from ekphra_services.telemetry import RAY_REPLICAS, STAGE_ITEMS, STAGE_SECONDS

TIMEOUT = 120  # seconds, with room for a replica to start
STATUS_SECONDS = 2


class ServeStage:
    def __init__(self, name: str, application: str) -> None:
        self.handle: Any = serve.get_deployment_handle(name, application)
        self._name, self._suspect = name, asyncio.Lock()

    async def __call__(self, item: Request | Scene, priority: Priority) -> Scene | Result:
        """What a dead replica held is tried again, one item at a time, so that a killer takes no other with it."""
        try:
            return await self._call(item, priority)
        except RayActorError:
            backoff = Backoff("stage", stage=self._name)
        async with self._suspect:
            for _ in range(MAX_CRASHES - 1):
                try:
                    return await self._call(item, Priority.CALL)
                except RayActorError:
                    await asyncio.sleep(backoff.after(f"a replica of the {self._name} died"))
        return item.fail(ErrorCode.CRASHED, f"the request crashed the {self._name} {MAX_CRASHES} times")

    async def _call(self, item: Request | Scene, priority: Priority) -> Scene | Result:
        response = self.handle.remote(item, priority)
        try:
            with STAGE_SECONDS.labels(self._name).time():
                async with asyncio.timeout(TIMEOUT):
                    outcome = await response
        except RayActorError:
            raise
        except (TimeoutError, RayError, RayServeException) as error:
            response.cancel()
            return item.fail(ErrorCode.UNAVAILABLE, f"the {self._name} can't be called: {type(error).__name__}")
        except asyncio.CancelledError:
            response.cancel()
            raise
        STAGE_ITEMS.labels(self._name).inc()
        return outcome


class Application:
    def __init__(self, name: str, model_id: str) -> None:
        """Wait until the application runs."""
        self._name, backoff = name, Backoff("stage", application=name)
        while not (self._replicas() and serve.status().applications[name].status == "RUNNING"):
            time.sleep(backoff.after(f"the application {name} isn't running"))
        self.stages = {stage: ServeStage(stage, name) for stage in STAGE_NAMES}
        served, self._slots = self.stages["encoder"].handle.describe.remote().result()
        if served != model_id:
            raise ValueError(f"the application {name} serves {served}, and --model is {model_id}")

    async def follow(self, engine: Engine) -> None:
        """Let the gateway hold more as replicas come, so that a backlog always looks like load to the autoscaler."""
        while True:
            running = await asyncio.to_thread(self._replicas)
            for stage in STAGE_NAMES:
                RAY_REPLICAS.labels(stage).set(running.get(stage, 0))
            engine.resize(self._slots * max(running.get("encoder", 0), 1))
            await asyncio.sleep(STATUS_SECONDS)

    def _replicas(self) -> dict[str, int]:
        try:
            deployments = serve.status().applications[self._name].deployments
        except (KeyError, RayError):  # not deployed, or Serve's controller is restarting
            return {}
        return {stage: one.replica_states.get("RUNNING", 0) for stage, one in deployments.items()}


@contextmanager
def deployed(name: str, args: Mapping[str, Any]) -> Iterator[None]:
    serve.start(proxy_location="Disabled")  # its proxies have no authentication
    try:
        serve.run(build(args), name=name, route_prefix=None)
    except RuntimeError as error:
        raise OSError(f"Ray Serve couldn't start the stages: {error}") from error
    else:
        yield
    finally:
        serve.delete(name)
