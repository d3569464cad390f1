"""Self-critical training (Rennie et al. 2017): samples that beat an image's other samples on CIDEr become likelier."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ekphra.language.phrases import Phrases
from ekphra.models.vocabulary import END, NAME, SPECIAL_WORDS
from ekphra.networks.heads import Heads
from ekphra.schema.words import split_words
from ekphra_training.data.corpus import Corpus
from ekphra_training.data.sources import SOURCES
from ekphra_training.metrics.chair import named_objects, present_objects
from ekphra_training.metrics.cider import Cider
from ekphra_training.objectives.captions import CaptionObjective, score_words
from ekphra_training.objectives.evidence import Evidence
from ekphra_training.objectives.samples import Sample
from ekphra_training.vocab.words import best_described

SAMPLES = 6
TEMPERATURE = 0.8
RERANKER_WORTH = 2  # references: one alone is a very noisy reward
ABSENT_OBJECT = 0.6  # what naming one costs, in CIDEr from 0 to 10

Tokens = tuple[int, ...]


class SelfCriticalObjective(CaptionObjective):
    def __init__(self, heads: Heads, evidence: Evidence, dev: Corpus, written: Callable[[str], str]) -> None:
        super().__init__(heads, evidence, dev, written)
        references = np.array([len(one.references) for one in evidence.examples])  # the more, the surer the reward
        served = [SOURCES[one.source].style <= 1 for one in evidence.examples]
        self.weights = self.weights * evidence.has_image * references * served
        self._phrases = Phrases(heads.vocabulary) if heads.config.reranker else None
        by_style = defaultdict(list)
        for example in {one.path: one for one in compress(evidence.examples, served)}.values():
            by_style[SOURCES[example.source].style].append(example)
        self._cider = {
            style: Cider([_ended(one.references) for one in best_described(own)]) for style, own in by_style.items()
        }

    def loss(self, indices: list[int]) -> Tensor:
        self.heads.decoder.eval()
        drawn = list(map(self.sampler.draw, indices))
        groups = ([one for one in drawn if one.grid == grid] for grid in (False, True))
        return torch.stack([self._loss(group) for group in groups if group]).sum()

    def _loss(self, inputs: list[Sample]) -> Tensor:
        scene, style = self.sampler.scene(inputs), self.sampler.style(inputs)
        samples = list(map(Counter, self._sample(scene, style)))
        with torch.no_grad():
            weights = self.heads.reranker.eval()(scene[0])[0].cpu().numpy() if self._phrases else [None] * len(inputs)
        by_word = []
        for given, counted, phrases in zip(inputs, samples, weights, strict=True):
            rewards, counts = self._rewards(given, list(counted), phrases), list(counted.values())
            every = rewards.repeat(counts)
            by_word.append((counts * (rewards - every.mean()) / (every.std() + 0.05)).repeat(list(map(len, counted))))

        logits, targets, _ = score_words(self.heads.decoder, scene, [list(one) for one in samples], False, **style)
        surprise = functional.cross_entropy(logits.float() / TEMPERATURE, targets, reduction="none")
        advantages = torch.as_tensor(np.concatenate(by_word), dtype=torch.float32, device=self.device)
        return (surprise * advantages).sum() / SAMPLES

    def _rewards(self, given: Sample, samples: list[Tokens], phrase_weights: np.ndarray | None) -> np.ndarray:
        example = self.evidence.examples[given.index]
        texts = [self.sampler.tokenizer.decode(sample[:-1]) for sample in samples]
        captions = _ended([text.replace(NAME, given.name or "name") for text in texts])
        rewards = np.array(self._cider[SOURCES[example.source].style].score(captions, _ended(example.references)))
        if self._phrases and phrase_weights is not None:
            predicted = np.array([self._phrases.score(caption[:-1], phrase_weights) for caption in captions])
            rewards += (predicted - rewards) * RERANKER_WORTH / (RERANKER_WORTH + len(example.references))
            present = present_objects(example)
            rewards -= [ABSENT_OBJECT * len(named_objects(caption) - present) for caption in captions]
            rewards -= [bool(given.name) != (NAME in text) for text in texts]
        return rewards

    @torch.no_grad()
    def _sample(self, scene: list[Tensor], style: dict[str, Tensor]) -> list[list[Tokens]]:
        """With none of serving's rules: the gradient is right only for the very distribution that the loss uses."""
        decoder, longest, device = self.heads.decoder, self.heads.config.decoder.max_words, self.device
        state, words = (
            list(decoder.start(*scene, **style)),
            torch.full((len(scene[0]), SAMPLES, longest + 2), END, device=device),
        )
        own = torch.eye(SAMPLES, dtype=torch.bool, device=device).repeat(len(words), 1, longest)
        rows = torch.arange(len(words), device=device)  # the images that have a sample still growing
        for position in range(longest):
            place, mask = torch.tensor([[position]], device=device), own[rows, :, : (position + 1) * SAMPLES]
            output, *state[-decoder.changing :] = decoder.step(last := words[rows, :, position], place, mask, *state)
            odds = (output / TEMPERATURE).softmax(dim=-1).cumsum(dim=-1)
            drawn = torch.searchsorted(odds, torch.rand_like(odds[..., :1]) * odds[..., -1:])[..., 0]
            words[rows, :, position + 1] = drawn = drawn.where((last != END) | (position == 0), END)
            if not (growing := (drawn != END).any(dim=1)).all():
                rows, state = rows[growing], [part[growing] for part in state]
            if not len(rows):
                break
        torch.clear_autocast_cache()  # it now holds copies of the weights that no gradient flows through
        return [[tuple(one[: one.index(END) + 1]) for one in image] for image in words[..., 1:].tolist()]


def _ended(texts: Sequence[str]) -> list[list[str]]:
    """The end counts as a word, or stopping on "with a" would pay."""
    return [[*split_words(text), SPECIAL_WORDS[END]] for text in texts]
