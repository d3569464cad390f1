"""The text tower's vectors, each computed once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ekphra.language.text_tower import TextTower
from ekphra.models.config import EncoderConfig
from ekphra.runtimes import Runtime, default_threads
from ekphra.schema.features import Features
from ekphra.system.parallel import batches, map_batches
from ekphra_training.data.cache import SHARD_SIZE, FeatureCache, content_key
from ekphra_training.engine.progress import track


def text_vectors(texts: Sequence[str], encoder: EncoderConfig, runtime: Runtime) -> torch.Tensor:
    cache = FeatureCache(replace(encoder, grid=0), f"{runtime.precision} text")
    keys = {text: content_key(text.encode()) for text in texts}
    if missing := [text for text, key in keys.items() if key not in cache]:
        vectors = map_batches(TextTower(encoder, runtime), missing, runtime.batch_size, default_threads(runtime))
        entries = ((keys[text], Features.round(one[None])) for text, one in zip(missing, vectors, strict=True))
        for shard in batches(track(entries, "Encoding texts", len(missing)), SHARD_SIZE):
            cache.add(shard)
    return torch.as_tensor(np.concatenate([cache[keys[text]].tokens() for text in texts]))
