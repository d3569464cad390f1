"""Runs the serving stages over cached features."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from ekphra.describer import largest_first
from ekphra.images.decode import read_pixels
from ekphra.models.config import BackEndConfig
from ekphra.models.model import Model
from ekphra.runtimes import Runtime, usable_cores
from ekphra.runtimes.torch import TorchRuntime
from ekphra.schema.items import Scene
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra.stages import NetworkStage, run_stages
from ekphra.stages.reader import picture
from ekphra.system.parallel import map_batches
from ekphra_training.data.corpus import Corpus
from ekphra_training.engine import workers
from ekphra_training.engine.progress import track

Kept = TypeVar("Kept")


def dev_runtime(device: torch.device) -> Runtime:
    """For scoring weights that are still changing, which aren't worth an export."""
    return TorchRuntime(str(device), batch_size=64)


def corpus_scene(corpus: Corpus, index: int, model: Model, decoding: Decoding) -> Scene:
    """What the encoder stage would give, or for a model of layouts, the true one."""
    example, config = corpus.examples[index], model.config
    objects = largest_first(example.objects or ()) if config.needs_layout else ()
    known = tuple(found for found in objects if found.label in model.vocabulary.label_ids)
    jpeg = (
        picture(read_pixels(example.read(), config.side), config) if isinstance(config.detector, BackEndConfig) else b""
    )
    return Scene(model.id, corpus.features(index), known, picture=jpeg, decoding=decoding)


def predict_corpus(
    stages: Sequence[type[NetworkStage]],
    corpus: Corpus,
    model: Model,
    runtime: Runtime,
    keep: Callable[[int, Any], Kept],
    decoding: Decoding = Decoding(),
) -> list[Kept]:
    """What `keep` takes from each image's index and outcome, so that no features pile up."""
    built = [stage(model, runtime) for stage in stages]

    def run(indices: list[int]) -> list[Kept]:
        batch = run_stages(built, [corpus_scene(corpus, index, model, decoding) for index in indices])
        if failure := next((item.error for item in batch if isinstance(item, Result) and item.error), None):
            raise RuntimeError(failure.message)
        return list(map(keep, indices, batch))

    def run_share(indices: Sequence[int]) -> Iterator[Kept]:
        threads = usable_cores() if runtime.batch_size == 1 else 1
        return track(map_batches(run, indices, runtime.batch_size, threads), "Predicting", len(indices))

    return workers.spread(run_share, range(len(corpus)))
