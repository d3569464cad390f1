"""What counts as a word, in options and in scores."""

import re
import unicodedata

# Vowel signs and accents, which `\w` leaves out.
_MARKS = "".join(one for one in map(chr, range(0x300, 0x1E00)) if unicodedata.category(one).startswith("M"))
_LETTERS = rf"[^\W_](?:[^\W_]|[{_MARKS}])*"
WORD = re.compile(rf"{_LETTERS}(?:[-']{_LETTERS})*")


def split_words(text: str) -> list[str]:
    return WORD.findall(text.lower())
