"""Named ways to train a model."""

from dataclasses import dataclass, replace

from ekphra.config import AttributesConfig, DecoderConfig, DetectorConfig, ModelConfig
from ekphra_training.loop import Schedule


@dataclass(frozen=True)
class Recipe:
    model: ModelConfig
    detector: Schedule
    attributes: Schedule
    captions: Schedule
    self_critical: Schedule
    self_critical_share: float = 0.5  # of that phase's change to the weights that is kept; all of it reads worse
    least_word_count: int = 5
    attribute_words: int = 1000
    doubtful_share: float = 0.1  # of dev captions, flagged low_confidence


DEFAULT = Recipe(
    ModelConfig("default"),
    detector=Schedule(2.5, 24, 0.002, 0.05, evaluations=1),
    attributes=Schedule(3, 64, 0.002, 0.1, evaluations=1),
    captions=Schedule(3, 96, 0.0025, 0.2, muon=True, evaluations=1),
    self_critical=Schedule(1, 32, 0.00008, evaluations=4),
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
    self_critical=replace(DEFAULT.self_critical, epochs=0.2, batch_size=16, evaluations=1),
    least_word_count=2,
)

RECIPES = {"default": DEFAULT, "smoke": SMOKE}
