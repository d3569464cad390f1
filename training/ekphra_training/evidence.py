"""The decoder's training inputs: what the earlier stages predict for each image, not the ground truth."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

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
    def __init__(self, attributes: AttributeObjective, runtime: Runtime) -> None:
        self.corpus, self._device = attributes.train, attributes.device
        model, everything = attributes.heads.to_model(), range(len(self.corpus))
        held_out = []
        with torch.no_grad(), mixed_precision(self._device):
            for batch in batches(tqdm(everything, "Predicting attributes", disable=None), 256):
                held_out += [top_attributes(row, model) for row in attributes.logits(batch, 1).sigmoid().cpu().numpy()]
        detected = run_stages([DetectorStage], corpus_scenes(self.corpus, model), model, runtime)
        rows = [
            scene_arrays(Scene(model.id, scene.features, scene.objects, words), model)[1:]
            for scene, words in zip(detected, tqdm(held_out, "Predicting layouts", disable=None), strict=True)
        ]
        self._columns = [torch.as_tensor(np.stack(column), device=self._device) for column in zip(*rows, strict=True)]

    def __getitem__(self, indices: Sequence[int]) -> list[Tensor]:
        """The arguments of `Decoder.remember`."""
        tokens = stack_tokens((self.corpus.features(index).coarse() for index in indices), self._device)
        return [tokens, *(column[list(indices)] for column in self._columns)]
