"""Stages that do no work, for tests and benchmarks of the transports. An "image" is text, and is its own caption."""

import os
from collections.abc import Callable

from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Scene
from ekphra.schema.results import Candidate
from ekphra.stages import STAGES
from ekphra.stages.base import Batch, NetworkStage


def read(stage, request):
    """Three texts are special: `junk` is a bad image, `bug` raises, and `poison` kills the process."""
    if request.image == b"junk":
        return request.fail(ErrorCode.UNSUPPORTED_FORMAT, "not an image")
    if request.image == b"bug":
        raise RuntimeError("a bug")
    if request.image == b"poison":
        os._exit(9)
    return Scene(stage.model.id, picture=request.image[:4000], **request.ticket())


def answer(stage, batch):
    captions = [Candidate(scene.picture.decode(errors="replace"), 1.0) for scene in batch.items]
    return Batch([scene.answer(stage.model.id, [one]) for scene, one in zip(batch.items, captions, strict=True)])


def install(patch: Callable[[object, str, object], None] = setattr) -> None:
    for stage in STAGES:
        patch(stage, "__init__", NetworkStage.__init__)
        patch(stage, "prepare", lambda stage, item: item)
        patch(stage, "refuse", lambda stage, item: None)
        patch(stage, "group", lambda stage, item: None)
        patch(stage, "process", lambda stage, batch: batch)
    patch(STAGES[0], "prepare", read)
    patch(STAGES[-1], "process", answer)
