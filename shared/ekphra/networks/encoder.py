"""The frozen image encoders. Each takes (batch, side, side, 3) bytes, and gives its pooled vector and then its grid."""

import torch
from torch import Tensor, nn

from ekphra.config import EncoderConfig


def load_encoder(config: EncoderConfig) -> nn.Module:
    return Cnn(config) if config.name.startswith("timm/") else Siglip(config)


def _tower(kind: str, config: EncoderConfig) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()  # it would list every unused weight of the other tower
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(config.name, revision=config.revision, use_safetensors=True)


class Siglip(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.siglip = _tower("SiglipVisionModel", config)

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        output = self.siglip(pixels.permute(0, 3, 1, 2).float() / 127.5 - 1)
        return (torch.cat([output.pooler_output[:, None], output.last_hidden_state], dim=1),)


class SiglipText(nn.Module):
    """Takes token ids, and gives a unit vector."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.siglip = _tower("SiglipTextModel", config)

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        return (nn.functional.normalize(self.siglip(tokens).pooler_output),)


class Cnn(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        import timm

        super().__init__()
        self.cnn = timm.create_model(f"hf-hub:{config.name}@{config.revision}", True, num_classes=0, global_pool="")
        colours = timm.data.resolve_model_data_config(self.cnn)
        self.register_buffer("mean", 255 * torch.tensor(colours["mean"]))
        self.register_buffer("spread", 255 * torch.tensor(colours["std"]))

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        grid = self.cnn(((pixels.float() - self.mean) / self.spread).permute(0, 3, 1, 2)).flatten(2).mT
        tokens = torch.cat([grid.mean(dim=1, keepdim=True), grid], dim=1)
        return (tokens.sign() * tokens.abs().sqrt(),)  # a few channels fire very hard, and would drown the rest
