"""Teacher-forced cross-entropy on people's captions."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
ALWAYS_SCORED, SCORED_SHARE = 1000, 0.15  # of the tokens, which are in order of frequency
STYLE_WEIGHT = 2.0
SECOND_STYLE_ODDS = 4.5  # its pictures are few in the data, and common among users'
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
    decoder: Decoder | LstmDecoder,
    scene: Sequence[Tensor],
    images: Sequence[Sequence[Sequence[int]]],
    sampled: bool = False,
    **style: Tensor,
) -> tuple[Tensor, Tensor, Tensor | float]:
    """Logits for every word of every caption, those words, and the attention's regulariser.

    An ensemble's members follow one another. If `sampled`, a transformer scores only some of the wrong words.
    """
    memory, device = decoder.encode(*scene, **style), scene[0].device
    if isinstance(decoder, Decoder):
        words, positions, mask, targets = pack(images, device)
        states, owners = decoder.read(words, positions, mask, memory)[0][targets >= 0], (targets >= 0).nonzero()[:, 0]
        targets, columns, weights = targets[targets >= 0], slice(None), 0.0
        if sampled:
            targets, columns, weights = sample_softmax(targets, scene[3], len(decoder.bias))  # type: ignore[assignment]
        logits = decoder.logits(states, memory[-1][:, 0, columns][owners] if decoder.copy else None, columns)
        return logits + torch.as_tensor(weights).to(logits), targets, 0
    words, _, _, targets = pack([[caption] for captions in images for caption in captions], device)
    owners = torch.as_tensor(np.repeat(np.arange(len(images)), [len(captions) for captions in images]), device=device)
    real, each, penalties = targets >= 0, [], []
    places = real.nonzero(as_tuple=True)
    for number, member in enumerate(decoder.members):
        states, attention = member.read(words, [part[owners, number] for part in memory])
        each.append(member.logits(states[places]))
        penalties += [attention_penalty(weights, real).sum() for weights in attention]
    return torch.cat(each), targets[places].repeat(len(each)), sum(penalties)


def sample_softmax(targets: Tensor, attributes: Tensor, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """The targets' places among some columns, those columns, and the log of how many tokens each stands for."""
    sure = torch.arange(tokens, device=targets.device) < ALWAYS_SCORED
    sure[targets] = sure[attributes] = True
    columns = (sure | (torch.rand(tokens, device=targets.device) < SCORED_SHARE)).nonzero()[:, 0]
    return torch.searchsorted(columns, targets), columns, ~sure[columns] * -math.log(SCORED_SHARE)


def attention_penalty(weights: Tensor, real: Tensor) -> Tensor:
    """Semantic Attention's g for each caption: low if a word attends to one attribute, and each has its turn.

    `weights` is (captions, words, attributes), and `real` marks the words that aren't padding.
    """
    even = (weights * real[..., None]).sum(dim=1).norm(dim=1)
    return even + ((weights + 1e-8).sqrt().sum(dim=2).square() * real).sum(dim=1)


def caption_corpus(heads: Heads, corpus: Corpus, device: torch.device) -> list[Result]:
    return predict_corpus(STAGES[1:], corpus, heads.to_model(), dev_runtime(device), lambda _, result: result)


class CaptionObjective(Objective):
    def __init__(
        self, heads: Heads, evidence: Evidence, dev: Corpus, written: Callable[[str], str], sampled: bool = False
    ) -> None:
        self.heads, self.evidence, self.dev, self._sampled = heads, evidence, dev, sampled
        self.network = heads.decoder
        self.sampler = Sampler(heads, evidence, written)
        scarce = [example.objects is not None and not example.shows_people for example in evidence.examples]
        self.weights = evidence.weights * np.where(scarce, WITHOUT_PEOPLE if not all(scarce) else 1, 1)

    def loss(self, indices: list[int]) -> Tensor:
        decoder, longest = self.heads.decoder, self.heads.config.decoder.max_words + 1
        lengths = [14, 30, 54] if isinstance(decoder, Decoder) else []
        groups = defaultdict(list)  # rows of like length run together, to spare padding
        for given in map(self.sampler.draw, indices):
            captions = [[*tokens, END][:longest] for tokens in given.captions]
            groups[given.grid, int(np.searchsorted(lengths, sum(map(len, captions))))].append((given, captions))
        losses = []
        for group in groups.values():
            members, images = zip(*group, strict=True)
            scene, style = self.sampler.scene(members), self.sampler.style(members)
            logits, targets, penalty = score_words(decoder, scene, images, self._sampled, **style)
            # By hand, as `cross_entropy` would widen the largest tensor of the step to fp32.
            every = logits.log_softmax(dim=1)
            right = every.gather(1, targets[:, None])[:, 0].float()
            if not self.heads.vocabulary.merges:  # among subwords, smoothing would favour misspellings
                right = right.lerp(every.sum(dim=1).float() / every.shape[1], LABEL_SMOOTHING)
            losses.append(ATTENTION_WEIGHT * penalty - (right * (targets != UNKNOWN)).sum())
            if isinstance(decoder, Decoder) and decoder.styles:
                odds, second = decoder.styles.second(scene[0])[:, 0].float(), style["style"].float()
                wrong = functional.binary_cross_entropy_with_logits(odds, second.clamp(max=1), reduction="none")
                wrong = wrong * (1 + (SECOND_STYLE_ODDS - 1) * second)
                losses.append(STYLE_WEIGHT * (wrong * (second <= 1)).sum())
        return torch.stack(losses).sum()

    def evaluate(self) -> float:
        """CIDEr of the serving stages' captions, averaged over the dev data's sources."""
        results = caption_corpus(self.heads, self.dev, self.device)
        scores = 100 * cider_each([result.caption for result in results], self.dev.examples)
        sources = np.array([example.source for example in self.dev.examples])
        return float(np.mean([scores[sources == source].mean() for source in set(sources)]))
