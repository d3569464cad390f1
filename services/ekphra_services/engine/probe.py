"""Tells a broken model or device from a bad item, by running an item that is known to be good."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import numpy as np

from ekphra.images.decode import save_pixels
from ekphra.models.model import Model
from ekphra.schema.features import Features
from ekphra.schema.items import Item, Request, Scene
from ekphra.schema.results import Result
from ekphra.stages import STAGES
from ekphra.stages.reader import picture
from ekphra_services.engine.failures import Fault, classify
from ekphra_services.engine.health import Health, Problem

RECHECK_SECONDS = 2


def sample_item(model: Model, stage: str) -> Request | Scene:
    """Noise, in the form that the stage takes."""
    config, random = model.config, np.random.default_rng(0)
    pixels = random.integers(0, 256, (config.side, config.side, 3), np.uint8)
    if stage == STAGES[0].name:
        return Request(save_pixels(pixels, "JPEG"), id="probe")
    tokens = random.standard_normal((1 + config.grid_from(stage) ** 2, config.encoder.width), np.float32)
    return Scene(model.id, Features.round(tokens), picture=picture(pixels, config), id="probe")


class Probe:
    """For one run of stages. While the sample fails too, the process fails its liveness check."""

    def __init__(self, run_sample: Callable[[], Awaitable[Item]], health: Health) -> None:
        self._run_sample, self._health = run_sample, health
        self._check: asyncio.Task[bool] | None = None
        self._broken_since: float | None = None

    async def broken(self) -> bool:
        """Callers at one time share one check."""
        return self._broken_since is not None or await asyncio.shield(self._start())

    def _start(self) -> asyncio.Task[bool]:
        if not self._check or self._check.done():
            self._check = asyncio.create_task(self._fails())
        return self._check

    async def _fails(self) -> bool:
        outcome = await self._run_sample()
        if classify(outcome) is not Fault.UNKNOWN:
            self._broken_since = None
            self._health.report(self, None)
            return False
        assert isinstance(outcome, Result) and outcome.error
        self._broken_since = self._broken_since or time.monotonic()
        detail = f"{outcome.error.message}, on a good sample too"
        self._health.report(self, Problem("stage", detail, self._broken_since, fatal=True))
        asyncio.get_running_loop().call_later(RECHECK_SECONDS, self._start)  # an unready process gets no other items
        return True
