"""The trained networks of a captioning model."""

from collections.abc import Callable, Sequence
from operator import attrgetter

import torch
from torch import Tensor, nn

from ekphra.models.config import DetectorConfig, GraphName, LstmConfig, ModelConfig, TagsConfig
from ekphra.models.model import Model
from ekphra.models.vocabulary import Vocabulary
from ekphra.networks.attributes import AttributePredictor, Tagger
from ekphra.networks.decoder import Decoder
from ekphra.networks.detector import Detector
from ekphra.networks.lstm import LstmDecoder
from ekphra.networks.reranker import Reranker
from ekphra.networks.student import Student
from ekphra.networks.weights import load_weights, save_weights


class Heads(nn.Module):
    """It lacks the networks that its config does."""

    attributes: AttributePredictor | Tagger
    decoder: Decoder | LstmDecoder
    texts: Tensor

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        if isinstance(config.detector, DetectorConfig):
            self.detector = Detector(config.detector, config.encoder, len(vocabulary.labels))
        if isinstance(config.attributes, TagsConfig):
            self.attributes = Tagger(config.attributes, config.encoder, len(vocabulary.attributes))
        elif config.attributes:
            self.attributes = AttributePredictor(config.attributes, config.encoder, len(vocabulary.attributes))
        if isinstance(config.decoder, LstmConfig):
            self.decoder = LstmDecoder(config.decoder, config, vocabulary)
        else:
            self.decoder = Decoder(config.decoder, config.encoder, vocabulary)
        if config.reranker:
            self.reranker = Reranker(config.reranker, config.encoder, len(vocabulary.phrases))
        if config.student:
            self.student = Student(config.student, config.encoder)
        if config.names:  # the text tower's vectors: the names', the kinds' and the styles'
            count = len(vocabulary.names + vocabulary.kinds + vocabulary.styles)
            self.register_buffer("texts", torch.zeros(count, config.encoder.width))

    @classmethod
    def from_model(cls, model: Model) -> "Heads":
        return load_weights(cls(model.config, model.vocabulary), model)

    def to_model(self) -> Model:
        return Model(self.config, self.vocabulary, save_weights(self, self.config.encoder))

    def graph(self, name: GraphName) -> Callable[..., Sequence[Tensor]]:
        return attrgetter(name.replace("_", "."))(self)
