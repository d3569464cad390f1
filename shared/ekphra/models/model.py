"""A model: a folder with a config, a vocabulary and safetensors weights."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import safetensors

from ekphra.models.config import BackEndConfig, EmbeddingConfig, EncoderConfig, ModelConfig, read_config
from ekphra.models.migrations import FORMAT, migrate
from ekphra.models.vocabulary import Vocabulary
from ekphra.schema.errors import ModelError
from ekphra.system.files import replacing

BUILT_IN = Path(__file__).parent.parent / "builtin"
CONFIG, VOCABULARY, WEIGHTS = "config.json", "vocabulary.json", "weights.safetensors"
GRAPHS = "graphs"  # a folder of templates, which are made from the rest and so have no part in the fingerprint


@dataclass(frozen=True, repr=False)
class Stored:
    """What captioning models and joint embeddings share."""

    config: ModelConfig | EmbeddingConfig
    vocabulary: Vocabulary
    weights: bytes
    source: str = field(default="", compare=False)  # the name or folder that it was loaded from
    folder: Path | None = field(default=None, compare=False)
    format: int = field(default=FORMAT, compare=False)  # that it was stored in

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self._files().items():
            with replacing(folder / name) as partial:
                partial.write_bytes(content)

    @cached_property
    def fingerprint(self) -> str:
        """Of the files as they are stored, so a migration leaves it as it was."""
        return _fingerprint(self._files())

    @property
    def id(self) -> str:
        """As results give it."""
        return f"{self.config.name}@{self.fingerprint}"

    @property
    def reference(self) -> str:
        """What makes another process load this very model."""
        return f"{self.source}@{self.fingerprint}"

    def _files(self) -> dict[str, bytes]:
        config = {"format": FORMAT, **msgspec.to_builtins(self.config)}
        return _serialised(self.weights, self.vocabulary, config)


class Model(Stored):
    config: ModelConfig

    @classmethod
    def load(cls, name: str | Path = "default", detector: str | None = None) -> "Model":
        """`detector` takes the place of the model's own: a hub id, or a YOLO weights file."""
        if not isinstance(model := open_model(name, detector), Model):
            raise ModelError(f"{name} is a joint embedding, which writes no captions: see classify and retrieve")
        return model


class EmbeddingModel(Stored):
    config: EmbeddingConfig


def open_model(name: str | Path, detector: str | None = None) -> Model | EmbeddingModel:
    """A built-in model, a folder or a hub repository, tried in that order. NAME@FINGERPRINT checks it too."""
    if (pinned := re.fullmatch(r"(.+)@([0-9a-f]{12})", str(name))) and not Path(name).is_dir():
        model = open_model(pinned[1], detector)
        if model.fingerprint != pinned[2]:
            raise ModelError(f"{pinned[1]} has the fingerprint {model.fingerprint}, not {pinned[2]}")
        return model
    folder = _locate(name)
    try:
        given = msgspec.json.decode((folder / CONFIG).read_bytes(), type=dict)
        if given.get("format") not in range(1, FORMAT + 1):
            raise ModelError(f"{name} has format {given.get('format')}, and this release reads up to {FORMAT}")
        if detector and "kind" not in given:
            given |= {"format": max(given["format"], 2), "detector": msgspec.to_builtins(back_end(detector))}
        words, weights = msgspec.json.decode((folder / VOCABULARY).read_bytes()), (folder / WEIGHTS).read_bytes()
        with safetensors.safe_open(folder / WEIGHTS, "numpy") as file:
            metadata = file.metadata() or {}
        current, current_weights = migrate(given, weights, metadata)
        config, vocabulary = read_config(current), msgspec.convert(words, Vocabulary)
    except (OSError, msgspec.DecodeError, safetensors.SafetensorError) as error:
        raise ModelError(f"{name} is not a whole Ekphra model: {error}") from error
    if (trained_on := metadata.get("encoder")) != (named := encoder_id(config.encoder)):
        raise ModelError(f"{name} names the encoder {named}, but its weights were trained on {trained_on}")
    source = str(folder.resolve() if folder == Path(name) else name)
    parts = vocabulary, current_weights, source, folder.resolve(), given["format"]
    model = EmbeddingModel(config, *parts) if isinstance(config, EmbeddingConfig) else Model(config, *parts)
    vars(model)["fingerprint"] = _fingerprint(_serialised(weights, words, given))
    return model


def back_end(name: str) -> BackEndConfig:
    """The detector that a hub id or a YOLO weights file stands for."""
    if Path(name).is_file():
        revision = hashlib.sha256(Path(name).read_bytes()).hexdigest()[:16]
        return BackEndConfig("yolo", str(Path(name).resolve()), revision, 0.25)
    repository, _, revision = name.partition("@")
    if name.endswith(".pt") or not is_hub_id(repository):
        raise ModelError(f"the detector {name} is neither a YOLO weights file nor a hub id")
    return BackEndConfig("hub", repository, revision or "main", 0.7)


def encoder_id(config: EncoderConfig) -> str:
    return f"{config.name}@{config.revision}"


def is_hub_id(name: str) -> bool:
    """So that a mistyped path isn't sent to the hub."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not Path(name).parent.is_dir()


def _serialised(weights: bytes, vocabulary: object, config: dict[str, Any]) -> dict[str, bytes]:
    return {
        WEIGHTS: weights,
        VOCABULARY: msgspec.json.encode(vocabulary) + b"\n",
        CONFIG: msgspec.json.format(msgspec.json.encode(config)) + b"\n",
    }


def _fingerprint(files: dict[str, bytes]) -> str:
    return hashlib.sha256(b"".join(files.values())).hexdigest()[:12]


def _locate(name: str | Path) -> Path:
    built_in = sorted(path.parent.name for path in BUILT_IN.glob(f"*/{CONFIG}"))
    if name in built_in:
        return BUILT_IN / name
    if Path(name).is_dir():
        return Path(name)
    unknown = f"{name} is not a built-in model ({', '.join(built_in)}), a folder or a hub repository"
    if not (isinstance(name, str) and is_hub_id(name)):
        raise ModelError(unknown)

    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=[CONFIG, VOCABULARY, WEIGHTS, f"{GRAPHS}/*.onnx"]))
    except (OSError, ValueError) as error:
        raise ModelError(f"{unknown} that can be reached: {str(error).splitlines()[0]}") from error
