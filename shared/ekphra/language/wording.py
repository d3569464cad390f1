"""The caller's wishes about wording: what a caption may not say, and how it is written out."""

import functools
from collections.abc import Iterable
from itertools import takewhile

from ekphra.language import english
from ekphra.schema.options import Decoding
from ekphra.schema.results import Attribute
from ekphra.schema.words import split_words

Phrase = tuple[str, ...]

UNSPACED_SCRIPTS = "\u0e00"  # Thai, Japanese and their like come after this, and their words can't be counted so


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


def sentence(text: str, options: Decoding, verbatim: bool = False) -> str:
    """The prefix, and then the model's own `text`, which unless `verbatim` lacks its capital and full stop."""
    if verbatim:
        return prefixed(text, options)
    return begun(text, options) + "." * (text[-1:] not in ".!?…。")


def begun(text: str, options: Decoding) -> str:
    """With a capital, unless the prefix leads into it or its first word has a spelling of its own, as iPhone does."""
    goes_on = options.opening or options.prefix.endswith((",", ";")) or not text.partition(" ")[0].islower()
    return prefixed(text if goes_on else english.capitalised(text), options)


def prefixed(text: str, options: Decoding) -> str:
    return f"{options.prefix} {english.gender_neutral(text) if options.gender_neutral else text}".lstrip()


def body(text: str) -> str:
    """What a decoder writes for a sentence: the inverse of `sentence`."""
    text = " ".join(text.split()).removesuffix(".")
    first = text.partition(" ")[0]
    return text[0].lower() + text[1:] if first == first.capitalize() and first else text


def is_vague(caption: str) -> bool:
    """It only names a kind of thing, or its subject is one whose point is in words and numbers that it can't read."""
    words = split_words(caption)
    subject = takewhile(lambda word: word not in english.AFTER_SUBJECT, words)
    short = len(words) <= 3 and max(caption, default="") < UNSPACED_SCRIPTS
    return short or not english.TO_BE_READ.isdisjoint(subject)


def reworded(attributes: Iterable[Attribute], options: Decoding) -> tuple[Attribute, ...]:
    kept: dict[str, Attribute] = {}
    for one in attributes:
        word = english.NEUTRAL.get(one.word, one.word) if options.gender_neutral else one.word
        if allowed(word, options):
            kept.setdefault(word, Attribute(word, one.score))
    return tuple(kept.values())
