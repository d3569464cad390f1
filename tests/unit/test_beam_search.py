import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ekphra.decoding.beam_search import BeamSearch, Sampling
from ekphra.decoding.constraints import Constraints, LogitsProcessor
from ekphra.language.tokenizer import tokenizer_of
from ekphra.models.config import DecoderConfig, EncoderConfig
from ekphra.models.vocabulary import END, FUNCTION_WORDS, NAME, SPECIAL_WORDS, UNKNOWN, Vocabulary
from ekphra.networks.decoder import Decoder
from ekphra.runtimes import padded
from ekphra.runtimes.onnx import OnnxRuntime
from ekphra.runtimes.torch import TorchRuntime
from ekphra_training.objectives.captions import pack

VOCABULARY = Vocabulary((*SPECIAL_WORDS, "a", "on", "with", "cat", "dog", "mat", "red", "sits", "big"), ("cat",), ())
WORDS = len(VOCABULARY.words)


RUNTIMES = st.sampled_from([OnnxRuntime(), TorchRuntime("cpu", 1)])


def search_of(runtime, max_words, width, seeds=None, constraints=(Constraints(),), vocabulary=VOCABULARY, wanted=None):
    processor = LogitsProcessor(vocabulary, max_words, runtime).narrowed(constraints)
    if seeds:
        return Sampling(processor, width, [0.5] * len(seeds), [[seed] for seed in seeds])
    return BeamSearch(processor, width, [wanted or width] * len(constraints))


def drive(search, *tables):
    """Run a search on a model whose next word depends only on the image and the last word."""
    tables = search.runtime.place(padded(tables, search.runtime))
    return search.run(lambda words, *_: (tables[search.rows, words], None), [None])


def random_table(seed, sharpness=3):
    logits = sharpness * np.random.default_rng(seed).normal(size=(WORDS, WORDS))
    logits[:, END] -= 4
    return torch.tensor(logits).log_softmax(1).float().numpy()


@given(RUNTIMES, st.integers(0, 10**6), st.integers(1, 5), st.booleans())
def test_captions_never_loop_or_stop_mid_phrase(runtime, seed, width, sample):
    (captions,) = drive(search_of(runtime, 8, width, sample and [seed]), random_table(seed))
    assert len(captions) >= (1 if sample else width)
    for ids, _ in captions:
        words = [VOCABULARY.words[index] for index in ids]
        pairs = [pair for pair in itertools.pairwise(words) if not FUNCTION_WORDS.issuperset(pair)]
        triples = list(zip(words, words[1:], words[2:], strict=False))
        assert 1 <= len(words) <= 8
        assert words[-1] not in FUNCTION_WORDS
        assert len(words) == 8 or words[-2:] not in (["a", "red"], ["a", "big"])
        assert UNKNOWN not in ids
        assert len(set(pairs)) == len(pairs)
        assert len(set(triples)) == len(triples)


@given(
    RUNTIMES, st.integers(0, 10**6), st.booleans(), st.lists(st.sampled_from(["a", "on", "cat", "zebra"]), max_size=4)
)
def test_a_caption_has_its_opening_and_its_name_and_no_banned_phrase(runtime, seed, sample, opening):
    vocabulary = replace(VOCABULARY, words=(*VOCABULARY.words[:-1], NAME))
    own = Constraints(opening, [["dog"], ["red", "mat"], ["no", "such"]], naming=True)
    (captions,) = drive(search_of(runtime, 8, 3, sample and [seed], [own], vocabulary), random_table(seed))
    assert captions
    for ids, _ in captions:
        own = " ".join(vocabulary.words[index] for index in ids[len(opening) :])
        assert list(ids[: len(opening)]) == tokenizer_of(vocabulary).encode_words(opening)
        assert own.count(NAME) == 1 and "dog" not in own and "red mat" not in own


@given(RUNTIMES, st.integers(0, 10**6))
def test_a_wide_beam_finds_the_likeliest_captions(runtime, seed):
    table = random_table(seed)
    every = [(word,) for word in range(5, WORDS)] + list(itertools.permutations(range(2, WORDS), 2))
    every = [caption for caption in every if VOCABULARY.words[caption[-1]] not in FUNCTION_WORDS]
    every.sort(key=lambda caption: -table[(END, *caption), (*caption, END)].sum())
    (found,) = drive(search_of(runtime, 2, 100, wanted=3), table)
    assert [words for words, _ in found[:3]] == every[:3]


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=4), st.booleans())
def test_an_images_captions_do_not_depend_on_its_batch_or_on_how_often_the_search_looks(seeds, sample):
    constraints = [
        Constraints(["a", "red"][: seed % 3], [["on", "a", "big", "mat"], ["dog"]][: seed % 4]) for seed in seeds
    ]
    batched = TorchRuntime("cpu", 4)
    batched.steps_unseen = 7
    together = drive(search_of(batched, 8, 3, sample and seeds, constraints), *map(random_table, seeds))
    for seed, own, captions in zip(seeds, constraints, together, strict=False):
        search = search_of(TorchRuntime("cpu", 1), 8, 3, sample and [seed], [own])
        assert drive(search, random_table(seed)) == [captions]


@pytest.mark.parametrize("seeds", [None, [1, 2]])
def test_a_step_reads_nothing_back_from_the_device(seeds, monkeypatch):
    runtime = TorchRuntime("meta", 2)  # its tensors have no values, so reading one raises
    runtime.steps_unseen = 99
    search = search_of(runtime, 8, 3, seeds, [Constraints(["a"], [["red", "mat"]], naming=True), Constraints()])
    monkeypatch.setattr(search, "_ranked", len)
    assert drive(search, random_table(0)) == 9


def test_sampling_follows_the_tempered_distribution():
    table = np.full((WORDS, WORDS), -50, np.float32)
    table[END, [5, 6]], table[1:, END] = np.log([0.75, 0.25]), 0
    found = drive(search_of(TorchRuntime("cpu", 4000), 5, 1, range(4000)), table)
    assert np.mean([words == (5,) for ((words, _),) in found]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("sample", [False, True])
def test_cached_steps_give_the_same_probabilities_as_teacher_forcing(sample):
    torch.manual_seed(0)
    config = DecoderConfig(width=16, depth=2, heads=2, hidden=16, max_words=8)
    decoder = Decoder(config, EncoderConfig(grid=4, width=8), VOCABULARY).eval().requires_grad_(False)
    decoder.embedding.weight.normal_(std=0.3)
    decoder.bias[END] = -3
    slots = torch.zeros(2, 3, dtype=torch.long)
    scene = torch.randn(2, 5, 8), slots, torch.rand(2, 3, 5), slots + 5, torch.rand(2, 3)
    found = search_of(TorchRuntime("cpu", 2), 8, 4, sample and [0, 1]).run(decoder.step, decoder.start(*scene))

    captions = [[[*words, END] for words, _ in some] for some in found]
    words, positions, mask, targets = pack(captions, torch.device("cpu"))
    every = decoder.logits(decoder.read(words, positions, mask, decoder.encode(*scene))[0]).log_softmax(-1)
    chosen = every[targets >= 0].gather(1, targets[targets >= 0][:, None])
    totals = [part.sum().item() for part in chosen.split([len(caption) for image in captions for caption in image])]
    assert totals == pytest.approx([score for some in found for _, score in some], abs=1e-4)


@given(RUNTIMES, st.integers(0, 10**6))
def test_among_subwords_no_noun_comes_twice_and_no_plural_follows_an_article(runtime, seed):
    words = (*SPECIAL_WORDS, " a", " on", " with", " cat", " cats", " mat", " red", " ", "a")
    vocabulary = Vocabulary(words, (), ("cat", "cats", "mat", "red"), merges=((" ", "a"),))
    for ids, _ in drive(search_of(runtime, 8, 3, [seed], vocabulary=vocabulary), random_table(seed, 1))[0]:
        text = "|".join(words[index] for index in ids)
        assert text.count(" mat") <= 1 and not re.search(r" a(\| red)?\| cats", text)
