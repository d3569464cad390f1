"""OpenAI's chat completions, with the ways in which vLLM, llama.cpp, Ollama and transformers depart from them."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from ekphra.images.decode import jpeg_url
from ekphra.vlm.answers import without_thinking
from ekphra.vlm.base import Answer, Question

THINKING_TOKENS = 4096
UNSUPPORTED = re.compile(r"unsupported|not support|only the default|deprecated", re.IGNORECASE)


class _Part(msgspec.Struct):
    type: str = "text"
    text: Any = ""
    refusal: str | None = None


class _Message(msgspec.Struct):
    """Thinking is in `reasoning` or `reasoning_content`, or in parts of its own type, and none of those is read."""

    content: str | list[_Part | str] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None

    @property
    def tokens(self) -> tuple[int, int]:
        usage = self.usage or _Usage()
        return usage.prompt_tokens or 0, usage.completion_tokens or 0

    def answer(self) -> Answer:
        choice = self.choices[0] if self.choices else _Choice()
        message = choice.message or _Message()
        content = message.content if isinstance(message.content, list) else [message.content or ""]
        parts = [_Part(text=one) if isinstance(one, str) else one for one in content]
        refusal = message.refusal or "".join(one.refusal or "" for one in parts)
        text = "".join(one.text for one in parts if one.type in ("text", "output_text") and isinstance(one.text, str))
        refused = bool(refusal) or choice.finish_reason == "content_filter"
        return Answer(refusal if refused else text, choice.finish_reason == "length", refused)


class _Named(msgspec.Struct):
    id: str


class Listing(msgspec.Struct):
    data: list[_Named]


@dataclass
class Dialect:
    """What an endpoint has been found to need. It starts with `max_tokens`, as Ollama ignores the newer name."""

    limit_field: str = "max_tokens"
    greedy: bool = True  # whether it takes a temperature of 0
    thinking_tokens: int = 0  # on top of a prompt's own limit, as thinking counts against it

    def request(self, model: str, question: Question) -> dict[str, Any]:
        options = question.options
        picture = {"type": "image_url", "image_url": {"url": jpeg_url(question.jpeg)}}
        messages = [{"role": "user", "content": [picture, {"type": "text", "text": question.text}]}]
        system = [{"role": "system", "content": options.system_prompt}] if options.system_prompt else []
        request: dict[str, Any] = {"model": model, "messages": [*system, *messages]}
        request[self.limit_field] = options.max_tokens or question.prompt.max_tokens + self.thinking_tokens
        if options.sample:
            request |= {"temperature": options.temperature, "seed": options.seed}
        elif self.greedy:
            request["temperature"] = 0
        if options.schema:
            schema = {"name": "answer", "schema": msgspec.json.decode(options.schema)}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        extra = msgspec.json.decode(options.extra or "{}")
        return {name: value for name, value in (request | extra).items() if value is not None}

    def learn_from_error(self, message: str) -> None:
        """OpenAI's reasoning models take neither `max_tokens` nor a temperature."""
        if UNSUPPORTED.search(message):
            if "max_tokens" in message and "max_completion_tokens" in message:
                self.limit_field = "max_completion_tokens"
            if "temperature" in message:
                self.greedy = False

    def learn_from_answer(self, answer: Answer) -> None:
        if answer.truncated and not without_thinking(answer.text):
            self.thinking_tokens = THINKING_TOKENS


def error_message(body: bytes) -> str:
    """The cause in an error's body: under `error`, `message` or `detail`, at any depth."""
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")
    while isinstance(found, dict | list) and found:
        names = ("error", "message", "detail", "msg")
        found = found[0] if isinstance(found, list) else next(filter(None, map(found.get, names)), "")
    return found if isinstance(found, str) else ""
