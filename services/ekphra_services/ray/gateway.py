"""A gateway's side of Ray Serve: it deploys or finds the application, and follows its replicas."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ray import serve
from ray.exceptions import RayError

from ekphra_services.engine.engine import STAGE_NAMES, Engine
from ekphra_services.engine.failures import Outage
from ekphra_services.ray.app import build
from ekphra_services.ray.stage import ServeStage
from ekphra_services.telemetry import RAY_REPLICAS

STATUS_SECONDS = 2
START_SECONDS = 30  # after this Serve says what a replica waits for, such as a free core
RUNNING: Any = "RUNNING"  # Serve's own enumeration is private


class Application:
    def __init__(self, name: str, model_id: str) -> None:
        """Wait until the application runs."""
        self._name, outage = name, Outage("stage", application=name)
        start = time.monotonic()
        while not (status := serve.status().applications.get(name)) or status.status != "RUNNING":
            reason = " ".join([status.message, *(one.message for one in status.deployments.values())]) if status else ""
            if status and status.status == "DEPLOY_FAILED":
                raise OSError(f"Ray Serve couldn't start the stages: {reason}")
            slow = time.monotonic() - start > START_SECONDS
            time.sleep(outage.failed(f"the application {name} isn't running yet. {reason}") if slow else 0.2)
        self.stages = {stage: ServeStage(stage, name) for stage in STAGE_NAMES}
        served, self._slots = self.stages["encoder"].handle.describe.remote().result()
        if served != model_id:
            raise ValueError(f"the application {name} serves {served}, and --model is {model_id}")

    async def follow(self, engine: Engine) -> None:
        """Let the gateway hold more as replicas come, so that a backlog always looks like load to the autoscaler."""
        while True:
            running = await asyncio.to_thread(self._replicas)
            for name, stage in self.stages.items():
                stage.replicas = running.get(name, 0)
                RAY_REPLICAS.labels(name).set(stage.replicas)
            engine.resize(self._slots * max(running.get("encoder", 0), 1))
            await asyncio.sleep(STATUS_SECONDS)

    def _replicas(self) -> dict[str, int]:
        try:
            deployments = serve.status().applications[self._name].deployments
        except (KeyError, RayError):  # not deployed, or Serve's controller is restarting
            return {}
        return {stage: one.replica_states.get(RUNNING, 0) for stage, one in deployments.items()}


@contextmanager
def deployed(name: str, args: Mapping[str, Any]) -> Iterator[None]:
    serve.start(proxy_location="Disabled")  # its proxies have no authentication
    try:
        target = serve.RunTarget(build(args), name, route_prefix=None)
        serve.run_many([target], wait_for_ingress_deployment_creation=False, wait_for_applications_running=False)
        yield
    finally:
        serve.delete(name)
