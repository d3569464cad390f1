"""The Serve application: a deployment for each stage. It has no route, as only a gateway calls it."""

import asyncio
from collections.abc import Mapping
from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingContext

from ekphra.models.model import Model
from ekphra.runtimes import GPU_BATCH
from ekphra.schema.device import Device
from ekphra.schema.items import Item
from ekphra.system import memory
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.engine import Engine
from ekphra_services.inputs.sources import Sources
from ekphra_services.ray.scaling import plan


class Replica:
    def __init__(
        self, model: str, detector: str | None, stage: str, device: str, threads: int, *others: object
    ) -> None:
        """`others` are there only because Serve deploys what its first deployment is given."""
        memory.keep_freed_blocks(memory.SERVING)
        self._engine = Engine(Model.load(model, detector), [stage], {}, Sources(), device, threads)
        self._stage, self._held = stage, 0

    async def __call__(self, items: list[Item], priority: Priority) -> list[Item]:
        self._held += len(items)
        try:
            return await asyncio.gather(*(self._engine.run(item, [self._stage], priority) for item in items))
        finally:
            self._held -= len(items)

    async def check_health(self) -> None:
        """Serve replaces a replica that raises here."""
        if cause := self._engine.health.why_not_alive():
            raise RuntimeError(cause)

    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {"items": self._held}

    async def describe(self) -> tuple[str, int]:
        """The model's id, and how many items a replica works on at once."""
        return self._engine.model.id, self._engine.slots


def by_items(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """The replicas wanted. Serve's own policy counts calls, and one of ours may hold many items."""
    assert context.config
    held = sum((context.aggregated_metrics or {}).get("items", {}).values())
    return max(held, context.total_num_requests) / context.config.target_ongoing_requests, {}


def build(args: Mapping[str, Any]) -> serve.Application:
    """A Serve config's `import_path`. Its `args` are `model`, `detector`, `device` and `stages`, each optional."""
    model, device = args.get("model", "default"), Device(args.get("device", "auto"))
    resources = ray.cluster_resources() if ray.is_initialized() else {}
    if device.kind == "cpu":
        resources.pop("GPU", None)
    bound: list[serve.Application] = []
    for stage, scaling in reversed(plan(args.get("stages", {}), resources).items()):
        slots = scaling.workers * (GPU_BATCH if scaling.gpus else 1)
        deployment = serve.deployment(Replica).options(
            name=stage,
            ray_actor_options={"num_cpus": scaling.cpus, "num_gpus": scaling.gpus},
            # Items wait in the replica's own queue, where a call overtakes a backlog. Gateways bound their number.
            max_ongoing_requests=128 + 20 * slots,
            autoscaling_config={
                "min_replicas": scaling.min,
                "initial_replicas": max(scaling.min, 1),
                "max_replicas": scaling.max,
                "target_ongoing_requests": 2 * slots,
                "policy": {"policy_function": f"{__name__}:by_items"},
                "metrics_interval_s": 2,
                "look_back_period_s": 6,
                "upscale_delay_s": 4,
                "downscale_delay_s": scaling.idle,
            },
            health_check_period_s=2,  # a dead replica is replaced only once a check has failed
            logging_config={"enable_access_log": False},
        )
        own_device = device.moved("cuda" if scaling.gpus else "cpu")
        others = bound if stage == "encoder" else ()
        bound.append(deployment.bind(model, args.get("detector"), stage, own_device, scaling.workers, *others))
    return bound[-1]
