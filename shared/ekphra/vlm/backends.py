"""Vision-language models: from the hub, or behind an OpenAI-compatible endpoint."""

import io
import os
import re
from pathlib import Path
from typing import Any, Protocol

import msgspec
from PIL import Image

from ekphra.images.decode import jpeg_url
from ekphra.models.model import is_hub_id
from ekphra.runtimes import best_device
from ekphra.schema.errors import ErrorCode, ImageError, ModelError

PROMPT = "What is happening in this image? Answer in one full sentence."
MOST_TOKENS = 64
KEY_VARIABLE = "EKPHRA_VLM_KEY"
TIMEOUT = 45  # seconds; under the client's own
MAX_REPLY_BYTES = 2**20


class Vlm(Protocol):
    id: str  # as results give it
    threads: int  # how many pictures it can work on at once

    def __call__(self, jpeg: bytes) -> str:
        """What it says, or an `ImageError`. An answer that was cut off ends at its last full stop, if it has one."""
        ...


def open_vlm(name: str, device: str = "auto") -> Vlm:
    """A folder, a hub id with an optional @REVISION, or URL#MODEL."""
    return Endpoint(name) if re.match("https?://", name, re.IGNORECASE) else HubVlm(name, device)


def _finished(text: str, cut_off: bool) -> str:
    return text[: text.rfind(".") + 1] if cut_off else text


class HubVlm:
    threads = 1

    def __init__(self, name: str, device: str) -> None:
        repository, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
        if not (Path(name).is_dir() or is_hub_id(repository)):
            raise ModelError(f"{name} is not a folder, a hub id or an http(s) endpoint")

        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        device = (best_device() if device == "auto" else device).removesuffix("-fp32")
        source: dict[str, Any] = {"revision": revision or None, "trust_remote_code": False}
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(repository, **source)
            self._model = transformers.AutoModelForImageTextToText.from_pretrained(
                repository, dtype=torch.float32 if device == "cpu" else "auto", use_safetensors=True, **source
            ).to(device)
        except (OSError, ValueError) as error:
            raise ModelError(
                f"{name} isn't a vision-language model that loads: {str(error).splitlines()[0]}"
            ) from error
        self.id = Path(name).resolve().name if Path(name).is_dir() else name
        self._prompt = None  # a plain captioner, such as BLIP, takes none
        if getattr(self._processor, "chat_template", None):
            message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
            self._prompt = self._processor.apply_chat_template([message], add_generation_prompt=True)
        images: Any = getattr(self._processor, "image_processor", None)
        if getattr(images, "do_image_splitting", False):
            images.do_image_splitting, images.size = False, images.max_image_size  # or it blows one tile up into 17

    def __call__(self, jpeg: bytes) -> str:
        inputs = self._processor(images=[Image.open(io.BytesIO(jpeg))], text=self._prompt, return_tensors="pt")
        inputs = inputs.to(self._model.device, self._model.dtype)
        (tokens,) = self._model.generate(**inputs, max_new_tokens=MOST_TOKENS, do_sample=False)
        new = tokens[inputs["input_ids"].shape[1] :] if self._prompt else tokens
        return _finished(self._processor.decode(new, skip_special_tokens=True), len(new) >= MOST_TOKENS)


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class _Named(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[_Named]


class Endpoint:
    """Errors never quote the URL or a reply, which may hold a key."""

    threads = 8

    def __init__(self, address: str) -> None:
        import urllib3

        url, _, self.id = address.partition("#")
        base, _, query = url.partition("?")
        self._base, self._query = base.rstrip("/").removesuffix("/chat/completions"), query and f"?{query}"
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"{KEY_VARIABLE} must be printable ASCII")
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        self._http = urllib3.PoolManager(headers=headers, maxsize=self.threads, retries=False, timeout=TIMEOUT)
        self.id = self.id or self._only_model()

    def __call__(self, jpeg: bytes) -> str:
        content = [{"type": "image_url", "image_url": {"url": jpeg_url(jpeg)}}, {"type": "text", "text": PROMPT}]
        request = {"model": self.id, "messages": [{"role": "user", "content": content}]}
        reply = self._call("chat/completions", _Completion, request | {"max_tokens": MOST_TOKENS, "temperature": 0})
        return "".join(_finished(one.message.content or "", one.finish_reason == "length") for one in reply.choices[:1])

    def _only_model(self) -> str:
        try:
            names = [model.id for model in self._call("models", _Listing).data]
        except ImageError as error:
            raise ModelError(f"{error}; its URL should end in /v1, and may add #MODEL") from error
        if len(names) != 1:
            raise ModelError(f"the endpoint has {len(names)} models: choose one, as URL#MODEL")
        return names[0]

    def _call(self, path: str, kind: type[Any], request: object = None) -> Any:
        from urllib3.exceptions import HTTPError

        method, body = ("POST", msgspec.json.encode(request)) if request else ("GET", None)
        url = f"{self._base}/{path}{self._query}"
        try:
            with self._http.request(method, url, body=body, redirect=False, preload_content=False) as response:
                if response.status != 200:  # the others are the endpoint's or the operator's fault, and may pass
                    code = ErrorCode.INVALID_REQUEST if response.status in (400, 413, 422) else ErrorCode.UNAVAILABLE
                    raise ImageError(code, f"the endpoint answered {response.status}")
                return msgspec.json.decode(response.read(MAX_REPLY_BYTES), type=kind)
        except HTTPError as error:
            raise ImageError(ErrorCode.UNAVAILABLE, f"the endpoint is unreachable: {type(error).__name__}") from None
        except msgspec.DecodeError as error:
            raise ImageError(ErrorCode.UNAVAILABLE, "the endpoint's reply isn't in OpenAI's form") from error
