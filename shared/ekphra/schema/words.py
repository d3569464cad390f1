"""What counts as a word, in options and in scores."""

import re

WORD = re.compile(r"[^\W_]+(?:[-'][^\W_]+)*")


def split_words(text: str) -> list[str]:
    return WORD.findall(text.lower())
