"""The decoder's training inputs: what the earlier stages predict for each image, not the ground truth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ekphra.files import replacing
from ekphra.items import Scene
from ekphra.parallel import batches
from ekphra.runtimes import Runtime
from ekphra.stages import DetectorStage
from ekphra.stages.attributes import top_attributes
from ekphra.stages.decoder import scene_arrays
from ekphra_training.corpus import stack_tokens
from ekphra_training.loop import mixed_precision
from ekphra_training.objectives.attributes import AttributeObjective
from ekphra_training.scenes import corpus_scenes, run_stages


class Evidence:
    """It is kept in `path`, for a run that resumes."""

    def __init__(self, attributes: AttributeObjective, runtime: Runtime, path: Path) -> None:
        self.corpus, self._device = attributes.train, attributes.device
        if not path.exists():
            with replacing(path) as partial:
                torch.save(_predict(attributes, runtime), partial)
        self._columns = torch.load(path, map_location=self._device, weights_only=True)

    def __getitem__(self, indices: Sequence[int]) -> list[Tensor]:
        """The arguments of `Decoder.remember`."""
        tokens = stack_tokens((self.corpus.features(index).coarse() for index in indices), self._device)
        return [tokens, *(column[list(indices)] for column in self._columns)]


@torch.no_grad()
def _predict(attributes: AttributeObjective, runtime: Runtime) -> list[Tensor]:
    model, corpus = attributes.heads.to_model(), attributes.train
    held_out = []
    with mixed_precision(attributes.device):
        for batch in batches(tqdm(range(len(corpus)), "Predicting attributes", disable=None), 128):
            held_out += [top_attributes(row, model) for row in attributes.logits(batch, 1).sigmoid().cpu().numpy()]
    detected = run_stages([DetectorStage], corpus_scenes(corpus, model), model, runtime)
    rows = [
        scene_arrays(Scene(model.id, scene.features, scene.objects, words), model)[1:]
        for scene, words in zip(detected, tqdm(held_out, "Predicting layouts", disable=None), strict=True)
    ]
    return [torch.as_tensor(np.stack(column)) for column in zip(*rows, strict=True)]
