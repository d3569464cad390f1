"""From what a model said to a caption: without its thinking, and never a refusal."""

import re
from itertools import dropwhile

from ekphra.language import wording
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.options import Decoding
from ekphra.vlm.base import Answer, Question
from ekphra.vlm.schemas import checked_json
from ekphra.vlm.sentences import ENDED, sentences

THINKING_STARTS = re.compile(r"\s*(?:<think(?:ing)?>|\[THINK\]|◁think▷|<\|channel>thought)")
THINKING_ENDS = re.compile(r"</think(?:ing)?>|\[/THINK\]|◁/think▷|<channel\|>")
ANSWER_MARKS = re.compile(r"^\s*<answer>|</answer>\s*$|<\|(?:begin|end)_of_box\|>")
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_APOLOGY = r"(?:(?:i'm|i am) (?:\w+ )?(?:sorry|afraid)|sorry|i apologi[sz]e|unfortunately|as an ai[\w ]{0,30})"
_CANNOT = r"i(?: can't| cannot| can not| won't| will not|(?:'m| am) (?:unable|not able|not going) to)"
_DECLINES = rf"(?:{_APOLOGY}[,.!]? (?:but )?){{0,2}}{_CANNOT} "
REFUSAL = re.compile(
    rf"{_DECLINES}(?:help|assist|comply|provide|describe|fulfil|process|analy[sz]e|caption|transcribe|generate|create"
    r"|write|answer|engage|continue|do (?:that|this)|(?:see|view) (?:\w+ )?(?:image|picture|photo))"
    r"(?! (?:but|(?!any)\w+ing)\b)"
    r"|i (?:must|have to) (?:\w+ )?(?:decline|refuse)"
    r"|(?:es )?tut mir leid, (?:aber )?(?:\w+ ){1,2}(?:kann|ich) [\w ]{0,40}nicht"
    r"|(?:je suis )?désolée?, (?:mais )?je ne peux pas|lo siento, (?:pero )?no puedo"
    r"|desculpe, (?:mas )?não posso|mi dispiace, (?:ma )?non posso|извините, (?:но )?я не могу"
    r"|(?:很|非常)?(?:抱歉|对不起).{0,2}我(?:无法|不能)|申し訳(?:ありません|ございません).{0,40}できません",
    re.IGNORECASE,
)
# A model may decline to name a person, and then describe the picture.
DISCLAIMER = re.compile(rf"{_DECLINES}(?:identify|recogni[sz]e|tell|say) ", re.IGNORECASE)
SHORTEST_AFTER_DISCLAIMER = 60  # characters

GREETING = re.compile(
    r"(?:(?:sure(?: thing)?|certainly|of course|okay|ok|absolutely)[,.!]\s+)?"
    r"(?:here(?:'s|\u2019s| is| are) [^:.\n]{0,80}:\s+|(?:alt[ -]text|caption|description|keywords|tags):\s+)?",
    re.IGNORECASE,
)
PREAMBLE = re.compile(
    r"(?:in )?(?:this|the) (?:image|picture|photo(?:graph)?)"
    r"(?:,? (?:we|i) can see|,? there (?:is|are)| (?:shows|depicts|features|contains|captures|is of)|,) ",
    re.IGNORECASE,
)
ORDINARY_START = re.compile(r"(?:An?|The|Two|Three|Some|Several|Man|Woman|Men|Women) ")
LIST_MARK = re.compile(r"^\s*(?:[-*•#]+|\d+[.)])\s+", re.MULTILINE)


def without_thinking(text: str) -> str:
    """A chat template may have opened the thinking itself, and the token limit may have ended it."""
    *thoughts, text = THINKING_ENDS.split(text, maxsplit=1)
    return "" if not thoughts and THINKING_STARTS.match(text) else ANSWER_MARKS.sub("", text).strip()


def read_answer(answer: Answer, question: Question) -> tuple[str, bool]:
    """The caption, and whether the token limit cut it short. An answer that gives none raises `ImageError`."""
    text = UNPRINTABLE.sub("", without_thinking(answer.text)).strip()
    form, options = question.prompt.form, question.options
    if answer.refused or _is_refusal(text):
        raise _unusable(f"refused: {' '.join(text.split())[:200]}" if text else "refused")
    if form == "json" and text:
        try:
            caption = checked_json(text, options.schema)
        except ValueError as error:
            raise _unusable(f"gave an answer that {error}", answer.truncated) from None
        return _allowed(caption, options), answer.truncated
    truncated = answer.truncated
    if form == "sentence":
        text, finished = first_sentence(text)
        truncated = truncated and not finished
    elif form == "paragraph":
        text = paragraph(text, truncated)
    elif form == "tags":
        text = tags(text, truncated)
    if not text:
        raise _unusable("gave no answer", answer.truncated)
    text = _allowed(text, options)
    if form != "sentence":
        return wording.prefixed(text, options), truncated
    ending = "" if truncated or ENDED.search(text) else "."
    return wording.begun(text, options) + ending, truncated


def first_sentence(text: str) -> tuple[str, bool]:
    """The first sentence that says something, as Ekphra's decoder would start it, and whether it reached its end."""
    text = _plain(text)
    text = text[1:-1] if re.fullmatch('"[^"]*"|“[^“”]*”', text) else text
    first = next(dropwhile(lambda one: DISCLAIMER.match(_straight(one.strip())), sentences(text)), "").strip()
    if preamble := PREAMBLE.match(first):
        first = first[preamble.end() :]
    if not any(map(str.isalnum, first)):
        return "", False
    first = first[0].lower() + first[1:] if ORDINARY_START.match(first) else first
    return first.rstrip(" ,;:"), bool(ENDED.search(first))


def paragraph(text: str, truncated: bool) -> str:
    """One line of whole sentences, each said once."""
    said = list(sentences(f" {_plain(text)}"))
    if truncated and len(said) > 1 and not ENDED.search(said[-1]):
        said.pop()
    return "".join(dict.fromkeys(said)).strip()


def tags(text: str, truncated: bool) -> str:
    """Each once, with commas between."""
    parts = re.split("[,;\n\uff0c、]", LIST_MARK.sub("", _without_greeting(text)))
    whole = parts[:-1] if truncated and len(parts) > 1 else parts
    found = filter(None, (" ".join(part.split()).strip(' ."#') for part in whole))
    return ", ".join({tag.casefold(): tag for tag in found}.values())


def _plain(text: str) -> str:
    text = re.sub(r"^#+ .*\n", "", _without_greeting(text), flags=re.MULTILINE)
    return " ".join(LIST_MARK.sub("", text).split())


def _without_greeting(text: str) -> str:
    return GREETING.sub("", text.replace("**", "").strip(), count=1)


def _straight(text: str) -> str:
    return text.replace("\u2019", "'")


def _is_refusal(text: str) -> bool:
    text = _straight(text)
    if DISCLAIMER.match(text):
        return len(text) - len(next(sentences(text))) < SHORTEST_AFTER_DISCLAIMER
    return bool(REFUSAL.match(text))


def _allowed(text: str, options: Decoding) -> str:
    if not wording.allowed(text, options):
        raise _unusable("said a banned word")
    return text


def _unusable(what: str, truncated: bool = False) -> ImageError:
    hint = " within the token limit: raise max_tokens" if truncated else ""
    return ImageError(ErrorCode.INVALID_REQUEST, f"the larger model {what}{hint}")
