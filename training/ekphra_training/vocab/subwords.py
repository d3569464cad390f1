"""A vocabulary of subwords: a few that can spell anything, and a token for each word that is common enough."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tokenizers import models, trainers

from ekphra.language.tokenizer import BYTES, splitting
from ekphra.models.vocabulary import SPECIAL_WORDS, Vocabulary
from ekphra.schema.words import WORD

SUBWORDS = 1500


def common_spelling(texts: Iterable[str]) -> Callable[[str], str]:
    """Rewrites a caption with each word as these texts most often spell it mid-sentence, and only its commas."""
    uses = defaultdict[str, Counter[str]](Counter)
    for text in texts:
        for word in WORD.findall(text)[1:]:
            uses[word.lower()][word] += 1
    spellings = {word: counts.most_common(1)[0][0] for word, counts in uses.items()}
    pattern = re.compile(rf"{WORD.pattern}|,(?=.*\w)")
    return lambda text: " ".join(spellings.get(one, one) for one in pattern.findall(text.lower())).replace(" ,", ",")


def count_pieces(texts: Iterable[str]) -> Counter[str]:
    """Words with their spaces, and runs of punctuation."""
    split, counts = splitting(models.BPE()).pre_tokenizer.pre_tokenize_str, Counter[str]()
    for word, count in Counter(word for text in texts for word in text.split()).items():
        for piece, _ in split(f" {word}"):
            counts[piece] += count
    return counts


def with_subwords(vocabulary: Vocabulary, texts: Sequence[str], least_count: int) -> Vocabulary:
    """The whole words come first, commonest first."""
    counts, tokenizer = count_pieces(texts), splitting(models.BPE())
    trainer = trainers.BpeTrainer(vocab_size=SUBWORDS, limit_alphabet=100, show_progress=False)
    tokenizer.train_from_iterator(sorted(counts), trainer)  # each once, as the subwords are for the rare ones
    trained = json.loads(tokenizer.to_str())["model"]
    whole = sorted((piece for piece in counts if counts[piece] >= least_count), key=lambda one: (-counts[one], one))
    words = tuple(dict.fromkeys([*SPECIAL_WORDS, *whole, *trained["vocab"], *BYTES]))
    return replace(vocabulary, words=words, merges=tuple(map(tuple, trained["merges"])))
