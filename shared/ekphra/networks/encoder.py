"""The frozen image encoders. Each takes (batch, side, side, 3) bytes, and gives its pooled vector and then its grid."""

from typing import Any

import torch
from torch import Tensor, nn

from ekphra.models.config import EncoderConfig, Tower
from ekphra.models.downloads import tower_file


def load_encoder(config: EncoderConfig) -> nn.Module:
    return {"cnn": Cnn, "dinov2": Dinov2, "siglip": Siglip}[config.kind](config)


def _tower(kind: str, config: EncoderConfig, tower: Tower = "encoder") -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # it would list every unused weight of the other tower
    transformers.logging.disable_progress_bar()
    folder, network = tower_file(config, tower).parent, getattr(transformers, kind)
    shapes = network.config_class.from_pretrained(config.name, revision=config.revision)
    return network.from_pretrained(folder, config=shapes, use_safetensors=True)


class Transformer(nn.Module):
    def __init__(self, kind: str, config: EncoderConfig) -> None:
        super().__init__()
        self.tower = _tower(kind, config)


class Siglip(Transformer):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__("SiglipVisionModel", config)
        self.tower.head.attention = FixedQuery(self.tower.head.attention)
        self.cells = config.grid**2
        if config.side != self.tower.config.image_size:
            self.tower.embeddings = FewerPatches(self.tower.embeddings, config.grid)

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        output = self.tower(pixels.permute(0, 3, 1, 2).float() / 127.5 - 1)
        return (torch.cat([output.pooler_output[:, None], output.last_hidden_state[:, : self.cells]], dim=1),)


class FewerPatches(nn.Module):
    """SigLIP 2's input from a smaller picture, with no training: each patch takes the nearest trained position.

    The tower uses the tokens at a few fixed positions as registers (Darcet et al. 2024), and its output is poor without
    them. So they follow the grid, each with the patch that lies there.
    """

    REGISTERS = (55, 1, 183, 153)  # of the 196 positions, those with the largest activations that the grid lacks

    def __init__(self, embeddings: Any, grid: int) -> None:
        super().__init__()
        self.patch_embedding, self.position_embedding = embeddings.patch_embedding, embeddings.position_embedding
        trained = embeddings.image_size // embeddings.patch_size
        nearest = [int((step + 0.5) * trained / grid) for step in range(grid)]
        self.positions = [*(row * trained + column for row in nearest for column in nearest), *self.REGISTERS]
        under = (divmod(position, trained) for position in self.REGISTERS)
        self.patches = [
            *range(grid**2),
            *(row * grid // trained * grid + column * grid // trained for row, column in under),
        ]

    def forward(self, pixels: Tensor, **unused: object) -> Tensor:
        return (
            self.patch_embedding(pixels).flatten(2).mT[:, self.patches] + self.position_embedding.weight[self.positions]
        )


class FixedQuery(nn.Module):
    """The same attention for one unchanging query, with no key or value made for each cell."""

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, probe: Tensor, grid: Tensor, values: Tensor) -> tuple[Tensor]:
        attention = self.attention
        query, key, value = attention.in_proj_weight.view(3, attention.num_heads, attention.head_dim, -1)
        query_bias, _, value_bias = attention.in_proj_bias.view(3, attention.num_heads, -1)
        sought = torch.einsum("hs,hsw->hw", query @ probe[0, 0] + query_bias, key) / attention.head_dim**0.5
        gathered = torch.einsum("hw,bcw->bhc", sought, grid).softmax(dim=2) @ values
        return (attention.out_proj((torch.einsum("bhw,hsw->bhs", gathered, value) + value_bias).flatten(1))[:, None],)


class SiglipText(nn.Module):
    """Takes token ids, and gives a unit vector."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.siglip = _tower("SiglipTextModel", config, "text")

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        return (nn.functional.normalize(self.siglip(tokens).pooler_output),)


class Dinov2(Transformer):
    mean: Tensor
    spread: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__("Dinov2Model", config)
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406])[:, None, None])  # ImageNet's
        self.register_buffer("spread", 255 * torch.tensor([0.229, 0.224, 0.225])[:, None, None])

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (self.tower((pixels.permute(0, 3, 1, 2) - self.mean) / self.spread).last_hidden_state,)


class Cnn(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        import timm

        super().__init__()
        name, weights = (
            f"hf-hub:{config.name}@{config.revision}",
            {"source": "", "file": str(tower_file(config, "encoder"))},
        )
        self.cnn = timm.create_model(name, True, pretrained_cfg_overlay=weights, num_classes=0, global_pool="")
        colours = timm.data.resolve_model_data_config(self.cnn)
        self.register_buffer("mean", 255 * torch.tensor(colours["mean"]))
        self.register_buffer("spread", 255 * torch.tensor(colours["std"]))

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        grid = self.cnn(((pixels.float() - self.mean) / self.spread).permute(0, 3, 1, 2)).flatten(2).mT
        tokens = torch.cat([grid.mean(dim=1, keepdim=True), grid], dim=1)
        return (tokens.sign() * tokens.abs().sqrt(),)  # a few channels fire very hard, and would drown the rest
