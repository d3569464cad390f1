"""The LSTM decoder of Show and Tell, OBJ2TEXT and Semantic Attention, which differ in what it is given."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ekphra.models.config import LstmConfig, ModelConfig
from ekphra.models.vocabulary import END, Vocabulary
from ekphra.networks.layers import PooledProjection, Recurrent

WORD_SCALE = 8  # the embedding also gives the logits, which want it smaller than the inputs do


class LayoutEncoder(nn.Module):
    """Yin and Ordonez 2017: an LSTM reads the objects, and its last state stands for the layout."""

    def __init__(self, config: LstmConfig, labels: int) -> None:
        super().__init__()
        self.detail, self.empty = config.layout, labels
        self.labels = nn.Embedding(labels + 1, config.embedding)
        self.geometry = nn.Linear(5, config.embedding)
        self.dropout = nn.Dropout(config.dropout / 2)
        self.lstm = Recurrent(config.embedding, config.width)
        self.output = nn.Linear(config.width, config.width)
        nn.init.normal_(self.labels.weight, std=0.5)

    def forward(self, labels: Tensor, geometry: Tensor) -> Tensor:
        if self.detail != "boxes":  # sorted, as their order would tell the objects' sizes
            labels = labels.sort().values
        if self.detail == "labels":
            labels = (
                labels.where(labels != nn.functional.pad(labels, (1, 0), value=-1)[:, :-1], self.empty).sort().values
            )
        x = self.labels(labels) + (self.geometry(4 * geometry - 2) if self.detail == "boxes" else 0)
        states = nn.functional.pad(self.lstm(self.dropout(x)), (0, 0, 1, 0))  # an empty layout keeps the zero state
        last = states.take_along_dim((labels != self.empty).sum(1)[:, None, None], dim=1)[:, 0]
        return self.output(self.dropout(last))


class AttributeAttention(nn.Module):
    """You et al. 2016: a bilinear score chooses among the attributes, and each dimension of their mean is weighted."""

    def __init__(self, query: int, embedding: int) -> None:
        super().__init__()
        self.bilinear = nn.Linear(query, embedding, bias=False)
        self.gain = nn.Parameter(torch.ones(embedding))

    def forward(self, query: Tensor, attributes: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.bilinear(query) @ attributes.mT * attributes.shape[-1] ** -0.5
        weights = (scores.float() + prior[:, None]).softmax(dim=-1)
        return self.gain * (weights @ attributes), weights


class Lstm(nn.Module):
    def __init__(self, config: LstmConfig, model: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        width, size, self.fusion = config.width, config.embedding, config.fusion
        self.image = PooledProjection(model.encoder.width, width, config.dropout) if config.image else None
        self.layout = LayoutEncoder(config, len(vocabulary.labels)) if config.layout != "none" else None
        self.embedding = nn.Embedding(len(vocabulary.words), size)
        self.attend_in = AttributeAttention(size, size) if self.fusion in ("att", "att-input") else None
        self.attend_out = AttributeAttention(width, size) if self.fusion in ("att", "att-output") else None
        count = model.attributes.count if model.attributes and self.fusion == "con" else 1
        self.fuse = nn.Linear(count * size, size) if self.fusion in ("max", "con") else None
        self.input, self.lstm, self.output = nn.Linear(size, width), Recurrent(width, width), nn.Linear(width, size)
        self.bias = nn.Parameter(5 - torch.arange(1, len(vocabulary.words) + 1).log())  # Zipf's law, as a start
        self.dropout = nn.Dropout(config.dropout)
        nn.init.normal_(self.embedding.weight, std=0.05)

    def encode(
        self, tokens: Tensor, labels: Tensor, geometry: Tensor, attributes: Tensor, attribute_scores: Tensor
    ) -> list[Tensor]:
        """The first input, the attributes' vectors, and a prior that masks their empty slots."""
        first: Any = (self.image(tokens) if self.image else 0) + (self.layout(labels, geometry) if self.layout else 0)
        return [first, WORD_SCALE * self.embedding(attributes), -1e4 * (attributes == END).float()]

    def read(self, words: Tensor, memory: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """States (captions, words, embedding) for `logits`, and the attention weights."""
        first, *attributes = memory
        x, alpha = self.enter(words, *attributes)
        states, beta = self.leave(self.lstm(torch.cat([first[:, None], x], dim=1))[:, 1:], *attributes)
        return states, alpha + beta

    def enter(self, words: Tensor, attributes: Tensor, prior: Tensor) -> tuple[Tensor, list[Tensor]]:
        x, weights = WORD_SCALE * self.embedding(words), []
        if self.attend_in:
            attended, alpha = self.attend_in(x, attributes, prior)
            x, weights = x + attended, [alpha]
        if self.fuse:
            x = x + self.fuse(attributes.amax(dim=1) if self.fusion == "max" else attributes.flatten(1))[:, None]
        return self.input(self.dropout(x)), weights

    def leave(self, states: Tensor, attributes: Tensor, prior: Tensor) -> tuple[Tensor, list[Tensor]]:
        x = self.output(self.dropout(states))
        if not self.attend_out:
            return x, []
        attended, beta = self.attend_out(states, attributes.tanh(), prior)
        return x + self.dropout(attended), [beta]

    def logits(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states, self.embedding.weight, self.bias)


class LstmDecoder(nn.Module):
    """One LSTM, or an ensemble whose probabilities are averaged. It steps as the transformer does."""

    changing = 2  # the hidden state and the cell, each (batch, members, slots, width)

    def __init__(self, config: LstmConfig, model: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.members: Sequence[Lstm] = nn.ModuleList(Lstm(config, model, vocabulary) for _ in range(config.members))  # type: ignore[assignment]

    def encode(self, *scene: Tensor) -> list[Tensor]:
        """Each member's memory, along the second dimension."""
        return _stacked([member.encode(*scene) for member in self.members])

    def start(self, *scene: Tensor) -> tuple[Tensor, ...]:
        first, attributes, prior = self.encode(*scene)
        inputs = first[:, :, None].unbind(1)
        zero = torch.zeros_like(inputs[0])
        states = [member.lstm.step(x, zero, zero) for member, x in zip(self.members, inputs, strict=True)]
        return attributes, prior, *_stacked(states)

    def step(self, words: Tensor, position: Tensor, mask: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        (slots, entries), position = mask.shape[1:], position[:, :1]
        index = torch.arange(entries, device=words.device)
        latest = (index * (mask & (index < position * slots))).amax(dim=-1)  # of the entries from earlier steps
        parents = latest - (position - 1).clamp(min=0) * slots
        outputs = []
        for number, member in enumerate(self.members):
            attributes, prior, *past = (part[:, number] for part in state)
            own = (part.gather(1, parents[..., None].expand(-1, -1, part.shape[2])) for part in past)
            hidden, cell = member.lstm.step(member.enter(words, attributes, prior)[0], *own)
            logits = member.logits(member.leave(hidden, attributes, prior)[0])
            outputs.append((logits.float().log_softmax(dim=-1), hidden, cell))
        each, hidden, cell = _stacked(outputs)
        return each[:, 0] if len(outputs) == 1 else each.logsumexp(dim=1).log_softmax(dim=-1), hidden, cell


def _stacked(members: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.stack(parts, dim=1) for parts in zip(*members, strict=True)]
