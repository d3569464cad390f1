"""The frozen image encoder."""

import torch
import transformers
from torch import Tensor, nn

from ekphra.config import EncoderConfig


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()  # it would list every unused weight of the text tower
        self.siglip = transformers.SiglipVisionModel.from_pretrained(
            config.name, revision=config.revision, use_safetensors=True
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        """(batch, side, side, 3) bytes to (batch, 1 + cells, width) tokens, the pooled vector first."""
        output = self.siglip(pixels.permute(0, 3, 1, 2).float() / 127.5 - 1)
        return (torch.cat([output.pooler_output[:, None], output.last_hidden_state], dim=1),)
