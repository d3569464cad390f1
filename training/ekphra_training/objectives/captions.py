"""Teacher-forced cross-entropy on people's captions."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ekphra.models.vocabulary import END, UNKNOWN
from ekphra.networks.decoder import Decoder
from ekphra.networks.heads import Heads
from ekphra.networks.lstm import LstmDecoder
from ekphra.schema.results import Result
from ekphra.stages import STAGES
from ekphra_training.data.corpus import Corpus
from ekphra_training.data.scenes import dev_runtime, predict_corpus
from ekphra_training.engine.loop import Objective
from ekphra_training.metrics.cider import cider_each
from ekphra_training.objectives.evidence import Evidence
from ekphra_training.objectives.samples import Sampler

LABEL_SMOOTHING = 0.1
ATTENTION_WEIGHT = 0.003
WITHOUT_PEOPLE = 1.5  # pictures without people are scarce in the training data, so they are drawn more often


def pack(images: Sequence[Sequence[Sequence[int]]], device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Lay each image's captions end to end in one row. A caption is the words to predict, its END included.

    Returns the arguments `words`, `positions` and `mask` of `Decoder.read`, and the targets, -1 in padding.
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
    mask = (back >= 0) & (back <= positions[..., None])
    first, second, third, fourth = (torch.as_tensor(one, device=device) for one in (words, positions, mask, targets))
    return first, second, third, fourth


def score_words(
    decoder: Decoder | LstmDecoder, scene: Sequence[Tensor], images: Sequence[Sequence[Sequence[int]]]
) -> tuple[Tensor, Tensor, Tensor | float]:
    """Logits for every word of every caption, those words, and the attention's regulariser.

    An ensemble's members follow one another.
    """
    memory, device = decoder.encode(*scene), scene[0].device
    if isinstance(decoder, Decoder):
        words, positions, mask, targets = pack(images, device)
        return (
            decoder.logits(decoder.read(words, positions, mask, memory)[0][targets >= 0]),
            targets[targets >= 0],
            0,
        )
    words, _, _, targets = pack([[caption] for captions in images for caption in captions], device)
    owners = torch.as_tensor(np.repeat(np.arange(len(images)), [len(captions) for captions in images]), device=device)
    real, logits, penalties = targets >= 0, [], []
    places = real.nonzero(as_tuple=True)
    for number, member in enumerate(decoder.members):
        states, attention = member.read(words, [part[owners, number] for part in memory])
        logits.append(member.logits(states[places]))
        penalties += [attention_penalty(weights, real).sum() for weights in attention]
    return torch.cat(logits), targets[places].repeat(len(logits)), sum(penalties)


def attention_penalty(weights: Tensor, real: Tensor) -> Tensor:
    """Semantic Attention's g for each caption: low if a word attends to one attribute, and each has its turn.

    `weights` is (captions, words, attributes), and `real` marks the words that aren't padding.
    """
    even = (weights * real[..., None]).sum(dim=1).norm(dim=1)
    return even + ((weights + 1e-8).sqrt().sum(dim=2).square() * real).sum(dim=1)


def caption_corpus(heads: Heads, corpus: Corpus, device: torch.device) -> list[Result]:
    return predict_corpus(STAGES[1:], corpus, heads.to_model(), dev_runtime(device), lambda _, result: result)


class CaptionObjective(Objective):
    def __init__(self, heads: Heads, evidence: Evidence, dev: Corpus) -> None:
        self.heads, self.evidence, self.dev = heads, evidence, dev
        self.network = heads.decoder
        self.sampler = Sampler(heads, evidence)
        people = [example.shows_people for example in evidence.examples]
        self.weights = evidence.weights * np.where(people, 1, WITHOUT_PEOPLE if any(people) else 1)

    def loss(self, indices: list[int]) -> Tensor:
        decoder, longest = self.heads.decoder, self.heads.config.decoder.max_words + 1
        lengths = [12, longest] if isinstance(decoder, Decoder) else []
        groups = defaultdict(list)  # rows of like length run together, to spare padding
        for given in map(self.sampler.draw, indices):
            captions = [[*self.heads.vocabulary.ids(words), END][:longest] for words in given.captions]
            groups[int(np.searchsorted(lengths, sum(map(len, captions))))].append((given, captions))
        losses = []
        for group in groups.values():
            members, images = zip(*group, strict=True)
            logits, targets, penalty = score_words(decoder, self.sampler.scene(members), images)
            # By hand, as `cross_entropy` would widen the largest tensor of the step to fp32.
            every = logits.log_softmax(dim=1)
            right, mean = every.gather(1, targets[:, None])[:, 0].float(), every.sum(dim=1).float() / every.shape[1]
            smoothed = (1 - LABEL_SMOOTHING) * right + LABEL_SMOOTHING * mean
            losses.append(ATTENTION_WEIGHT * penalty - (smoothed * (targets != UNKNOWN)).sum())
        return torch.stack(losses).sum()

    def evaluate(self) -> float:
        """CIDEr of the serving stages' captions."""
        results = caption_corpus(self.heads, self.dev, self.device)
        return 100 * float(cider_each([result.caption for result in results], self.dev.examples).mean())
