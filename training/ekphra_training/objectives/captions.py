"""Teacher-forced cross-entropy on people's captions."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ekphra.networks.heads import Heads
from ekphra.results import Result
from ekphra.stages import STAGES
from ekphra.vocabulary import END, UNKNOWN, split_words
from ekphra_training.cider import Cider
from ekphra_training.corpus import Corpus
from ekphra_training.evidence import Evidence
from ekphra_training.loop import Objective
from ekphra_training.scenes import corpus_scenes, dev_runtime, run_stages

LABEL_SMOOTHING = 0.1
WITHOUT_PEOPLE = 1.5  # pictures without people are scarce in the training data, so they are drawn more often
WITHOUT_IMAGE = 0.55


def pack(images: Sequence[Sequence[Sequence[int]]], device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Lay each image's captions end to end in one row. A caption is the words to predict, its END included.

    Returns the arguments `words`, `positions` and `visible` of `Decoder.read`, and the targets, -1 in padding.
    """
    length = max(sum(map(len, captions)) for captions in images)
    words, positions, targets = np.full((3, len(images), length), np.array([END, 0, -1])[:, None, None])
    for row, captions in enumerate(images):
        start = 0
        for caption in captions:
            end = start + len(caption)
            words[row, start + 1 : end], targets[row, start:end] = caption[:-1], caption
            positions[row, start:end] = range(len(caption))
            start = end
    back = np.subtract.outer(np.arange(length), np.arange(length))
    visible = (back >= 0) & (back <= positions[..., None])
    first, second, third, fourth = (torch.as_tensor(one, device=device) for one in (words, positions, visible, targets))
    return first, second, third, fourth


def caption_corpus(heads: Heads, corpus: Corpus, device: torch.device) -> list[Result]:
    model = heads.to_model()
    return list(run_stages(STAGES[1:], corpus_scenes(corpus, model), model, dev_runtime(device)))


class CaptionObjective(Objective):
    def __init__(self, heads: Heads, evidence: Evidence, dev: Corpus) -> None:
        self.heads, self.evidence, self.dev = heads, evidence, dev
        self.network = heads.decoder
        examples = evidence.examples
        self.captions = [[[*heads.vocabulary.encode(text), END] for text in one.captions] for one in examples]
        people = [example.shows_people for example in examples]
        self.weights = np.where(people, 1, WITHOUT_PEOPLE) * np.where(evidence.has_image, 1, WITHOUT_IMAGE)

    def loss(self, indices: list[int]) -> Tensor:
        longest = self.heads.config.decoder.max_words + 1
        groups = defaultdict(list)  # rows of like length run together, to spare padding
        for index in indices:
            captions = [caption[:longest] for caption in self.captions[index]]
            groups[int(np.searchsorted([12, longest], sum(map(len, captions))))].append((index, captions))
        states, targets = [], []
        for group in groups.values():
            members, images = zip(*group, strict=True)
            words, positions, visible, wanted = pack(images, self.device)
            memory = self.heads.decoder.remember(*self.evidence[members])
            scored = (wanted >= 0) & (wanted != UNKNOWN)
            states.append(self.heads.decoder.read(words, positions, visible, memory)[0][scored])
            targets.append(wanted[scored])
        # By hand, as `cross_entropy` would widen the largest tensor of the step to fp32.
        every = self.heads.decoder.logits(torch.cat(states)).log_softmax(dim=1)
        right = every.gather(1, torch.cat(targets)[:, None]).float().sum()
        return -(1 - LABEL_SMOOTHING) * right - LABEL_SMOOTHING * every.sum(dim=1).float().sum() / every.shape[1]

    def evaluate(self) -> float:
        """CIDEr of the serving stages' captions."""
        results = caption_corpus(self.heads, self.dev, self.device)
        pairs = [
            (split_words(result.caption), [split_words(text) for text in example.captions])
            for result, example in zip(results, self.dev.examples, strict=True)
        ]
        cider = Cider([references for _, references in pairs])
        return 100 * float(np.mean([cider.score([caption], references) for caption, references in pairs]))
