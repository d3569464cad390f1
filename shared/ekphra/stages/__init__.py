"""The four stages, in the order that an image meets them."""

from typing import Any

from ekphra.stages.attributes import AttributeStage
from ekphra.stages.base import Stage
from ekphra.stages.decoder import DecoderStage
from ekphra.stages.detector import DetectorStage
from ekphra.stages.encoder import EncoderStage

__all__ = ["STAGES", "AttributeStage", "DecoderStage", "DetectorStage", "EncoderStage", "Stage"]

STAGES: tuple[type[Stage[Any, Any]], ...] = (EncoderStage, DetectorStage, AttributeStage, DecoderStage)
