import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ekphra.config import DecoderConfig, EncoderConfig
from ekphra.networks.decoder import Decoder
from ekphra.runtimes.torch import TorchRuntime
from ekphra.search import BeamSearch, Rules, Sampling, run_searches
from ekphra.vocabulary import END, FUNCTION_WORDS, NAME, SPECIAL_WORDS, UNKNOWN, Vocabulary
from ekphra_training.objectives.captions import pack

VOCABULARY = Vocabulary((*SPECIAL_WORDS, "a", "on", "with", "cat", "dog", "mat", "red", "sits", "big"), ("cat",), ())
WORDS = len(VOCABULARY.words)


def drive(search, table):
    """Run a search on a model whose next word depends only on the last."""
    while search.live:
        search.advance(np.stack([table[words[-1] if words else END] for words, _ in search.live]))
    return search.ranked()


def random_table(seed, sharpness=3):
    logits = sharpness * np.random.default_rng(seed).normal(size=(WORDS, WORDS))
    logits[:, END] -= 4
    return torch.tensor(logits).log_softmax(1).float().numpy()


@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans())
def test_captions_never_loop_or_stop_mid_phrase(seed, width, sample):
    rules = Rules(VOCABULARY, 8)
    search = Sampling(rules, width, 1.0, np.random.default_rng(seed)) if sample else BeamSearch(rules, width, width)
    captions = drive(search, random_table(seed))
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


@given(st.integers(0, 10**6), st.booleans(), st.lists(st.sampled_from(["a", "on", "cat", "zebra"]), max_size=4))
def test_a_caption_has_its_opening_and_its_name_and_no_banned_phrase(seed, sample, opening):
    vocabulary = replace(VOCABULARY, words=(*VOCABULARY.words[:-1], NAME))
    rules = Rules(vocabulary, 8).narrowed(opening, [["dog"], ["red", "mat"], ["no", "such"]], naming=True)
    search = Sampling(rules, 3, 1.0, np.random.default_rng(seed)) if sample else BeamSearch(rules, 3, 3)
    captions = drive(search, random_table(seed))
    assert captions
    for ids, _ in captions:
        own = " ".join(vocabulary.words[index] for index in ids[len(opening) :])
        assert list(ids[: len(opening)]) == vocabulary.ids(opening)
        assert own.count(NAME) == 1 and "dog" not in own and "red mat" not in own


@given(st.integers(0, 10**6))
def test_a_wide_beam_finds_the_likeliest_captions(seed):
    table, rules = random_table(seed), Rules(VOCABULARY, 2)

    def score(caption):
        total = 0
        for length, word in enumerate([*caption, END]):
            row = table[caption[length - 1] if length else END].copy()
            rules.apply(caption[:length], row)
            total += row[word]
        return total

    every = [caption for length in (1, 2) for caption in itertools.product(range(2, WORDS), repeat=length)]
    found = [words for words, _ in drive(BeamSearch(rules, 100, 3), table)[:3]]
    assert found == sorted(every, key=score, reverse=True)[:3]


def test_sampling_follows_the_tempered_distribution():
    row = np.full(WORDS, -np.inf, np.float32)
    row[[5, 6]] = np.log([0.75, 0.25])
    search = Sampling(Rules(VOCABULARY, 5), 4000, 0.5, np.random.default_rng(0))
    search.advance(np.tile(row, (4000, 1)))
    assert np.mean([words == (5,) for words, _ in search.live]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("sample", [False, True])
def test_cached_steps_give_the_same_probabilities_as_teacher_forcing(sample):
    torch.manual_seed(0)
    config = DecoderConfig(width=16, depth=2, heads=2, hidden=16, max_words=8)
    decoder = Decoder(config, EncoderConfig(grid=4, width=8), VOCABULARY).eval().requires_grad_(False)
    decoder.embedding.weight.normal_(std=0.3)
    decoder.bias[END] = -3
    slots = torch.zeros(2, 3, dtype=torch.long)
    scene = torch.randn(2, 5, 8), slots, torch.rand(2, 3, 5), slots + 5, torch.rand(2, 3)
    rules, runtime = Rules(VOCABULARY, 8), TorchRuntime("cpu", 2)
    searches = [Sampling(rules, 4, 1, np.random.default_rng(n)) if sample else BeamSearch(rules, 4, 4) for n in (0, 1)]
    run_searches(searches, runtime.wrap(decoder.step), decoder.start(*scene), runtime)

    captions = [[[*words, END] for words, _ in search.finished] for search in searches]
    words, positions, visible, targets = pack(captions, torch.device("cpu"))
    every = decoder.logits(decoder.read(words, positions, visible, decoder.remember(*scene))[0]).log_softmax(-1)
    chosen = every[targets >= 0].gather(1, targets[targets >= 0][:, None])
    totals = [part.sum().item() for part in chosen.split([len(caption) for image in captions for caption in image])]
    assert totals == pytest.approx([score for search in searches for _, score in search.finished], abs=1e-4)
