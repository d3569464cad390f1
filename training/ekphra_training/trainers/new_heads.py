"""A new model's vocabulary and first weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ekphra.language.tagging import name_prompt
from ekphra.models.config import LstmConfig, ModelConfig
from ekphra.models.vocabulary import NAME, Vocabulary
from ekphra.networks.decoder import Decoder
from ekphra.networks.heads import Heads
from ekphra.networks.layers import FeatureProjection, PooledProjection
from ekphra.networks.lstm import LstmDecoder
from ekphra.runtimes import Runtime
from ekphra.schema.features import Features
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.data.example import Example
from ekphra_training.data.sources import PLAIN
from ekphra_training.data.text_cache import text_vectors
from ekphra_training.recipes import Recipe
from ekphra_training.trainers.job import Job
from ekphra_training.vocab.names import Mentions, listed_names
from ekphra_training.vocab.subwords import with_subwords
from ekphra_training.vocab.words import build_vocabulary, common_phrases, read_word_vectors

EMBEDDING_SPREAD = 0.04


def new_heads(config: ModelConfig, corpus: Corpus, vocabulary: Vocabulary, job: Job, runtime: Runtime) -> Heads:
    vectors = read_word_vectors(job.word_vectors, vocabulary) if job.word_vectors else {}
    if vectors and isinstance(config.decoder, LstmConfig):
        config = replace(config, decoder=replace(config.decoder, embedding=len(next(iter(vectors.values())))))
    torch.manual_seed(0)
    heads = Heads(config, vocabulary)
    for member in heads.decoder.members if vectors and isinstance(heads.decoder, LstmDecoder) else ():
        known = torch.tensor(list(vectors.values()))
        member.embedding.weight.data[list(vectors)] = known * member.embedding.weight.data.std() / known.std()
    fine = corpus.spread()
    for name, network in heads.named_children():
        tokens = stack_tokens(fine if name == "detector" else map(Features.coarse, fine), torch.device("cpu"))
        for module in network.modules():
            if isinstance(module, FeatureProjection | PooledProjection):
                module.calibrate(tokens)
    if config.names:
        _consult_text_tower(heads, runtime)
    return heads


def word_vectors(heads: Heads, runtime: Runtime) -> Tensor:
    """The text tower's, for the attribute words."""
    return text_vectors([f"a photo of {word}" for word in heads.vocabulary.attributes], heads.config.encoder, runtime)


def new_vocabulary(
    config: ModelConfig, recipe: Recipe, examples: Sequence[Example], written: Callable[[str], str]
) -> Vocabulary:
    counted = [example for example in examples for _ in range(3 if example.source == PLAIN else 1)]
    vocabulary = build_vocabulary(counted, recipe.least_word_count, recipe.attribute_words)
    if recipe.subwords:
        texts = [written(text) for example in counted for text in example.captions]
        vocabulary = with_subwords(vocabulary, texts, recipe.least_word_count)
        vocabulary = replace(vocabulary, attributes=tuple(filter(vocabulary.word_ids.get, vocabulary.attributes)))
    if config.reranker:
        vocabulary = replace(vocabulary, phrases=common_phrases(examples, recipe.phrases))
    if not config.names:
        return vocabulary
    familiar = Mentions(listed := listed_names(), examples[:: 1 + len(examples) // 50_000]).familiar
    names = tuple(dict.fromkeys(familiar + listed))
    return replace(vocabulary, words=(*vocabulary.words, NAME), names=names, familiar=len(familiar))


def _consult_text_tower(heads: Heads, runtime: Runtime) -> None:
    """For the names; and words start along the principal axes of their vectors, near their synonyms."""
    decoder, vocabulary = heads.decoder, heads.vocabulary
    assert isinstance(decoder, Decoder) and decoder.name
    heads.texts[:] = text_vectors(list(map(name_prompt, vocabulary.names)), heads.config.encoder, runtime)
    decoder.name.calibrate(heads.texts[:, None])

    words, embedding = word_vectors(heads, runtime), decoder.embedding.weight.data
    places, sizes, _ = torch.linalg.svd(words - words.mean(0), full_matrices=False)
    start, rows = (
        (places * sizes.sqrt())[:, : embedding.shape[1]],
        [vocabulary.word_ids[one] for one in vocabulary.attributes],
    )
    embedding[rows, : start.shape[1]] = start * EMBEDDING_SPREAD / start.std()
