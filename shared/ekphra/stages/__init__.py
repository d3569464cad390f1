"""The four stages, in the order that an image meets them."""

from ekphra.stages.attributes import AttributeStage
from ekphra.stages.base import NetworkStage, Stage, run_stages
from ekphra.stages.decoder import DecoderStage
from ekphra.stages.detector import DetectorStage
from ekphra.stages.encoder import EncoderStage

__all__ = [
    "STAGES",
    "AttributeStage",
    "DecoderStage",
    "DetectorStage",
    "EncoderStage",
    "NetworkStage",
    "Stage",
    "run_stages",
]

STAGES: tuple[type[NetworkStage], ...] = (EncoderStage, DetectorStage, AttributeStage, DecoderStage)
