"""The ready prompts, and how an image's own values get into a prompt."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from ekphra.language.english import plural
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.options import MAX_PROMPT_LENGTH, Decoding
from ekphra.schema.results import Result

EVIDENCE = frozenset({"caption", "objects", "attributes"})
PLACEHOLDER = re.compile(r"\{(?P<escaped>\{\w[\w .-]*\??\})\}|\{(?P<name>\w[\w .-]*)(?P<optional>\?)?\}")
# What chat templates use to end a turn or to place an image. A server would read it as that, even within a title.
CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c]|[^\s<>]{1,40}\|>|/?(?:s|bos|eos|image|img|video|audio|think|[\w-]{0,40}_[\w-]{0,40})>)"
    r"|\[(?=/?(?:INST|IMG|IMG_END|SYSTEM_PROMPT)\])"
)
SCHEMA_REQUEST = "Answer with JSON alone, which follows this JSON Schema:"


@dataclass(frozen=True)
class Prompt:
    template: str
    form: Literal["sentence", "paragraph", "tags", "whole", "json"] = "whole"  # what is kept of the answer
    max_tokens: int = 512
    picture_size: int = 512
    min_tokens: int = 0  # which only a hub model can be held to


READY = {
    "sentence": Prompt("What is happening in this image? Answer in one full sentence.", "sentence", 64),
    "alt-text": Prompt(
        "Describe this image in a short sentence, as alt text for someone who can't see it.",
        "sentence",
        96,
    ),
    "detailed": Prompt(
        "Describe this image in one paragraph of three to five sentences. Say only what can be seen.",
        "paragraph",
        192,
        min_tokens=48,
    ),
    "tags": Prompt("List up to ten keywords for what this image shows, separated by commas.", "tags", 64),
    "text": Prompt("Transcribe all the text in this image. Answer with that text alone.", "whole", 1024, 1024),
}
DESCRIBE_AS_DATA = Prompt("Describe this image.")


def choose_prompt(options: Decoding, usual: str) -> Prompt:
    """The ready prompt that `options` name, or their own, within the limits that they state."""
    if options.prompt:
        prompt = READY.get(options.prompt) or Prompt(options.prompt)
    else:
        prompt = DESCRIBE_AS_DATA if options.schema else READY[usual]
    if options.schema:
        prompt = Prompt(prompt.template, "json", max(prompt.max_tokens, Prompt.max_tokens), prompt.picture_size)
    return replace(
        prompt,
        max_tokens=options.max_tokens or prompt.max_tokens,
        picture_size=options.picture_size or prompt.picture_size,
    )


def needs_evidence(prompt: Prompt, metadata: Mapping[str, str]) -> bool:
    """Whether the prompt uses what Ekphra's own model finds. Metadata of the same name comes first."""
    return any(one["name"] in EVIDENCE and one["name"] not in metadata for one in PLACEHOLDER.finditer(prompt.template))


def fill(prompt: Prompt, options: Decoding, first: Result) -> str:
    """The text to send for one image. It is made in one pass, so a value's own braces stay as they are."""
    counts = Counter(found.label for found in first.objects)
    values = {
        "id": first.id,
        "caption": first.caption,
        "objects": ", ".join(label if count == 1 else f"{count} {plural(label)}" for label, count in counts.items()),
        "attributes": ", ".join(one.word for one in first.attributes),
        **first.metadata,
    }
    length = len(prompt.template)

    def value(match: re.Match[str]) -> str:
        nonlocal length
        if match["escaped"]:
            return match["escaped"]
        if match["name"] not in values and not match["optional"]:
            message = f"the prompt uses {match[0]}, which this image's metadata lacks; {{{match['name']}?}} allows that"
            raise ImageError(ErrorCode.INVALID_REQUEST, message)
        text = values.get(match["name"], "")
        length += len(text) - len(match[0])
        if length > MAX_PROMPT_LENGTH:
            message = f"with this image's metadata, the prompt is over {MAX_PROMPT_LENGTH:,} characters"
            raise ImageError(ErrorCode.INVALID_REQUEST, message)
        return CONTROL_TOKEN.sub("\\g<0>\u200b", text)

    text = PLACEHOLDER.sub(value, prompt.template)
    return f"{text}\n\n{SCHEMA_REQUEST} {options.schema}" if options.schema else text
