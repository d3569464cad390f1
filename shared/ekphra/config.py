"""The shapes of a model's four networks, as its `config.json` records them."""

from dataclasses import dataclass

FORMAT = 1


@dataclass(frozen=True)
class EncoderConfig:
    name: str = "google/siglip-base-patch16-224"
    revision: str = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
    side: int = 224  # pixels
    grid: int = 14  # cells a side
    width: int = 768


@dataclass(frozen=True)
class DetectorConfig:
    width: int = 192
    depth: int = 3
    heads: int = 3
    threshold: float = 0.2  # the lowest score reported


@dataclass(frozen=True)
class AttributesConfig:
    width: int = 256
    count: int = 10  # words reported for each image


@dataclass(frozen=True)
class DecoderConfig:
    width: int = 256
    depth: int = 3
    heads: int = 4
    hidden: int = 1024
    objects: int = 12  # how many of the best-scoring boxes it reads
    max_words: int = 20
    low_confidence: float = 0.0  # captions below this are flagged


@dataclass(frozen=True)
class ModelConfig:
    name: str
    format: int = FORMAT
    encoder: EncoderConfig = EncoderConfig()
    detector: DetectorConfig = DetectorConfig()
    attributes: AttributesConfig = AttributesConfig()
    decoder: DecoderConfig = DecoderConfig()
