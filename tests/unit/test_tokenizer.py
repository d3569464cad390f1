from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ekphra import Decoding
from ekphra.language.tokenizer import tokenizer_of
from ekphra.language.wording import body, is_vague, sentence
from ekphra.models.vocabulary import NAME, UNKNOWN, Vocabulary
from ekphra.schema.words import split_words
from ekphra_training.vocab.subwords import common_spelling, count_pieces, with_subwords

TEXTS = ["a cat sits on a mat", "a Cat and a dog, on a catamaran", "a dog sits near a cat"]
VOCABULARY = with_subwords(Vocabulary((), (), ()), TEXTS, least_count=1)
TOKENIZER = tokenizer_of(replace(VOCABULARY, words=(*VOCABULARY.words, NAME)))


@given(st.text(max_size=40).filter(lambda text: NAME not in text))
def test_any_text_comes_back_as_it_was_written(text):
    assert TOKENIZER.decode(tokens := TOKENIZER.encode(text)) == text
    assert UNKNOWN not in tokens


def test_a_known_word_is_one_token_and_a_ban_covers_its_spellings():
    assert len(TOKENIZER.encode("a dog sits")) == 3
    assert {"cat", "Cat"} == set(map(TOKENIZER.decode, TOKENIZER.spellings(["cat"])))
    assert TOKENIZER.decode(TOKENIZER.encode_words(["a", NAME, "sits"])) == f"a {NAME} sits"


def test_pieces_keep_vowel_signs_and_divide_japanese():
    assert list(count_pieces(["एक कुत्ता।"])) == [" एक", " कुत्ता", "।"]
    assert list(count_pieces(["猫がソファで寝ている。"])) == [" 猫", "が", "ソファ", "で", "寝", "ている", "。"]
    assert split_words("एक कुत्ता।") == ["एक", "कुत्ता"]


def test_untidy_captions_take_the_common_spelling():
    written = common_spelling(["A tree at Christmas.", "The Christmas tree", "a christmas card"])
    assert written("A BIG , green christmas tree ,.") == "a big, green Christmas tree"


@pytest.mark.parametrize("text", ["A cat on a mat.", "iPhone on a desk.", "NorthPeak™ boots, only $19.99!"])
def test_a_sentence_is_the_inverse_of_its_body(text):
    assert sentence(body(text), Decoding()) == text


@pytest.mark.parametrize(
    ("caption", "vague"),
    [("A chart.", True), ("A bar chart with blue bars.", True), ("A man holding a map in a street.", False)],
)
def test_a_kind_alone_or_something_to_be_read_is_vague(caption, vague):
    assert is_vague(caption) == vague
