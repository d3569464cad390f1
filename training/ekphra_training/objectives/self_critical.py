"""Self-critical training (Rennie et al. 2017): samples that beat an image's other samples on CIDEr become likelier."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ekphra.networks.heads import Heads
from ekphra.vocabulary import END, split_words
from ekphra_training.cider import Cider
from ekphra_training.corpus import Corpus
from ekphra_training.evidence import Evidence
from ekphra_training.objectives.captions import CaptionObjective, score_words

SAMPLES = 6
TEMPERATURE = 0.8


class SelfCriticalObjective(CaptionObjective):
    def __init__(self, heads: Heads, evidence: Evidence, dev: Corpus) -> None:
        super().__init__(heads, evidence, dev)
        references = [len(one.references) for one in evidence.examples]  # the more, the surer the reward
        self.weights = self.weights * evidence.has_image * references
        # The end counts as a word, or stopping on "with a" would pay.
        end = heads.vocabulary.words[END]
        self._references = [[[*split_words(text), end] for text in one.references] for one in evidence.examples]
        self._cider = Cider(self._references)

    def loss(self, indices: list[int]) -> Tensor:
        decoder, names = self.heads.decoder.eval(), self.heads.vocabulary.words
        samples = self._sample(scene := self.evidence[indices])
        rewards = np.array(
            [
                self._cider.score([[names[word] for word in caption] for caption in captions], self._references[index])
                for index, captions in zip(indices, samples, strict=True)
            ]
        )
        advantages = (rewards - rewards.mean(axis=1, keepdims=True)) / (rewards.std(axis=1, keepdims=True) + 0.05)
        by_word = np.repeat(advantages.ravel(), [len(caption) for captions in samples for caption in captions])

        logits, targets, _ = score_words(decoder, scene, samples)
        surprise = functional.cross_entropy(logits.float() / TEMPERATURE, targets, reduction="none")
        return (surprise * torch.as_tensor(by_word, dtype=torch.float32, device=self.device)).sum() / SAMPLES

    @torch.no_grad()
    def _sample(self, scene: list[Tensor]) -> list[list[list[int]]]:
        """With none of serving's rules: the gradient is right only for the very distribution that the loss uses."""
        decoder, longest, device = self.heads.decoder, self.heads.config.decoder.max_words, self.device
        state, words = (
            list(decoder.start(*scene)),
            torch.full((len(scene[0]), SAMPLES, longest + 2), END, device=device),
        )
        own = torch.eye(SAMPLES, dtype=torch.bool, device=device).repeat(len(words), 1, longest)
        for position in range(longest):
            place, visible = torch.tensor([[position]], device=device), own[..., : (position + 1) * SAMPLES]
            output, *state[-decoder.changing :] = decoder.step(words[..., position], place, visible, *state)
            odds = (output / TEMPERATURE).softmax(dim=-1).cumsum(dim=-1)
            drawn = torch.searchsorted(odds, torch.rand_like(odds[..., :1]) * odds[..., -1:])[..., 0]
            words[..., position + 1] = drawn.where((words[..., position] != END) | (position == 0), END)
            if (words[..., position + 1] == END).all():
                break
        torch.clear_autocast_cache()  # it now holds copies of the weights that no gradient flows through
        return [[caption[: caption.index(END) + 1] for caption in image] for image in words[..., 1:].tolist()]
