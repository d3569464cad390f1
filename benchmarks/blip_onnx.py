"""BLIP in 8 bits in ONNX Runtime, exported, quantised and run as Ekphra's own networks are."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ekphra.export import Exportable, export
from ekphra.runtimes import Graph
from ekphra.runtimes.onnx import open_graph
from ekphra.runtimes.quantisation import fill


class CachedBlip(nn.Module):
    """Transformers' layers, with the image's keys and values made once and the words' kept between steps."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.vision, self.text, self.head = model.vision_model, model.text_decoder.bert, model.text_decoder.cls
        self.heads = model.config.text_config.num_attention_heads

    def start(self, pixels: Tensor) -> list[Tensor]:
        grid = self.vision(pixels).last_hidden_state
        return [part for layer in self.text.encoder.layer for part in self._keys_values(layer.crossattention, grid)]

    def step(self, words: Tensor, position: Tensor, *state: Tensor) -> list[Tensor]:
        """The next words' logits, then the new past. `state` is what `start` gave, then the past."""
        memory, past, present = state[: len(state) // 2], state[len(state) // 2 :], []
        x = self.text.embeddings(words, position_ids=position)
        for index, layer in enumerate(self.text.encoder.layer):
            own = slice(2 * index, 2 * index + 2)
            present += [
                torch.cat(pair, 2) for pair in zip(past[own], self._keys_values(layer.attention, x), strict=True)
            ]
            x = self._attend(layer.crossattention, self._attend(layer.attention, x, *present[own]), *memory[own])
            x = layer.output(layer.intermediate(x), x)
        return [self.head(x), *present]

    def _keys_values(self, attention: nn.Module, x: Tensor) -> list[Tensor]:
        return [self._split(attention.self.key(x)), self._split(attention.self.value(x))]

    def _attend(self, attention: nn.Module, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        scores = self._split(attention.self.query(x)) @ keys.mT * keys.shape[-1] ** -0.5
        return attention.output((scores.softmax(-1) @ values).transpose(1, 2).flatten(2), x)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


@torch.no_grad()
def captioner(model: nn.Module, pixels: Tensor, tokens: int) -> Callable[[], np.ndarray]:
    """A call that captions this batch greedily on one core. The encoder takes an image at a time, which is faster."""
    blip, images = CachedBlip(model).eval(), pixels.numpy()
    memory = [part.repeat(len(pixels), 1, 1, 1) for part in blip.start(pixels[:1])]
    first, position = torch.full((len(pixels), 1), model.decoder_input_ids), torch.zeros(1, 1, dtype=torch.long)
    inputs = [first, position, *memory, *(part[:, :, :3].clone() for part in memory)]
    shapes = [None] * (2 + len(memory)) + [{2: torch.export.Dim.DYNAMIC}] * len(memory)
    start, step = _graph(blip, blip.start, [pixels[:1]]), _graph(blip, blip.step, inputs, shapes)

    def caption() -> np.ndarray:
        memory = [np.concatenate(parts) for parts in zip(*(start(image[None]) for image in images), strict=True)]
        words, past = [first.numpy()], [part[:, :, :0] for part in memory]
        for place in range(tokens):
            logits, *past = step(words[-1], np.array([[place]]), *memory, *past)
            words.append(logits.argmax(-1))
        return np.hstack(words)

    return caption


def _graph(blip: CachedBlip, function: Graph, inputs: list[Tensor], shapes: list | None = None) -> Graph:
    module = Exportable(blip, function)
    tensors = module.state_dict()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        template, graph = Path(scratch, "template.onnx"), Path(scratch, "graph.onnx")
        export(module, inputs, {name: name for name in tensors}, template, shapes)
        fill(template, lambda name, index: tensors[name].numpy()[index], graph, tied=True)
        return open_graph(graph)
