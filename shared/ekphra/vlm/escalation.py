"""Which images go to a vision-language model, and what may be asked of it."""

import re
import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ekphra.models.model import is_hub_id
from ekphra.schema.errors import ModelError
from ekphra.schema.options import LARGER_MODEL_OPTIONS, Decoding
from ekphra.schema.results import BLANK, LOW_CONFIDENCE, VAGUE, Result
from ekphra.system.extras import require_extra
from ekphra.vlm.base import Vlm
from ekphra.vlm.prompts import Prompt, choose_prompt
from ekphra.vlm.schemas import validator
from ekphra.vlm.usage import Usage

DETAILED, DETAILED_MODEL = "detailed", "HuggingFaceTB/SmolVLM-500M-Instruct"
MAX_CONCURRENCY = 2048
DECODER_WAIT, ESCALATION_WAIT = 3600.0, 90.0  # seconds; an escalated image has a caption to fall back on
CALLER_LIMITS = {"max_tokens": 1024, "picture_size": 1024}  # unless the server states its own


def own_model(name: Any) -> Any:
    """Ekphra's own model under that name. `detailed` is `default` with a larger model as its decoder."""
    return "default" if name == DETAILED else name


@dataclass
class Escalation:
    """With `always`, the larger model is the decoder, and no caption of the first stands in for its own."""

    name: str = field(repr=False)  # a URL may hold a key
    always: bool
    below: float | None = None
    device: str = "auto"
    concurrency: int | None = None
    wait: float = DECODER_WAIT  # for an endpoint that is down, in a run of many images
    usual_prompt: str = "sentence"
    evidence: bool = False  # whether the model's own stages run for a decoder, whatever its prompt needs
    defaults: Decoding | None = None  # a server's own options
    caller_options: Collection[str] = ()

    def __post_init__(self) -> None:
        self.usage = Usage()
        self._vlm: Vlm | None = None
        self._loading = threading.Lock()

    @classmethod
    def chosen(
        cls,
        model: object,
        escalate: str | None,
        below: float | None,
        decoder: str | None,
        device: str,
        concurrency: int | None = None,
        wait: float | None = None,
        evidence: bool = False,
    ) -> "Escalation | None":
        usual_prompt = DETAILED if model == DETAILED else "sentence"
        decoder = decoder or (DETAILED_MODEL if model == DETAILED else None)
        if escalate and decoder:
            raise ValueError("a decoder takes every image, so there is nothing to escalate")
        if below is not None and not (escalate and 0 <= below <= 1):
            raise ValueError("the threshold for escalating is from 0 to 1, and needs a model to escalate to")
        name = escalate or decoder
        if concurrency is not None and not (name and 1 <= concurrency <= MAX_CONCURRENCY):
            raise ValueError(f"concurrency is from 1 to {MAX_CONCURRENCY}, and needs a larger model")
        if wait is not None and not (name and wait >= 0):
            raise ValueError("the wait for an endpoint is 0 seconds or more, and needs a larger model")
        wait = (DECODER_WAIT if decoder else ESCALATION_WAIT) if wait is None else wait
        return cls(name, bool(decoder), below, device, concurrency, wait, usual_prompt, evidence) if name else None

    def for_server(self, defaults: Decoding, caller_options: str) -> "Escalation":
        """The operator pays for the model, so callers may depart from `defaults` only in the options named here."""
        names = set(caller_options.replace("-", "_").replace(",", " ").split()) - {"none"}
        if unknown := names - set(LARGER_MODEL_OPTIONS):
            raise ValueError(f"--caller-options takes none, or {', '.join(LARGER_MODEL_OPTIONS)}, not {min(unknown)}")
        return replace(self, defaults=defaults, caller_options=names)

    @property
    def vlm(self) -> Vlm:
        """Loaded on first use, as a process that only passes pictures on has no need of it."""
        return self._vlm or self.load()

    def load(self) -> Vlm:
        with self._loading:
            self._vlm = self._vlm or self._open()
            return self._vlm

    @property
    def rule(self) -> str:
        """Which images go where, for an output that must not mix two rules."""
        threshold = "" if self.below is None else f" below {self.below}"
        rule = f"decoder {self.vlm.id}" if self.always else f"escalating to {self.vlm.id}{threshold}"
        return rule if self.usual_prompt == "sentence" else f"{rule}, {self.usual_prompt}"

    def wants(self, result: Result) -> bool:
        if result.error or BLANK in result.flags:
            return False
        doubtful = LOW_CONFIDENCE in result.flags if self.below is None else result.confidence < self.below
        return self.always or doubtful or VAGUE in result.flags

    def prompt(self, options: Decoding) -> Prompt:
        return choose_prompt(options, self.usual_prompt)

    def callers_choices(self, options: Decoding) -> list[str]:
        """The options that reach the larger model and aren't the server's own."""
        names = (*LARGER_MODEL_OPTIONS, "sample", "temperature", "seed") if self.defaults else ()
        return [name for name in names if getattr(options, name) != getattr(self.defaults, name)]

    def _open(self) -> Vlm:
        if re.match("https?://", self.name, re.IGNORECASE):
            from ekphra.vlm.endpoint import Endpoint

            return Endpoint(self.name, self.usage, self.concurrency)
        if not (Path(self.name).is_dir() or is_hub_id(self.name.partition("@")[0])):
            raise ModelError(f"{self.name.partition('?')[0]} is not a folder, a hub id or an http(s) endpoint")
        require_extra("vlm", f"Running {self.name}")

        from ekphra.vlm.hub import HubModel

        return HubModel(self.name, self.usage, self.device, self.concurrency)


def check_options(options: Decoding, escalation: Escalation | None) -> None:
    """Raise `ValueError` for options that can't be applied, or that a server's callers may not set."""
    if not escalation:
        if name := options.for_larger_model:
            raise ValueError(f"{name} needs a larger model: see --decoder and --escalate")
        return
    for name in escalation.callers_choices(options):
        if name in LARGER_MODEL_OPTIONS and name not in escalation.caller_options:
            raise ValueError(f"this server doesn't let its callers set {name}: see --caller-options")
        if name in CALLER_LIMITS:
            most = getattr(escalation.defaults, name) or CALLER_LIMITS[name]
            if not 0 < (getattr(options, name) or 0) <= most:
                raise ValueError(f"this server allows a {name} of {most} at most")
    if options.schema:
        validator(options.schema)
