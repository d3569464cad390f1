"""A model from the hub or a folder, which transformers runs here, in batches."""

import io
import re
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch
import transformers
from PIL import Image
from transformers.modeling_layers import GradientCheckpointingLayer

from ekphra.runtimes import resolve
from ekphra.schema.device import Device
from ekphra.schema.errors import ErrorCode, ImageError, ModelError
from ekphra.vlm.base import Answer, OptionError, Question
from ekphra.vlm.cpu_kernels import speed_up
from ekphra.vlm.generation import NoLoops, SeededSampling, word_starts
from ekphra.vlm.prompts import READY
from ekphra.vlm.usage import Usage

CPU_BATCH, GPU_BATCH = 16, 32


def best_dtype(device: Device) -> torch.dtype:
    """Half precision where the hardware has it. Emulated, it is slower than fp32."""
    if device.full_precision:
        return torch.float32
    if device.kind == "cpu":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    has_bf16 = device.kind == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float16


def _halting_lock(model: torch.nn.Module) -> threading.Lock:
    """A lock to run the model under. When Python exits, the thread that holds it halts at the next layer.

    A daemon thread that is inside torch then would abort the process, and a whole batch is too long to wait for.
    """
    turn, exiting = threading.Lock(), threading.Event()

    def halt(*_: object) -> None:
        if exiting.is_set():
            turn.release()
            threading.Event().wait()

    def wait_for_halt() -> None:
        exiting.set()
        turn.acquire()

    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.register_forward_pre_hook(halt)
    weakref.finalize(model, wait_for_halt)
    return turn


class HubModel:
    threads = 1

    def __init__(self, name: str, usage: Usage, device: str = "auto", batch_size: int | None = None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        is_folder, device = Path(name).is_dir(), resolve(device)
        repository, _, revision = (name, "", "") if is_folder else name.partition("@")
        source: dict[str, Any] = {"revision": revision or None, "trust_remote_code": False}
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(repository, **source)
            self._model = transformers.AutoModelForImageTextToText.from_pretrained(
                repository, dtype=best_dtype(device), use_safetensors=True, **source
            ).to(device.name)
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().splitlines()[0]
            raise ModelError(f"{name} isn't a vision-language model that loads: {cause}") from error
        if device.kind == "cpu" and self._model.dtype == torch.bfloat16:
            speed_up(self._model)
        self.id = Path(name).resolve().name if is_folder else name
        self.batch_size = batch_size or (CPU_BATCH if device.kind == "cpu" else GPU_BATCH)
        self._usage, self._turn = usage, _halting_lock(self._model)
        self._chats = bool(getattr(self._processor, "chat_template", None))  # a plain captioner, such as BLIP, doesn't
        config = self._model.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", None)
        self._starts_word = word_starts(self._processor.tokenizer.get_vocab(), config.vocab_size).to(self._model.device)
        tokenizer = self._processor.tokenizer
        tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
        ends = self._model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.pad_token_id}

    def answer(self, questions: Sequence[Question], patience: float) -> list[Answer]:
        with self._turn:
            rows = self._generate(questions)
        lengths = [next((place for place, token in enumerate(row) if token in self._ends), len(row)) for row in rows]
        self._usage.add(0, sum(lengths))
        opening = "<think>" if self._chats and re.search(r"<think>\s*$", self._text(questions[0])) else ""
        texts, limit = self._processor.batch_decode(rows, skip_special_tokens=True), questions[0].prompt.max_tokens
        return [Answer(opening + text, length >= limit) for text, length in zip(texts, lengths, strict=True)]

    @torch.inference_mode()
    def _generate(self, questions: Sequence[Question]) -> list[list[int]]:
        inputs = self._inputs(questions).to(self._model.device, self._model.dtype)
        start = inputs["input_ids"].shape[1] if self._chats and not self._model.config.is_encoder_decoder else 1
        if self._context and start >= self._context:
            raise ImageError(ErrorCode.INVALID_REQUEST, f"the prompt is over the model's {self._context:,} tokens")
        try:
            rows = self._model.generate(**inputs, **self._settings(questions, start))
        except (ValueError, TypeError) as error:
            if not questions[0].options.extra:
                raise
            raise OptionError(f"{self.id} can't use extra: {str(error).splitlines()[0]}") from error
        self._usage.add(int(inputs["attention_mask"].sum()) if self._chats else 0, 0)
        return rows[:, start:].tolist()

    def _inputs(self, questions: Sequence[Question]) -> Any:
        pictures = [Image.open(io.BytesIO(one.jpeg)) for one in questions]
        if not self._chats:
            if questions[0].prompt.template != READY["sentence"].template or questions[0].options.system_prompt:
                raise OptionError(f"{self.id} has no chat template, so it takes no prompt")
            return self._processor(images=pictures, return_tensors="pt")
        sizing, side = {}, questions[0].prompt.picture_size
        images = self._processor.image_processor
        if getattr(images, "do_image_splitting", False) and (tile := getattr(images, "max_image_size", None)):
            # Left to itself, SmolVLM's processor enlarges every picture to 17 tiles.
            tiled = side > tile["longest_edge"]
            sizing = {"do_image_splitting": tiled, "size": {"longest_edge": side} if tiled else tile}
        texts, start = list(map(self._text, questions)), self._processor.tokenizer.bos_token
        return self._processor(
            images=[[picture] for picture in pictures],
            text=texts,
            padding=True,
            add_special_tokens=not (start and texts[0].startswith(start)),
            return_tensors="pt",
            **sizing,
        )

    def _text(self, question: Question) -> str:
        system = question.options.system_prompt
        messages = [{"role": "system", "content": [{"type": "text", "text": system}]}] if system else []
        messages.append({"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question.text}]})
        return self._processor.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)

    def _settings(self, questions: Sequence[Question], start: int) -> dict[str, Any]:
        prompt, options = questions[0].prompt, questions[0].options
        extra = msgspec.json.decode(options.extra or "{}")
        processors = transformers.LogitsProcessorList()
        if prompt.form in ("sentence", "paragraph", "tags"):  # a transcript or a user's own format may rightly repeat
            processors.append(NoLoops(start, self._starts_word))
        if options.sample:
            processors.append(SeededSampling(questions, extra.pop("top_k", 0), extra.pop("top_p", 1.0)))
        return {
            "max_new_tokens": prompt.max_tokens,
            "min_new_tokens": min(prompt.min_tokens, prompt.max_tokens),
            "do_sample": False,
            "logits_processor": processors,
        } | extra
