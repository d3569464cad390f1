"""The decoder's training inputs: what the earlier stages predict for each image, not the ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ekphra.features import Features
from ekphra.files import replacing
from ekphra.items import Scene
from ekphra.model import Model
from ekphra.parallel import batches
from ekphra.runtimes import Runtime
from ekphra.stages import DetectorStage
from ekphra.stages.attributes import top_attributes
from ekphra.stages.decoder import scene_arrays
from ekphra_training.coco import Example
from ekphra_training.corpus import stack_tokens
from ekphra_training.imageless import stand_in
from ekphra_training.loop import mixed_precision
from ekphra_training.objectives.attributes import AttributeObjective
from ekphra_training.scenes import corpus_scenes, run_stages


class Evidence:
    """For the training images, then for the `imageless` records. It is kept in `path`, for a run that resumes."""

    def __init__(self, attributes: AttributeObjective, imageless: Sequence[Example], runtime: Runtime, path: Path):
        self._corpus, self._device = attributes.train, attributes.device
        self.examples = [*self._corpus.examples, *imageless]
        self.has_image = np.arange(len(self.examples)) < len(self._corpus)
        self._average = Features.round(np.mean([one.coarse().tokens() for one in self._corpus.spread()], axis=0))
        if not path.exists():
            with replacing(path) as partial:
                model = attributes.heads.to_model()
                scenes = chain(
                    _predict(attributes, model, runtime), (stand_in(one, self._average, model) for one in imageless)
                )
                rows = [scene_arrays(scene, model)[1:] for scene in scenes]
                torch.save([torch.as_tensor(np.stack(column)) for column in zip(*rows, strict=True)], partial)
        self._columns = torch.load(path, map_location=self._device, weights_only=True)

    def __getitem__(self, indices: Sequence[int]) -> list[Tensor]:
        """The arguments of `Decoder.remember`."""
        features = (
            self._corpus.features(index).coarse() if self.has_image[index] else self._average for index in indices
        )
        return [stack_tokens(features, self._device), *(column[list(indices)] for column in self._columns)]


def _predict(attributes: AttributeObjective, model: Model, runtime: Runtime) -> Iterator[Scene]:
    corpus, held_out = attributes.train, []
    with torch.no_grad(), mixed_precision(attributes.device):
        for batch in batches(tqdm(range(len(corpus)), "Predicting attributes", disable=None), 128):
            held_out += [top_attributes(row, model) for row in attributes.logits(batch, 1).sigmoid().cpu().numpy()]
    detected = run_stages([DetectorStage], corpus_scenes(corpus, model), model, runtime)
    for scene, words in zip(detected, tqdm(held_out, "Predicting layouts", disable=None), strict=True):
        yield replace(scene, attributes=words)
