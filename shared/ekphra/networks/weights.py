"""Between a network and a model's weights file."""

from typing import TypeVar

import safetensors.torch
from torch import nn

from ekphra.models.config import EncoderConfig
from ekphra.models.model import Stored, encoder_id
from ekphra.schema.errors import ModelError

Network = TypeVar("Network", bound=nn.Module)


def save_weights(network: nn.Module, encoder: EncoderConfig) -> bytes:
    tensors = {name: tensor.cpu().half().contiguous() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(tensors, {"encoder": encoder_id(encoder)})


def load_weights(network: Network, model: Stored) -> Network:
    """The weights of a part that the network lacks, such as a detector that was replaced, are passed over."""
    tensors = safetensors.torch.load(model.weights)
    try:
        network.load_state_dict({name: one for name, one in tensors.items() if hasattr(network, name.split(".")[0])})
    except RuntimeError as error:
        raise ModelError(f"the weights of {model.id} don't fit its config and vocabulary") from error
    return network.eval()
