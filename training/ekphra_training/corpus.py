"""Examples joined with their cached features."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from ekphra.config import EncoderConfig
from ekphra.errors import ImageError
from ekphra.features import Features
from ekphra.images import read_file, read_pixels
from ekphra.parallel import batches, map_batches
from ekphra.runtimes import Runtime, usable_cores
from ekphra.stages.encoder import encode
from ekphra_training.cache import SHARD_SIZE, FeatureCache, content_key
from ekphra_training.coco import Example

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    examples: Sequence[Example]
    keys: Sequence[bytes]
    cache: FeatureCache

    def __len__(self) -> int:
        return len(self.examples)

    def features(self, index: int) -> Features:
        return self.cache[self.keys[index]]

    def spread(self, most: int = 512) -> list[Features]:
        """The features of images from all over the corpus, for statistics."""
        return [self.features(index) for index in range(0, len(self), len(self) // most + 1)]


def stack_tokens(features: Iterable[Features], device: torch.device) -> torch.Tensor:
    """(batch, tokens, width), widened on the device to the precision that training runs in."""
    values, scales = zip(*((one.values, one.scales) for one in features), strict=True)
    dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
    tokens = torch.as_tensor(np.stack(values), device=device).to(dtype)
    return tokens.mul_(torch.as_tensor(np.stack(scales), device=device, dtype=dtype)[..., None])


def extract(examples: Sequence[Example], encoder: EncoderConfig, runtime: Runtime, limit: int | None = None) -> Corpus:
    """Encode, as serving would, the images that the cache lacks. Unusable images are reported and left out.

    With a `limit`, only the first so many files that exist are taken.
    """
    cache = FeatureCache(encoder, runtime.precision)
    keys: dict[int, bytes] = {}
    problems = defaultdict(list)
    for index, example in enumerate(tqdm(examples, "Checking the cache", leave=False, disable=None)):
        if len(keys) == limit:
            break
        try:
            keys[index] = content_key(read_file(example.path))
        except ImageError as error:
            problems[error.code].append(example.path)

    if missing := {key: examples[index].path for index, key in keys.items() if key not in cache}:
        graph = runtime.encoder(encoder)

        def run(batch: list[bytes]) -> list[tuple[bytes, Features]]:
            images = {}
            for key in batch:
                try:
                    images[key] = read_pixels(missing[key], encoder.side)
                except ImageError as error:
                    problems[error.code].append(missing[key])
            return list(zip(images, encode(graph, list(images.values()), runtime), strict=True))

        entries = map_batches(run, missing, runtime.batch_size, usable_cores())
        for shard in batches(tqdm(entries, "Encoding", len(missing), unit="image", disable=None), SHARD_SIZE):
            cache.add(shard)

    for code, paths in problems.items():
        log.warning("Left out %d images (%s), such as %s", len(paths), code, ", ".join(map(str, paths[:3])))
    kept = [index for index, key in keys.items() if key in cache]
    return Corpus([examples[index] for index in kept], [keys[index] for index in kept], cache)
