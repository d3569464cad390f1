"""Examples joined with their cached features."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from ekphra.images.content import Pixels
from ekphra.images.decode import read_pixels
from ekphra.models.config import NO_ENCODER, EncoderConfig
from ekphra.models.model import Model
from ekphra.runtimes import Graph, Runtime, default_threads
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.features import NO_FEATURES, Features
from ekphra.schema.items import Source
from ekphra.stages.encoder import encode_each, translate
from ekphra.system.parallel import batches, map_batches
from ekphra_training.data.cache import SHARD_SIZE, FeatureCache, content_key
from ekphra_training.data.example import Example, left_out
from ekphra_training.data.sources import SOURCES
from ekphra_training.engine import workers
from ekphra_training.engine.progress import track

READERS = 8  # threads, as an image may be behind a URL

Entries = list[tuple[bytes, Features]]


@dataclass(frozen=True)
class Corpus:
    examples: Sequence[Example]
    keys: Sequence[bytes]
    cache: FeatureCache | None  # None for a model with no encoder
    synthetic: Sequence[Features] = ()  # pooled vectors alone, for the last examples
    synthetic_weights: Sequence[float] = ()

    def __len__(self) -> int:
        return len(self.examples)

    def features(self, index: int) -> Features:
        if index >= self.seen:
            return self.synthetic[index - self.seen]
        return self.cache[self.keys[index]] if self.cache else NO_FEATURES

    @property
    def seen(self) -> int:
        """How many of the images are real."""
        return len(self) - len(self.synthetic)

    @property
    def weights(self) -> np.ndarray:
        """A real image counts once, or as its source's records do, if that is more."""
        real = (max(SOURCES[example.source].weight, 1.0) for example in self.examples[: self.seen])
        return np.array([*real, *self.synthetic_weights])

    def real(self) -> "Corpus":
        return Corpus(self.examples[: self.seen], self.keys[: self.seen], self.cache)

    def spread(self, most: int = 512) -> list[Features]:
        """The features of images from all over the corpus, for statistics."""
        return [self.features(index) for index in range(0, self.seen, self.seen // most + 1)]


def stack_tokens(features: Iterable[Features], device: torch.device) -> torch.Tensor:
    """(batch, tokens, width), widened on the device to the precision that training runs in."""
    values, scales = zip(*((one.values, one.scales) for one in features), strict=True)
    dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
    tokens = torch.as_tensor(np.stack(values), device=device).to(dtype)
    return tokens.mul_(torch.as_tensor(np.stack(scales), device=device, dtype=dtype)[..., None])


def extract(
    examples: Sequence[Example], encoder: EncoderConfig, runtime: Runtime, limit: int | None = None, view: int = 0
) -> Corpus:
    """Encode, as serving would, the images that the cache lacks. Unusable images are reported and left out.

    With a `limit`, only the first so many files that exist are taken. A `view` other than 0 is a crop.
    """
    if encoder == NO_ENCODER:
        return Corpus(examples[:limit], [b"0"] * len(examples[:limit]), None)
    if limit and (beyond := list(islice((n for n, one in enumerate(examples) if one.has_image), limit - 1, limit))):
        examples = examples[: beyond[0] + 1]

    def key_of(example: Example) -> bytes | ErrorCode:
        try:
            return content_key(example.read() + bytes(view))
        except ImageError as error:
            return error.code

    def identify(share: Sequence[Example]) -> Iterator[bytes | ErrorCode]:
        found = map_batches(lambda batch: list(map(key_of, batch)), share, 1, READERS)
        yield from track(found, "Checking the cache", len(share))

    keys, cache = workers.spread(identify, examples), FeatureCache(encoder, runtime.precision)
    by_key = {key: one for key, one in zip(keys, examples, strict=True) if isinstance(key, bytes)}
    problems: dict[bytes, ErrorCode] = {}

    def run(graph: Graph, batch: list[bytes]) -> Entries:
        encoded = encode_each(graph, batch, lambda key: read_view(by_key[key].read(), encoder.side, view), runtime)
        outcomes = list(zip(batch, encoded, strict=True))
        problems.update((key, one.code) for key, one in outcomes if isinstance(one, ImageError))
        return [(key, one) for key, one in outcomes if isinstance(one, Features)]

    _fill(cache, list(by_key), lambda: runtime.encoder(encoder), run, runtime)
    codes = [key if isinstance(key, ErrorCode) else problems.get(key) for key in keys]
    for code in dict.fromkeys(filter(None, codes)):
        left_out(f"images ({code})", [one.path for one, own in zip(examples, codes, strict=True) if own == code])
    kept = [(one, key) for one, key in zip(examples, keys, strict=True) if isinstance(key, bytes) and key in cache]
    return Corpus([one for one, _ in kept], [key for _, key in kept], cache)


def translated(corpus: Corpus, model: Model, runtime: Runtime) -> Corpus:
    """From the features of a model's backbone to those that its later stages read."""
    if not model.config.student:
        return corpus
    cache = FeatureCache(model.config.encoder, f"{runtime.precision} {model.id}")
    places = {key: index for index, key in enumerate(corpus.keys)}

    def run(graph: Graph, batch: list[bytes]) -> Entries:
        return list(zip(batch, translate(graph, [corpus.features(places[key]) for key in batch], runtime), strict=True))

    _fill(cache, list(places), lambda: runtime.head(model, "student"), run, runtime)
    return replace(corpus, cache=cache)


def _fill(
    cache: FeatureCache,
    keys: list[bytes],
    load: Callable[[], Graph],
    run: Callable[[Graph, list[bytes]], Entries],
    runtime: Runtime,
) -> None:
    """Each worker does its share, and then whatever it still lacks: nothing, if they share the cache."""
    own, load = set(keys[workers.rank() :: workers.count()]), functools.cache(load)
    for mine in (True, False):
        if missing := [key for key in keys if key not in cache and (key in own) == mine]:
            entries = map_batches(functools.partial(run, load()), missing, runtime.batch_size, default_threads(runtime))
            for shard in batches(track(entries, "Encoding", len(missing)), SHARD_SIZE):
                cache.add(shard)
        workers.meet()
        cache.refresh()


def read_view(image: Source, side: int, view: int) -> Pixels:
    """Views 0 to 9: the whole image and its four corners, and then their mirror images."""
    mirrored, corner = divmod(view, 5)
    pixels = read_pixels(image, side + side // 7 if corner else side)
    if corner:
        down, across = (side // 7 * far for far in divmod(corner - 1, 2))
        pixels = pixels[down : down + side, across : across + side]
    return pixels[:, ::-1].copy() if mirrored else pixels
