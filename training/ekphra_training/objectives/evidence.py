"""The decoder's training inputs: what the earlier stages predict for each image, not the ground truth."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ekphra.models.config import DecoderConfig
from ekphra.models.model import Model
from ekphra.runtimes import Runtime
from ekphra.schema.features import Features
from ekphra.schema.items import Scene
from ekphra.stages import AttributeStage, DetectorStage, NetworkStage
from ekphra.stages.decoder import evidence_arrays
from ekphra.system.files import replacing
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.data.example import Example
from ekphra_training.data.imageless import as_detected, stand_in
from ekphra_training.data.scenes import predict_corpus
from ekphra_training.engine import workers
from ekphra_training.objectives.attributes import AttributeObjective
from ekphra_training.objectives.tags import TagObjective

WITHOUT_IMAGE = 0.55  # the weight of an imageless record


class Evidence:
    """For the training images, real and synthetic, and then for the `imageless` records."""

    def __init__(self, corpus: Corpus, imageless: Sequence[Example], model: Model, device: torch.device) -> None:
        self._corpus, self._model, self._device = corpus, model, device
        decoder = model.config.decoder
        self._reduce = Features.coarse if isinstance(decoder, DecoderConfig) and decoder.grid else Features.pooled
        self.examples = [*corpus.examples, *imageless]
        self.has_image = np.arange(len(self.examples)) < len(corpus)
        self.has_synthetic = bool(corpus.synthetic)
        self.weights = np.pad(corpus.weights, (0, len(imageless)), constant_values=WITHOUT_IMAGE)
        self._average = Features.round(np.mean([self._reduce(one).tokens() for one in corpus.spread()], axis=0))

    def gather(self, runtime: Runtime, attributes: AttributeObjective | TagObjective | None, path: Path) -> None:
        """It is kept in `path`, for a run that resumes. `attributes` is given if it has trained on these images."""
        model, kept = self._model, path.exists()
        workers.meet()  # so that none has written it before all have looked
        if not kept:
            held_out = attributes.held_out(model) if attributes else None

            def keep(index: int, scene: Scene) -> tuple[np.ndarray, ...]:
                return evidence_arrays(replace(scene, attributes=held_out(index)) if held_out else scene, model)

            stages: list[type[NetworkStage]] = [DetectorStage] if held_out else [DetectorStage, AttributeStage]
            rows, random = predict_corpus(stages, self._corpus.real(), model, runtime, keep), np.random.default_rng(0)
            rows += [
                keep(index, Scene(model.id, self._average, as_detected(self.examples[index], model, random)))
                for index in range(len(rows), len(self._corpus))
            ]
            rows += [evidence_arrays(stand_in(one, self._average, model), model) for one in self.examples[len(rows) :]]
            with replacing(path) as partial:
                torch.save([torch.as_tensor(np.stack(column)) for column in zip(*rows, strict=True)], partial)
        self._columns = torch.load(path, map_location=self._device, weights_only=True)

    def has_grid(self, index: int) -> bool:
        return self._reduce is Features.coarse and not self._corpus.seen <= index < len(self._corpus)

    def scene(self, indices: Sequence[int], grid: bool) -> list[Tensor]:
        """The arguments of a decoder's `encode`, but for a name."""
        reduce = self._reduce if grid else Features.pooled
        features = (reduce(self._corpus.features(n)) if self.has_image[n] else self._average for n in indices)
        rows = torch.tensor(indices, device=self._device)
        return [stack_tokens(features, self._device), *(column[rows] for column in self._columns)]
