"""Matching images with descriptions, by a trained joint embedding."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ekphra.images.decode import read_pixels
from ekphra.models.model import EmbeddingModel, open_model
from ekphra.models.vocabulary import UNKNOWN
from ekphra.requests import as_requests
from ekphra.runtimes import Graph, default_threads, select_runtime
from ekphra.schema.errors import ImageError, ModelError
from ekphra.schema.features import Features, Floats
from ekphra.schema.items import Request, Source
from ekphra.schema.options import Decoding
from ekphra.stages.encoder import encode_each
from ekphra.system.extras import require_extra
from ekphra.system.parallel import map_batches


class Embedder:
    """The dot product of an image's vector and a text's says how well they match."""

    def __init__(self, model: str | Path, *, device: str = "auto") -> None:
        if not isinstance(opened := open_model(model), EmbeddingModel):
            raise ModelError(f"{model} isn't a joint embedding: train one with --recipe ds-sje-word-cnn-rnn")
        require_extra("gpu", "A joint embedding, which runs on torch,")

        from ekphra.networks.embedding import JointEmbedding
        from ekphra.networks.weights import load_weights

        self.model, self._runtime = opened, select_runtime(device)
        self._network = load_weights(JointEmbedding(opened.config, opened.vocabulary), opened).requires_grad_(False)
        self._encoder = functools.cache(lambda: self._runtime.encoder(opened.config.encoder))

    def text(self, descriptions: Sequence[str]) -> Floats:
        """One vector for them all."""
        if not (descriptions and (self._network.encode(descriptions) > UNKNOWN).any()):
            raise ValueError(f"the model knows no word of {' '.join(descriptions)[:80]!r}")
        return self._network.meaning(descriptions).numpy()

    def image(self, features: Features) -> Floats:
        import torch

        return np.asarray(self._network.images(torch.tensor(features.pooled().tokens()[None]))[0])

    def images(self, images: Source | Iterable[Source | Request]) -> Iterator[tuple[str, Floats | ImageError]]:
        """Lazily and in order: each image's id, with its vector or what is wrong with it."""
        embed = functools.partial(self._embed, self._encoder())
        return map_batches(
            embed, as_requests(images, Decoding()), self._runtime.batch_size, default_threads(self._runtime)
        )

    def _embed(self, graph: Graph, batch: list[Request]) -> list[tuple[str, Floats | ImageError]]:
        side = self.model.config.encoder.side
        encoded = encode_each(graph, batch, lambda request: read_pixels(request.image, side), self._runtime)
        return [
            (request.id, one if isinstance(one, ImageError) else self.image(one))
            for request, one in zip(batch, encoded, strict=True)
        ]
