"""The three trained networks of a model, and their weights file."""

from collections.abc import Callable, Sequence

import safetensors.torch
from torch import Tensor, nn

from ekphra.config import ModelConfig
from ekphra.errors import ModelError
from ekphra.model import Model, encoder_id
from ekphra.networks.attributes import AttributePredictor
from ekphra.networks.decoder import Decoder
from ekphra.networks.detector import Detector
from ekphra.runtimes import GraphName
from ekphra.vocabulary import Vocabulary


class Heads(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        self.detector = Detector(config.detector, config.encoder, len(vocabulary.labels))
        self.attributes = AttributePredictor(config.attributes, config.encoder, len(vocabulary.attributes))
        self.decoder = Decoder(config.decoder, config.encoder, vocabulary)

    @classmethod
    def from_model(cls, model: Model) -> "Heads":
        heads = cls(model.config, model.vocabulary)
        try:
            heads.load_state_dict(safetensors.torch.load(model.weights))
        except RuntimeError as error:
            raise ModelError(f"the weights of {model.id} don't fit its config and vocabulary") from error
        return heads.eval()

    def to_model(self) -> Model:
        tensors = {name: tensor.cpu().half().contiguous() for name, tensor in self.state_dict().items()}
        weights = safetensors.torch.save(tensors, {"encoder": encoder_id(self.config.encoder)})
        return Model(self.config, self.vocabulary, weights)

    def graph(self, name: GraphName) -> Callable[..., Sequence[Tensor]]:
        graphs: dict[GraphName, Callable[..., Sequence[Tensor]]] = {
            "detector": self.detector,
            "attributes": self.attributes,
            "decoder_start": self.decoder.start,
            "decoder_step": self.decoder.step,
        }
        return graphs[name]
