"""Named ways to train a model."""

from dataclasses import dataclass, replace
from typing import Any

from ekphra.models.config import (
    NO_ENCODER,
    RESNET,
    SIGLIP2,
    SMALL_SIGLIP2,
    AttributesConfig,
    DecoderConfig,
    DetectorConfig,
    EmbeddingConfig,
    LstmConfig,
    ModelConfig,
    NamesConfig,
    RerankerConfig,
    SourcesConfig,
    StudentConfig,
    TagsConfig,
)
from ekphra_training.data.sources import STYLES
from ekphra_training.engine.loop import Schedule


@dataclass(frozen=True)
class Recipe:
    """For a captioning model. It has the phases that its model needs."""

    model: ModelConfig | None  # None goes on from a trained model
    captions: Schedule
    detector: Schedule = Schedule(6, 128, 0.002, 0.05, evaluations=1)
    attributes: Schedule = Schedule(6, 128, 0.002, 0.1, evaluations=1)
    reranker: Schedule = Schedule(4.5, 256, 0.003, 0.2, evaluations=1)
    synthesis: Schedule | None = None  # with it, every record that isn't encoded gets synthetic images
    self_critical: Schedule | None = None
    self_critical_share: float = 0.5  # of that phase's change to the weights that is kept; all of it reads worse
    least_steps: int = 0  # of the captions phase, which a small data set would otherwise fall short of
    imageless: bool = False  # whether records with boxes and no image teach the decoder
    balanced: bool = False  # whether the detector sees rare objects more often
    subwords: bool = False  # or else the tokens are whole words, in lower case
    least_word_count: int = 5
    phrases: int = 14000  # that the reranker knows
    attribute_words: int = 1000
    doubtful_share: float = 0.1  # of dev captions, flagged low_confidence


@dataclass(frozen=True)
class EmbeddingRecipe:
    model: EmbeddingConfig
    symmetric: bool
    captions: Schedule = Schedule(20, 40, 0.0015, 0.1, evaluations=2, momentum=0.0)
    views: int = 10


@dataclass(frozen=True)
class StudentRecipe:
    """Goes on from a trained model, whose decoder stays as it is."""

    name: str = "fast"
    student: StudentConfig = StudentConfig(SMALL_SIGLIP2, things=256, width=512)
    features: Schedule = Schedule(4, 64, 0.001, 0.15, evaluations=1)
    detector: Schedule = Schedule(1.2, 24, 0.0007, 0.05, evaluations=1)
    model: None = None


AnyRecipe = Recipe | EmbeddingRecipe | StudentRecipe

FINE_TUNE = Recipe(None, Schedule(3, 16, 0.0002, 0.05, evaluations=2), least_steps=150)

DEFAULT = Recipe(
    ModelConfig(
        "default",
        SIGLIP2,
        DetectorConfig(threshold=0.15, same_object=0.35),
        TagsConfig(width=320, count=16),
        DecoderConfig(320, heads=5, objects=6, max_words=24, summaries=4, copies=True, styles=STYLES),
        RerankerConfig(rank=160),
        NamesConfig(unasked=False, least=0.09),
    ),
    detector=Schedule(3.5, 24, 0.002, 0.05, evaluations=1),
    balanced=True,
    synthesis=Schedule(5, 256, 0.002, 0.1, evaluations=1),
    attributes=Schedule(5, 256, 0.002, 0.05, evaluations=1),
    reranker=Schedule(2.5, 256, 0.003, 0.2, evaluations=1),
    captions=Schedule(2.5, 160, 0.0025, 0.2, muon=True, evaluations=1),
    self_critical=Schedule(0.08, 32, 0.0001, evaluations=1),
    self_critical_share=0.3,
    subwords=True,
    least_word_count=8,
    attribute_words=8000,
    phrases=16000,
)

SMOKE = Recipe(
    ModelConfig(
        "smoke",
        detector=DetectorConfig(width=32, depth=2, heads=2),
        attributes=AttributesConfig(width=32),
        decoder=DecoderConfig(width=64, depth=1, heads=2, hidden=128),
    ),
    detector=Schedule(3, 16, 0.003, evaluations=1),
    attributes=Schedule(3, 16, 0.003, evaluations=1),
    captions=Schedule(8, 16, 0.003, evaluations=1),
    self_critical=Schedule(0.2, 16, 0.00008, evaluations=1),
    imageless=True,
    least_word_count=2,
)

LSTM = Schedule(10, 256, 0.002, 0.3, evaluations=3, momentum=0.0)


def _lstm(name: str, detector: bool = False, attributes: SourcesConfig | None = None, **decoder: Any) -> Recipe:
    encoder = RESNET if detector or decoder.get("image", True) else NO_ENCODER
    model = ModelConfig(name, encoder, DetectorConfig() if detector else None, attributes, LstmConfig(**decoder))
    return Recipe(model, LSTM, least_steps=600)


def _obj2text(name: str, layout: str, detector: bool = False, image: bool = False) -> Recipe:
    return _lstm(name, detector, image=image, layout=layout, embedding=300, dropout=0.5 if image else 0.3)


def _attention(name: str, fusion: str, *sources: Any) -> Recipe:
    count = 3 if fusion in ("max", "con") else 10
    return _lstm(name, attributes=SourcesConfig(count=count, sources=sources), fusion=fusion, embedding=300)


SJE_DOT = replace(EmbeddingRecipe.captions, learning_rate=0.0007)

_NAMED: list[Recipe | EmbeddingRecipe] = [
    DEFAULT,
    SMOKE,
    replace(
        _lstm("classic", True, SourcesConfig(), layout="boxes", fusion="att", embedding=300, dropout=0.3),
        self_critical=Schedule(2, 64, 0.0002),
        self_critical_share=1,
        imageless=True,
    ),
    EmbeddingRecipe(
        EmbeddingConfig("ds-sje", encoder=SIGLIP2, text="cnn", width=192, size=256, dropout=0.1),
        symmetric=True,
        captions=Schedule(6, 128, 0.003, 0.1, evaluations=1),
        views=1,
    ),
    _lstm("show-and-tell"),
    _lstm("show-and-tell-ensemble", members=3),
    _obj2text("obj2text", "boxes"),
    _obj2text("obj2text-no-locations", "counts"),
    _obj2text("obj2text-no-counts", "labels"),
    _obj2text("obj2text-detected", "boxes", detector=True),
    _obj2text("obj2text-cnn", "boxes", detector=True, image=True),
    *(_attention(f"{fusion}-{one}", fusion, one) for fusion in ("att", "max", "con") for one in ("knn", "rk", "fcn")),
    _attention("att-all", "att", "knn", "rk", "fcn"),
    *(_attention(f"att-fcn-{side}", f"att-{side}", "fcn") for side in ("input", "output")),
    *(
        EmbeddingRecipe(EmbeddingConfig(f"{loss}-sje-{unit}-{text}", unit=unit, text=text), symmetric=loss == "ds")
        for loss in ("ds", "da")
        for unit in ("word", "char")
        for text in ("bow", "cnn", "lstm", "cnn-rnn")
        if (unit, text) != ("char", "bow")
    ),
    *(
        EmbeddingRecipe(EmbeddingConfig(f"{loss}-sje-word-cnn-rnn-dot", cosine=False), loss == "ds", SJE_DOT)
        for loss in ("ds", "da")
    ),
]

RECIPES: dict[str, AnyRecipe] = {"fine-tune": FINE_TUNE, "fast": StudentRecipe()}
RECIPES |= {recipe.model.name: recipe for recipe in _NAMED if recipe.model}
