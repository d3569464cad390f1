"""What a stage's replicas reserve, and how many there may be."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec

from ekphra_services.engine.engine import STAGE_NAMES

Amount = Annotated[float, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(ge=1)]
Settings = Mapping[str, Mapping[str, object]]  # by stage, or for all: fields of `Scaling`

GPU_THREADS = 4  # they read images and feed the card


class Scaling(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cpus: Amount
    gpus: Annotated[float, msgspec.Meta(ge=0, le=1)]
    max: Count
    min: Annotated[int, msgspec.Meta(ge=0)] = 1
    threads: Count | None = None
    idle: Amount = 60  # seconds before spare replicas stop

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError(f"min is {self.min}, and max only {self.max}")

    @property
    def workers(self) -> int:
        return self.threads or max(math.ceil(self.cpus), GPU_THREADS if self.gpus else 1)


def parse_settings(entries: Sequence[str]) -> Settings:
    """Each entry is like encoder:cpus=1,max=8."""
    settings: dict[str, dict[str, object]] = {}
    for entry in entries:
        stage, _, pairs = entry.partition(":")
        settings.setdefault(stage, {}).update(pair.partition("=")[::2] for pair in pairs.split(","))
    plan(settings, {"CPU": 2**20})  # so that a mistake is reported before Ray starts
    return settings


def plan(settings: Settings, resources: Mapping[str, float]) -> dict[str, Scaling]:
    """By default the stages share a core or a card as they share the work, and may fill the cluster's `resources`."""
    if unknown := settings.keys() - {*STAGE_NAMES, "all"}:
        raise ValueError(f"{min(unknown)} isn't a stage: they are {', '.join(STAGE_NAMES)}, or all")
    plans = {}
    for stage in STAGE_NAMES:
        cpus, gpus = (0.85, 0.4) if stage == "encoder" else (0.05, 0.2)
        most = max(int(resources.get("GPU") or resources.get("CPU", 1)), 1)
        defaults = {"cpus": cpus, "gpus": gpus if resources.get("GPU") else 0, "max": most}
        try:
            chosen = {**defaults, **settings.get("all", {}), **settings.get(stage, {})}
            plans[stage] = msgspec.convert(chosen, Scaling, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"the {stage}'s Ray settings are wrong: {error}") from error
    return plans
