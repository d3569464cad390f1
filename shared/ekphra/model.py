"""A model: a folder with a config, a vocabulary and safetensors weights."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
import safetensors

from ekphra.config import FORMAT, EncoderConfig, ModelConfig
from ekphra.errors import ModelError
from ekphra.files import replacing
from ekphra.vocabulary import Vocabulary

BUILT_IN = Path(__file__).parent / "builtin"
CONFIG, VOCABULARY, WEIGHTS = "config.json", "vocabulary.json", "weights.safetensors"


@dataclass(frozen=True, repr=False)
class Model:
    config: ModelConfig
    vocabulary: Vocabulary
    weights: bytes
    source: str = field(default="", compare=False)  # the name or folder that it was loaded from

    @classmethod
    def load(cls, name: str | Path = "default") -> "Model":
        """Open a built-in model, a folder or a hub repository, tried in that order. NAME@FINGERPRINT checks it too."""
        if (pinned := re.fullmatch(r"(.+)@([0-9a-f]{12})", str(name))) and not Path(name).is_dir():
            model = cls.load(pinned[1])
            if model.fingerprint != pinned[2]:
                raise ModelError(f"{pinned[1]} has the fingerprint {model.fingerprint}, not {pinned[2]}")
            return model
        folder = _locate(name)
        try:
            stated = msgspec.json.decode((folder / CONFIG).read_bytes(), type=dict)
            if stated.get("format") != FORMAT:
                raise ModelError(f"{name} has format {stated.get('format')}, and this release reads format {FORMAT}")
            config = msgspec.convert(stated, ModelConfig)
            vocabulary = msgspec.json.decode((folder / VOCABULARY).read_bytes(), type=Vocabulary)
            weights = (folder / WEIGHTS).read_bytes()
            with safetensors.safe_open(folder / WEIGHTS, "numpy") as file:
                trained_on = (file.metadata() or {}).get("encoder")
        except (OSError, msgspec.DecodeError, safetensors.SafetensorError) as error:
            raise ModelError(f"{name} is not a whole Ekphra model: {error}") from error
        if trained_on != (named := encoder_id(config.encoder)):
            raise ModelError(f"{name} names the encoder {named}, but its weights were trained on {trained_on}")
        return cls(config, vocabulary, weights, str(folder.resolve() if folder == Path(name) else name))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self._files().items():
            with replacing(folder / name) as partial:
                partial.write_bytes(content)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(self._files().values())).hexdigest()[:12]

    @property
    def id(self) -> str:
        """As results give it."""
        return f"{self.config.name}@{self.fingerprint}"

    @property
    def reference(self) -> str:
        """What makes another process load this very model."""
        return f"{self.source}@{self.fingerprint}"

    def _files(self) -> dict[str, bytes]:
        return {
            WEIGHTS: self.weights,
            VOCABULARY: msgspec.json.encode(self.vocabulary) + b"\n",
            CONFIG: msgspec.json.format(msgspec.json.encode(self.config)) + b"\n",
        }


def encoder_id(config: EncoderConfig) -> str:
    return f"{config.name}@{config.revision}"


def _locate(name: str | Path) -> Path:
    built_in = sorted(path.parent.name for path in BUILT_IN.glob(f"*/{CONFIG}"))
    if name in built_in:
        return BUILT_IN / name
    if Path(name).is_dir():
        return Path(name)
    unknown = f"{name} is not a built-in model ({', '.join(built_in)}), a folder or a hub repository"
    # A mistyped folder name isn't sent to the hub.
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) or Path(name).parent.is_dir():
        raise ModelError(unknown)

    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=[CONFIG, VOCABULARY, WEIGHTS]))
    except (OSError, ValueError) as error:
        raise ModelError(f"{unknown} that can be reached: {str(error).splitlines()[0]}") from error
