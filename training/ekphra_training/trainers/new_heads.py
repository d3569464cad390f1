"""A new model's vocabulary and first weights."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ekphra.language.english import with_article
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
from ekphra_training.data.text_cache import text_vectors
from ekphra_training.recipes import Recipe
from ekphra_training.trainers.job import Job
from ekphra_training.vocab.kinds import KINDS, STYLES, SUBJECTS
from ekphra_training.vocab.names import Mentions, listed_names
from ekphra_training.vocab.words import build_vocabulary, common_phrases, read_word_vectors

EMBEDDING_SPREAD = 0.04


def new_heads(
    config: ModelConfig, recipe: Recipe, corpus: Corpus, unseen: Sequence[Example], job: Job, runtime: Runtime
) -> Heads:
    vocabulary = _vocabulary(config, recipe, [*corpus.examples, *unseen])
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
    return text_vectors([f"a photo of {word}" for word in heads.vocabulary.words], heads.config.encoder, runtime)


def _vocabulary(config: ModelConfig, recipe: Recipe, examples: Sequence[Example]) -> Vocabulary:
    vocabulary = build_vocabulary(examples, recipe.least_word_count, recipe.attribute_words)
    if config.reranker:
        vocabulary = replace(vocabulary, phrases=common_phrases(examples, recipe.phrases))
    if not config.names:
        return vocabulary
    familiar = Mentions(listed := listed_names(), examples).familiar
    names = tuple(dict.fromkeys(familiar + listed))
    vocabulary = replace(vocabulary, words=(*vocabulary.words, NAME), names=names, familiar=len(familiar))
    return replace(vocabulary, kinds=tuple(KINDS), styles=tuple(STYLES))


def _consult_text_tower(heads: Heads, runtime: Runtime) -> None:
    """For the names and kinds; and words start along the principal axes of their vectors, near their synonyms."""
    decoder, encoder = heads.decoder, heads.config.encoder
    assert isinstance(decoder, Decoder) and decoder.name
    names = text_vectors(list(map(name_prompt, heads.vocabulary.names)), encoder, runtime)
    styled = [[style.format(with_article(one)) for one in SUBJECTS] for style in STYLES.values()]
    kinds, styles, photo = (
        torch.stack([text_vectors(prompts, encoder, runtime).mean(0) for prompts in groups])
        for groups in (KINDS.values(), styled, [list(map(name_prompt, SUBJECTS))])
    )
    heads.texts[:] = torch.cat([torch.nn.functional.normalize(torch.cat([names, kinds])), styles - photo])
    decoder.name.calibrate(names[:, None])

    words, embedding = word_vectors(heads, runtime), decoder.embedding.weight.data
    places, sizes, _ = torch.linalg.svd(words - words.mean(0), full_matrices=False)
    start = (places * sizes.sqrt())[:, : embedding.shape[1]]
    embedding[:, : start.shape[1]] = start * EMBEDDING_SPREAD / start.std()
