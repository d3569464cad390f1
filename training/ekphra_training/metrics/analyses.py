"""Show and Tell's analyses of a model."""

from collections.abc import Iterable, Sequence

import numpy as np
import safetensors.numpy

from ekphra.models.model import Model
from ekphra.models.vocabulary import SPECIAL_WORDS
from ekphra.schema.words import split_words
from ekphra_training.data.example import Example


def novelty(captions: Iterable[str], training: Sequence[Example]) -> float:
    """The percentage of the captions that no training image has."""
    seen = {tuple(split_words(text)) for example in training for text in example.captions}
    return 100 * float(np.mean([tuple(split_words(caption)) not in seen for caption in captions]))


def nearest_words(model: Model, word: str, count: int = 5) -> list[str]:
    """By cosine, in the decoder's word embedding."""
    if (index := model.vocabulary.word_ids.get(word.lower())) is None:
        raise ValueError(f"the model has no word {word!r}")
    tensors = safetensors.numpy.load(model.weights)
    vectors = tensors[min(name for name in tensors if name.endswith(".embedding.weight"))].astype(np.float32)
    vectors -= vectors.mean(axis=0)
    order = np.argsort(-(vectors @ vectors[index]) / np.linalg.norm(vectors, axis=1)).tolist()
    return [model.vocabulary.words[other] for other in order if other != index and other >= len(SPECIAL_WORDS)][:count]
