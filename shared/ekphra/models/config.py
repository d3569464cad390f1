"""The shapes of a model's networks, as its `config.json` records them."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args, get_type_hints

import msgspec

GraphName = Literal["student", "detector", "attributes", "decoder_start", "decoder_step", "reranker"]
Tower = Literal["encoder", "text"]


@dataclass(frozen=True)
class EncoderConfig:
    name: str = "google/siglip-base-patch16-224"
    revision: str = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
    side: int = 224  # pixels
    grid: int = 14  # cells a side
    width: int = 768

    @property
    def kind(self) -> Literal["cnn", "dinov2", "siglip"]:
        return "cnn" if self.name.startswith("timm/") else "dinov2" if "dinov2" in self.name else "siglip"


SIGLIP2 = EncoderConfig("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")
RESNET = EncoderConfig("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", 256, 8, 2048)
DINO = EncoderConfig("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 196, 14, 384)
SMALL_SIGLIP2 = replace(SIGLIP2, side=128, grid=8)
NO_ENCODER = EncoderConfig("", "", grid=0, width=1)


@dataclass(frozen=True)
class StudentConfig:
    """A smaller encoder, or the same one on fewer pixels, which runs in place of the model's own."""

    encoder: EncoderConfig = DINO
    things: int = 512  # that it looks for in each cell
    width: int = 768


@dataclass(frozen=True)
class DetectorConfig:
    width: int = 192
    depth: int = 3
    heads: int = 3
    threshold: float = 0.2  # the lowest score reported
    same_object: float = 0.5  # the overlap (IoU) from which two proposals with one label are merged


@dataclass(frozen=True)
class BackEndConfig:
    """Another project's detector, which reads pixels."""

    kind: Literal["hub", "yolo"]
    name: str  # a hub id, or a weights file
    revision: str  # the hub's, or a digest of the file
    threshold: float
    side: int = 640


@dataclass(frozen=True)
class AttributesConfig:
    width: int = 256
    count: int = 10  # words reported for each image


@dataclass(frozen=True)
class SourcesConfig(AttributesConfig):
    """Semantic Attention's sources of attributes, and a plain classifier. The scores of several are averaged."""

    kind: Literal["sources"] = "sources"
    sources: tuple[Literal["knn", "rk", "fcn", "mlp"], ...] = ("fcn",)
    memory: int = 3000  # images that each fold of k-NN keeps
    neighbours: int = 12


@dataclass(frozen=True)
class TagsConfig(AttributesConfig):
    """Scores each word by the text tower's vector for it, so that a word needs few pictures, or none."""

    kind: Literal["tags"] = "tags"
    hidden: int = 768


@dataclass(frozen=True)
class DecoderConfig:
    width: int = 256
    depth: int = 3
    heads: int = 4
    hidden: int = 1024
    objects: int = 12  # how many of the best-scoring boxes it reads
    max_words: int = 20
    low_confidence: float = 0.0  # captions below this are flagged
    summaries: int = 0  # further tokens made of the pooled vector, which holds more than one can carry
    grid: bool = True
    copies: bool = False  # whether the attribute words get a bonus as the next word
    styles: int = 0  # manners of writing, one for each source of captions. It chooses between the first two.
    style: int | None = None  # the one to use instead
    verbatim: bool = False  # whether it writes its own capital and full stop
    repeats: bool = False  # whether short phrases may come again, as they do in long captions


@dataclass(frozen=True)
class LstmConfig:
    """Show and Tell as it stands; OBJ2TEXT with a `layout`; Semantic Attention with a `fusion`."""

    kind: Literal["lstm"] = "lstm"
    width: int = 512
    embedding: int = 512
    image: bool = True
    layout: Literal["none", "labels", "counts", "boxes"] = "none"  # each tells more than the one before
    fusion: Literal["none", "att", "att-input", "att-output", "max", "con"] = "none"
    members: int = 1  # of an ensemble
    dropout: float = 0.5
    objects: int = 20
    max_words: int = 20
    low_confidence: float = 0.0


@dataclass(frozen=True)
class RerankerConfig:
    """Predicts a caption's CIDEr, to choose among the beams and to give the confidence."""

    width: int = 768
    rank: int = 192
    weight: float = 1.0  # what that prediction counts for in the choice
    likelihood: float = 0.15  # what the decoder's log probability counts for in that choice
    calibration: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)  # weights of `phrases.signs`, which give the log odds


@dataclass(frozen=True)
class NamesConfig:
    """Naming through the encoder's text tower."""

    unasked: bool = True  # whether it names things, and kinds of picture, that the caller didn't list
    least: float = 0.075  # the cosine with the image that a name needs


@dataclass(frozen=True)
class ModelConfig:
    name: str
    encoder: EncoderConfig = EncoderConfig()
    detector: DetectorConfig | BackEndConfig | None = DetectorConfig()
    attributes: AttributesConfig | SourcesConfig | TagsConfig | None = AttributesConfig()
    decoder: DecoderConfig | LstmConfig = DecoderConfig()
    reranker: RerankerConfig | None = None
    names: NamesConfig | None = None
    student: StudentConfig | None = None

    @property
    def backbone(self) -> EncoderConfig:
        """The encoder that reads the pixels."""
        return self.student.encoder if self.student else self.encoder

    @property
    def side(self) -> int:
        """Images are reduced to a square of this side, and nothing else of them matters."""
        return self.detector.side if isinstance(self.detector, BackEndConfig) else self.backbone.side

    def grid_from(self, stage: str) -> int:
        """Cells a side of the finest grid that this stage or a later one reads. With 0, the pooled vector will do."""
        attributes, decoder, grid = self.attributes, self.decoder, self.encoder.grid
        attends = (
            "fcn" in attributes.sources
            if isinstance(attributes, SourcesConfig)
            else type(attributes) is AttributesConfig
        )
        grids = {
            "detector": grid * isinstance(self.detector, DetectorConfig),
            "attributes": grid // 2 * attends,
            "decoder": grid // 2 * (isinstance(decoder, DecoderConfig) and decoder.grid),
        }
        return max(list(grids.values())[list(grids).index(stage) :])

    @property
    def needs_layout(self) -> bool:
        """Whether the caller supplies the boxes."""
        return self.encoder == NO_ENCODER and not self.detector


@dataclass(frozen=True)
class EmbeddingConfig:
    """A joint embedding of images and descriptions."""

    name: str
    kind: Literal["embedding"] = "embedding"
    encoder: EncoderConfig = RESNET
    unit: Literal["word", "char"] = "word"
    text: Literal["bow", "cnn", "lstm", "cnn-rnn"] = "cnn-rnn"
    width: int = 256
    size: int = 1024
    dropout: float = 0.3
    cosine: bool = True  # vectors have unit length; the paper leaves them as they come


def read_config(given: dict[str, Any]) -> ModelConfig | EmbeddingConfig:
    if "kind" in given:
        return msgspec.convert(given, EmbeddingConfig)
    parts: dict[str, Any] = {}
    for part in given.keys() & {"detector", "attributes", "decoder"}:
        classes = [one for one in get_args(get_type_hints(ModelConfig)[part]) if one is not type(None)]
        content = msgspec.convert(given[part], dict if part == "decoder" else dict | None)
        named = (one for one in classes[1:] if content and content.get("kind") in get_args(get_type_hints(one)["kind"]))
        unnamed = classes[1] if content and "kind" in content else classes[0]  # which refuses a kind that is unknown
        parts[part] = None if content is None else msgspec.convert(content, next(named, unnamed))
    return ModelConfig(**msgspec.structs.asdict(msgspec.convert(given, _Common)), **parts)


class _Common(msgspec.Struct):
    name: str
    encoder: EncoderConfig = EncoderConfig()
    reranker: RerankerConfig | None = None
    names: NamesConfig | None = None
    student: StudentConfig | None = None
