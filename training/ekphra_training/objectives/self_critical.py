"""Self-critical training (Rennie et al. 2017): samples that beat an image's other samples on CIDEr become likelier."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ekphra.features import Floats
from ekphra.networks.heads import Heads
from ekphra.runtimes.torch import TorchRuntime
from ekphra.search import Rules, Sampling, Words, run_searches
from ekphra.vocabulary import END, split_words
from ekphra_training.cider import Cider
from ekphra_training.corpus import Corpus
from ekphra_training.evidence import Evidence
from ekphra_training.objectives.captions import CaptionObjective, pack

SAMPLES = 6
TEMPERATURE = 0.8


class LengthOnly(Rules):
    """The gradient is right only for samples from the very distribution that the loss uses."""

    def apply(self, words: Words, scores: Floats) -> None:
        if len(words) == self.max_words:
            super().apply(words, scores)


class SelfCriticalObjective(CaptionObjective):
    def __init__(self, heads: Heads, evidence: Evidence, dev: Corpus) -> None:
        super().__init__(heads, evidence, dev)
        references = [len(captions) for captions in self.captions]  # the more, the surer the reward
        self.weights = self.weights * evidence.has_image * references
        # The end counts as a word, or stopping on "with a" would pay.
        end = heads.vocabulary.words[END]
        self._references = [[[*split_words(text), end] for text in one.captions] for one in evidence.examples]
        self._cider = Cider(self._references)
        self._rules = LengthOnly(heads.vocabulary, heads.config.decoder.max_words)

    def loss(self, indices: list[int]) -> Tensor:
        decoder, names = self.heads.decoder.eval(), self.heads.vocabulary.words
        state = decoder.start(*self.evidence[indices])
        samples = self._sample(state, len(indices))
        rewards = np.array(
            [
                self._cider.score([[names[word] for word in caption] for caption in captions], self._references[index])
                for index, captions in zip(indices, samples, strict=True)
            ]
        )
        advantages = (rewards - rewards.mean(axis=1, keepdims=True)) / (rewards.std(axis=1, keepdims=True) + 0.05)
        by_word = np.repeat(advantages.ravel(), [len(caption) for captions in samples for caption in captions])

        words, positions, visible, targets = pack(samples, self.device)
        states, _ = decoder.read(words, positions, visible, state[: len(state) // 2])
        logits = decoder.logits(states[targets >= 0]).float() / TEMPERATURE
        surprise = functional.cross_entropy(logits, targets[targets >= 0], reduction="none")
        return (surprise * torch.as_tensor(by_word, dtype=torch.float32, device=self.device)).sum() / SAMPLES

    def _sample(self, state: tuple[Tensor, ...], images: int) -> list[list[list[int]]]:
        random = np.random.default_rng(int(torch.randint(2**31, ())))
        searches = [Sampling(self._rules, SAMPLES, TEMPERATURE, random) for _ in range(images)]
        runtime = TorchRuntime(str(self.device), images)
        run_searches(searches, runtime.wrap(self.heads.decoder.step), state, runtime)
        torch.clear_autocast_cache()  # it now holds copies of the weights that no gradient flows through
        return [[[*words, END] for words, _ in search.finished] for search in searches]
