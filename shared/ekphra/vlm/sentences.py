"""Where a model's sentences end. In doubt, a sentence goes on: a caption that is long beats one that is cut."""

import re
from collections.abc import Iterator

OPENING, CLOSING = "“«「『(\uff08", "”»」』)\uff09"
WIDE_STOPS = "。\uff01\uff1f"  # which no space follows
STOPS = f".!?…।۔؟{WIDE_STOPS}"  # noqa: RUF001
ENDED = re.compile(f"[{STOPS}][\"'\u2019{CLOSING}]*$")
ABBREVIATIONS = "Mr Mrs Ms Dr Prof St Ste Mt Ft Pt Ave Blvd Rd No Nr Fig Gen Gov Sen Rep Rev Capt Col Lt Sgt Jr Sr Bros"
ABBREVIATIONS += " Co Corp Inc Ltd Dept Jan Feb Aug Sept Oct Nov Dec vs approx ca"
ABBREVIATED = re.compile(rf"\b(?:[^\W\d]|{ABBREVIATIONS.replace(' ', '|')})\.$")


def sentences(text: str) -> Iterator[str]:
    """Joined, they are the text again. The last may be unfinished."""
    start, depth, quoted, single = 0, 0, False, False
    for end, character in enumerate(text, 1):
        if character == '"' and (quoted or not text[end - 2 : end - 1].isdigit()):  # 12" is a length
            quoted = not quoted
        elif character in "'\u2018\u2019":  # within a word it is an apostrophe
            opens, closes = text[end - 2 : end - 1] in ("", " "), not text[end : end + 1].isalnum()
            single = opens or (single and not closes)
        depth = max(0, depth + (character in OPENING) - (character in CLOSING))
        if not (depth or quoted or single) and _ends(text[max(start, end - 8) : end], text[end : end + 2]):
            yield text[start:end]
            start = end
    if start < len(text):
        yield text[start:]


def _ends(before: str, after: str) -> bool:
    if not ENDED.search(before) or ABBREVIATED.search(before):
        return False
    if before[-1] in WIDE_STOPS:
        return not after.startswith(tuple(STOPS))
    following = after[1:]
    return after.startswith(" ") and not following.islower() and (before[-1] in STOPS or following.isupper())
