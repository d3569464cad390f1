"""Attribute words: each is scored against the share of an image's captions that use it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ekphra.models.model import Model
from ekphra.networks.attributes import FOLDS, AttributePredictor, Combined, Member, Neighbours, Ranker
from ekphra.networks.heads import Heads
from ekphra.schema.features import Features
from ekphra.schema.results import Attribute
from ekphra.schema.words import split_words
from ekphra.stages.attributes import top_attributes
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.engine import workers
from ekphra_training.engine.loop import Objective, mixed_precision
from ekphra_training.engine.progress import track


def ranking_loss(scores: Tensor, used: Tensor) -> Tensor:
    """For each used word, a smooth hinge against the best-scoring unused ones."""
    rivals = scores.masked_fill(used, -1e4).logsumexp(dim=1, keepdim=True)
    return functional.softplus(rivals - scores) * used


class AttributeObjective(Objective):
    def __init__(self, heads: Heads, train: Corpus, dev: Corpus) -> None:
        self.heads, self.train, self.dev = heads, train, dev
        assert isinstance(heads.attributes, AttributePredictor)
        self.network, self._members = heads.attributes, heads.attributes.members
        self.weights = train.weights
        self._columns = {word: column for column, word in enumerate(heads.vocabulary.attributes)}
        self._folds = np.array([int(key, 16) % FOLDS for key in train.keys])
        reads_grid = any(isinstance(module, Member) for module in self.network.modules())
        self._reduce = Features.coarse if reads_grid else Features.pooled
        for fold, member in enumerate(self._members):
            for source in _sources(member):
                if isinstance(source, Neighbours):
                    kept = np.flatnonzero(self._folds == fold)[: len(source.shares)].tolist()
                    pooled = stack_tokens((train.features(index).pooled() for index in kept), self.device)
                    source.fill(pooled, self._shares(kept))

    def loss(self, indices: list[int]) -> Tensor:
        losses = []
        for fold, own in self._by_fold(indices):
            tokens, shares = self._tokens(self.train, own), self._shares(own)
            weight = torch.tensor([[len(self.train.examples[n].captions) ** 0.5] for n in own], device=self.device)
            for source in _sources(self._members[fold]):
                if isinstance(source, Ranker):
                    losses.append((ranking_loss(source(tokens).float(), shares > 0) * shares * weight).sum())
                elif not isinstance(source, Neighbours):
                    losses.append(
                        functional.binary_cross_entropy_with_logits(source(tokens), shares, weight, reduction="sum")
                    )
        return torch.stack(losses).sum()

    @torch.no_grad()
    def held_out(self, model: Model) -> Callable[[int], tuple[Attribute, ...]]:
        """Each training image's words, from a member that never saw it."""

        def predict(indices: Sequence[int]) -> Iterator[tuple[Attribute, ...]]:
            for batch in batches(track(indices, "Predicting attributes", len(indices)), 128):
                words: dict[int, tuple[Attribute, ...]] = {}
                for fold, own in self._by_fold(batch):
                    with mixed_precision(self.device):
                        scores = self._members[(fold + 1) % FOLDS](self._tokens(self.train, own))
                    words |= {
                        n: top_attributes(row, model)
                        for n, row in zip(own, scores.sigmoid().cpu().numpy(), strict=True)
                    }
                yield from map(words.__getitem__, batch)

        self.network.eval()
        return workers.spread(predict, range(len(self.train))).__getitem__

    @torch.no_grad()
    def evaluate(self) -> float:
        """The percentage of reported words that some caption uses."""
        model, hits = self.heads.to_model(), []
        for batch in batches(range(len(self.dev)), 128):
            for index, row in zip(batch, self.network(self._tokens(self.dev, batch))[0].cpu().numpy(), strict=True):
                used = set(split_words(" ".join(self.dev.examples[index].captions)))
                hits += [attribute.word in used for attribute in top_attributes(row, model)]
        return 100 * float(np.mean(hits))

    def _by_fold(self, indices: Sequence[int]) -> list[tuple[int, list[int]]]:
        return [(fold, own) for fold in range(FOLDS) if (own := [n for n in indices if self._folds[n] == fold])]

    def _tokens(self, corpus: Corpus, indices: Sequence[int]) -> Tensor:
        return stack_tokens((self._reduce(corpus.features(index)) for index in indices), self.device)

    def _shares(self, indices: Sequence[int]) -> Tensor:
        shares = np.zeros((len(indices), len(self._columns)), np.float32)
        for row, index in enumerate(indices):
            for text in (texts := self.train.examples[index].captions):
                shares[row, [self._columns[word] for word in self._columns.keys() & split_words(text)]] += 1 / len(
                    texts
                )
        return torch.as_tensor(shares, device=self.device).clamp(max=1)


def _sources(member: nn.Module) -> list[nn.Module]:
    return list(member) if isinstance(member, Combined) else [member]
