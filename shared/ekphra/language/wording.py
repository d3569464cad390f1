"""The caller's wishes about wording: what a caption may not say, and how it is written out."""

import functools
from collections.abc import Iterable

from ekphra.language import english
from ekphra.schema.options import Decoding
from ekphra.schema.results import Attribute
from ekphra.schema.words import split_words

Phrase = tuple[str, ...]


@functools.lru_cache(64)
def banned_phrases(options: Decoding) -> frozenset[Phrase]:
    """With their plurals and possessives, and whatever neutral wording would turn into them."""
    terms = {" ".join(split_words(term)) for term in options.ban}
    terms |= {form for term in terms for form in (english.plural(term), f"{term}'s")}
    if options.gender_neutral:
        terms |= {word for word, neutral in english.NEUTRAL.items() if terms & {neutral, *neutral.split()}}
    return frozenset(tuple(term.split()) for term in terms)


def allowed(text: str, options: Decoding) -> bool:
    banned, words = banned_phrases(options), tuple(split_words(text) if options.ban else ())
    lengths = set(map(len, banned))
    return not any(words[start : start + length] in banned for start in range(len(words)) for length in lengths)


def sentence(text: str, options: Decoding) -> str:
    """The prefix, and then the model's own `text`."""
    text = english.gender_neutral(text) if options.gender_neutral else text
    goes_on = options.opening or options.prefix.endswith((",", ";"))
    return f"{options.prefix} {text if goes_on else english.capitalised(text)}.".lstrip()


def reworded(attributes: Iterable[Attribute], options: Decoding) -> tuple[Attribute, ...]:
    kept: dict[str, Attribute] = {}
    for one in attributes:
        word = english.NEUTRAL.get(one.word, one.word) if options.gender_neutral else one.word
        if allowed(word, options):
            kept.setdefault(word, Attribute(word, one.score))
    return tuple(kept.values())
