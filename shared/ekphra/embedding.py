"""Matching images with descriptions, by a trained joint embedding."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from ekphra.errors import ImageError, ModelError
from ekphra.features import Features, Floats
from ekphra.images import Source, read_pixels
from ekphra.items import Request
from ekphra.model import EmbeddingModel, open_model
from ekphra.networks.embedding import JointEmbedding
from ekphra.networks.weights import load_weights
from ekphra.options import Decoding
from ekphra.parallel import map_batches
from ekphra.requests import as_requests
from ekphra.runtimes import Graph, default_threads, select_runtime
from ekphra.stages.encoder import encode
from ekphra.vocabulary import UNKNOWN


class Embedder:
    """The dot product of an image's vector and a text's says how well they match."""

    def __init__(self, model: str | Path, *, device: str = "auto") -> None:
        if not isinstance(opened := open_model(model), EmbeddingModel):
            raise ModelError(f"{model} isn't a joint embedding: train one with --recipe ds-sje-word-cnn-rnn")
        self.model, self._runtime = opened, select_runtime(device)
        self._network = load_weights(JointEmbedding(opened.config, opened.vocabulary), opened).requires_grad_(False)
        self._encoder = functools.cache(lambda: self._runtime.encoder(opened.config.encoder))

    def text(self, descriptions: Sequence[str]) -> Floats:
        """One vector for them all."""
        if not (descriptions and (self._network.encode(descriptions) > UNKNOWN).any()):
            raise ValueError(f"the model knows no word of {' '.join(descriptions)[:80]!r}")
        return self._network.meaning(descriptions).numpy()

    def image(self, features: Features) -> Floats:
        return np.asarray(self._network.images(torch.tensor(features.pooled().tokens()[None]))[0])

    def images(self, images: Source | Iterable[Source | Request]) -> Iterator[tuple[str, Floats | ImageError]]:
        """Lazily and in order: each image's id, with its vector or what is wrong with it."""
        embed = functools.partial(self._embed, self._encoder())
        return map_batches(
            embed, as_requests(images, Decoding()), self._runtime.batch_size, default_threads(self._runtime)
        )

    def _embed(self, graph: Graph, batch: list[Request]) -> list[tuple[str, Floats | ImageError]]:
        pixels, outcomes = {}, dict[int, Floats | ImageError]()
        for index, request in enumerate(batch):
            try:
                pixels[index] = read_pixels(request.image, self.model.config.encoder.side)
            except ImageError as error:
                outcomes[index] = error
        for index, features in zip(pixels, encode(graph, list(pixels.values()), self._runtime), strict=True):
            outcomes[index] = self.image(features)
        return [(request.id, outcomes[index]) for index, request in enumerate(batch)]
