"""A small transformer that writes captions while attending to the grid, the layout and the attributes.

All of an image's captions share one row, and a mask says which earlier words each word may see. So beams and
samples share the image's keys and values, and reordering beams moves no cached state.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ekphra.models.config import DecoderConfig, EncoderConfig
from ekphra.models.vocabulary import NAME, Vocabulary
from ekphra.networks.layers import Attention, Dropout, FeatureProjection, PooledProjection, feed_forward

DROPOUT = 0.1
GRID_DROPOUT = 1 / 3


class Layer(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.words_norm = nn.LayerNorm(config.width)
        self.words = Attention(config.width, config.heads)
        self.scene_norm = nn.LayerNorm(config.width)
        self.scene = Attention(config.width, config.heads)
        self.feed_forward = feed_forward(config.width, config.hidden)
        self.dropout = Dropout(DROPOUT)

    def forward(
        self, x: Tensor, mask: Tensor, memory: Sequence[Tensor], past: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.words_norm(x)
        keys, values = self.words.keys_values(normed)
        if past:
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        x = x + self.dropout(self.words(normed, keys, values, mask))
        x = x + self.dropout(self.scene(self.scene_norm(x), *memory))
        return x + self.dropout(self.feed_forward(x)), keys, values


class Styles(nn.Module):
    """A token that says whose manner to write in. Unless it is told, it goes by which source the picture is like."""

    def __init__(self, config: DecoderConfig, encoder: EncoderConfig) -> None:
        super().__init__()
        self.fixed, self.tokens = config.style, nn.Embedding(config.styles, config.width)
        self.second = PooledProjection(encoder.width, 1, 0.15)  # the log odds of the second style against the first

    def forward(self, tokens: Tensor, style: Tensor | None) -> Tensor:
        if style is None:
            style = (self.second(tokens)[:, 0] > 0).long()
            style = style if self.fixed is None else torch.full_like(style, self.fixed)
        return self.tokens(style)[:, None]


class CopyBonus(nn.Module):
    """Raises the logits of the attribute words, by their scores, where the state calls for such a word."""

    def __init__(self, width: int, tokens: int) -> None:
        super().__init__()
        self.tokens, self.gate = tokens, nn.Linear(width, 1)
        self.strength = nn.Parameter(torch.tensor([2.5, 0.5]))  # at a score of 1, and for each nat of the score

    def bonus(self, words: Tensor, scores: Tensor) -> Tensor:
        own = (self.strength[0] + self.strength[1] * (scores + 1e-4).log()).relu() * scores.sign()
        return own.new_zeros(len(words), self.tokens).scatter_add(1, words, own)[:, None]

    def forward(self, logits: Tensor, states: Tensor, bonus: Tensor) -> Tensor:
        return logits + 2 * self.gate(states).sigmoid() * bonus.to(logits.dtype)


class Decoder(nn.Module):
    def __init__(self, config: DecoderConfig, encoder: EncoderConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        width = config.width
        self.changing = 2 * config.depth  # the parts of the state that a step replaces
        self.word_scale = width**0.5
        self.project = FeatureProjection(encoder.width, (encoder.grid // 2) ** 2, width)
        self.labels = nn.Embedding(len(vocabulary.labels) + 1, width)  # the last marks an empty slot
        self.geometry = nn.Linear(5, width)
        self.attribute_score = nn.Linear(1, width)
        self.memory_norm = nn.LayerNorm(width)
        self.embedding = nn.Embedding(len(vocabulary.words), width)
        self.positions = nn.Embedding(config.max_words + 1, width)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.depth))
        self.norm = nn.LayerNorm(width)
        self.bias = nn.Parameter(5 - torch.arange(1, len(vocabulary.words) + 1).log())  # Zipf's law, as a start
        self.dropout = Dropout(DROPOUT)
        nn.init.normal_(self.embedding.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.2)
        self.summarise = PooledProjection(encoder.width, config.summaries * width, 0.15) if config.summaries else None
        self.name = PooledProjection(encoder.width, width, 0.15) if NAME in vocabulary.word_ids else None
        self.styles = Styles(config, encoder) if config.styles else None
        self.copy = CopyBonus(width, len(vocabulary.words)) if config.copies else None

    def encode(
        self,
        tokens: Tensor,
        labels: Tensor,
        geometry: Tensor,
        attributes: Tensor,
        attribute_scores: Tensor,
        *name: Tensor,
        style: Tensor | None = None,
    ) -> list[Tensor]:
        """Each layer's keys and values for a scene, and then any copy bonus.

        The arguments are the features, and those of `stages.decoder.scene_arrays`.
        """
        pooled, grid = self.project(tokens)
        if self.training:
            kept = torch.rand(grid.shape[:2], device=grid.device).argsort()[:, int(GRID_DROPOUT * grid.shape[1]) :]
            grid = grid.take_along_dim(kept[..., None], dim=1)
        layout = self.labels(labels) + self.geometry(4 * geometry - 2)
        words = self.word_scale * self.embedding(attributes) + self.attribute_score(attribute_scores[..., None])
        parts = [self.dropout(pooled), grid, layout, words]
        if self.summarise:
            parts.append(self.summarise(tokens).unflatten(1, (-1, pooled.shape[2])))
        if self.name:
            parts.append(self.name(name[0][:, None])[:, None] * name[0].abs().amax(dim=1).sign()[:, None, None])
        if self.styles:
            parts.append(self.styles(tokens, style))
        memory = self.memory_norm(torch.cat([part.to(pooled.dtype) for part in parts], dim=1))
        bonus = [self.copy.bonus(attributes, attribute_scores)] if self.copy else []
        return [part for layer in self.layers for part in layer.scene.keys_values(memory)] + bonus  # type: ignore[union-attr,operator]

    def read(
        self, words: Tensor, positions: Tensor, mask: Tensor, memory: Sequence[Tensor], past: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[Tensor]]:
        """States (batch, words, width), and `past` with these words added.

        `mask` is (batch, words, past + words).
        """
        x = self.dropout((self.word_scale * self.embedding(words) + self.positions(positions)).to(memory[0].dtype))
        present = []
        for index, layer in enumerate(self.layers):
            own = slice(2 * index, 2 * index + 2)
            x, *cached = layer(x, mask[:, None], memory[own], past[own])
            present += cached
        return self.norm(x), present

    def logits(self, states: Tensor, bonus: Tensor | None = None, columns: Tensor | slice = slice(None)) -> Tensor:
        """For all tokens, or for those in `columns`, which are then all that `bonus` has."""
        logits = nn.functional.linear(states, self.embedding.weight[columns], self.bias[columns])
        return self.copy(logits, states, bonus) if self.copy else logits

    def start(self, *scene: Tensor, style: Tensor | None = None) -> tuple[Tensor, ...]:
        """The state before the first word: the memory, then an empty past."""
        memory = self.encode(*scene, style=style)
        return *memory, *(part[:, :, :0] for part in memory[: self.changing])

    def step(self, words: Tensor, position: Tensor, mask: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Log probabilities of each caption's next word, then the new past, which replaces the end of `state`."""
        memory, past = state[: -self.changing], state[-self.changing :]
        states, present = self.read(words, position, mask, memory, past)
        return self.logits(states, memory[-1]).float().log_softmax(dim=-1), *present
