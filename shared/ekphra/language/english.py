"""The little grammar that captions need."""

import re
from collections.abc import Container

from ekphra.schema.words import WORD

IRREGULAR = {"person": "people", "child": "children", "mouse": "mice", "goose": "geese", "foot": "feet"}
VOWEL_SOUND = re.compile("[aeio]|u(?!ni|s[be]|r[ia]|ku|te)|hour|x-", re.IGNORECASE)
LINK = re.compile(
    r"( (is|are))?( (standing|sitting|laying|lying|parked|flying|walking|driving|filled|covered))?"
    r" ((in|on|at) (front|top|the \w+) of|next to|in|on|at|with|and|near|holding|wearing) "
)
AFTER_SUBJECT = frozenset(
    "of with in on at for from to by near beside shows showing holds holding reads reading".split()  # noqa: SIM905
)
TO_BE_READ = frozenset(
    """chart charts graph graphs diagram flowchart infographic map screenshot webpage website spreadsheet receipt
    invoice document page text menu""".split()  # noqa: SIM905
)

_NEUTRAL = {
    "person": "man woman guy lady gentleman male female dude gal",
    "people": "men women guys ladies gentlemen males females",
    "child": "boy girl son daughter",
    "children": "boys girls sons daughters",
    "person's": "man's woman's mans womans lady's",
    "people's": "men's women's mens womens",
    "child's": "boy's girl's",
    "parent": "mother father mom dad mama",
    "grandparent": "grandmother grandfather grandma",
    "sibling": "brother sister",
    "siblings": "brothers sisters",
    "partner": "husband wife girlfriend boyfriend",
    "newlywed": "bride groom",
    "businessperson": "businessman businesswoman",
    "businesspeople": "businessmen",
    "police officer": "policeman policewoman",
    "police officers": "policemen",
    "firefighter": "fireman",
    "firefighters": "firemen",
    "fisher": "fisherman",
    "worker": "workman",
    "workers": "workmen",
    "server": "waiter waitress",
    "rancher": "cowboy cowgirl",
    "ranchers": "cowboys",
    "ballet dancer": "ballerina",
    "they": "he she",
    "they're": "he's she's",
    "them": "him",
    "their": "his her",
    "themselves": "himself herself",
}
NEUTRAL = {word: neutral for neutral, words in _NEUTRAL.items() for word in words.split()}
# Before single words are replaced, and after.
_BEFORE = {
    r"\b(?:fe)?male (?!and |is |in |on |with |at )(\w+)\b(?<!ing)": r"\1",
    r"\bher(?=$| (?:and|in|on|at|with|a|the)\b)": "them",
    r"\bbride and (?:a )?groom\b": "married couple",
    r"\bcowboy (?=hat|boot)": "western ",
}
_AFTER = {
    r"\ba (?=athlete|adult|elephant|officer)": "an ",  # after "male" has gone
    r"\ban? ((?:[\w-]+ ){0,2}?)person and (?:an? )?(?:\1)?person\b": r"two \1people",
    r"\ban? ((?:[\w-]+ ){0,2}?)child and (?:an? )?(?:\1)?child\b": r"two \1children",
    r"\bperson and (?:a )?person\b": "people",
    r"\bchild and (?:a )?child\b": "children",
    r"\b(people|children) and \1\b": r"\1",
    r"\bthey is\b": "they are",
    r"\bthey has\b": "they have",
}


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def with_article(noun: str) -> str:
    return f"{'an' if VOWEL_SOUND.match(noun) else 'a'} {noun}"


def agreeing(text: str) -> str:
    """With "a" and "an" as the words after them want."""
    return re.sub(r"(?<!\S)an? (\S+)", lambda match: with_article(match[1]), text)


def without_ending(text: str, nouns: Container[str]) -> str:
    """Drop the last phrases while they end in one of these nouns: "a man standing in a field" leaves "a man"."""
    while text.rpartition(" ")[2] in nouns and (links := list(LINK.finditer(text))):
        text = text[: links[-1].start()]
    return text


def plural(noun: str) -> str:
    if (last := noun.rpartition(" ")[2]) in IRREGULAR:
        return noun.removesuffix(last) + IRREGULAR[last]
    for ending, replacement in (("man", "men"), ("(?<=[^aeiou])y", "ies"), ("(?<=[ai]l|ea)f|(?<=i)fe", "ves")):
        if (changed := re.sub(f"(?:{ending})$", replacement, noun)) != noun:
            return changed
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh", "ato")) else "s")


def gender_neutral(text: str) -> str:
    """Rewording keeps the facts. Keeping the decoder from saying "man" would make it say something else."""
    for pattern, replacement in _BEFORE.items():
        text = _replaced(pattern, replacement, text)
    text = WORD.sub(lambda match: _cased(NEUTRAL.get(match[0].lower(), match[0]), match[0]), text)
    for pattern, replacement in _AFTER.items():
        text = _replaced(pattern, replacement, text)
    return text


def _replaced(pattern: str, replacement: str, text: str) -> str:
    return re.sub(pattern, lambda match: _cased(match.expand(replacement), match[0]), text, flags=re.IGNORECASE)


def _cased(new: str, old: str) -> str:
    return capitalised(new) if old[:1].isupper() else new
