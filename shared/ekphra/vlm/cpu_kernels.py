"""Faster kernels for a SigLIP vision tower in bf16 on a CPU. The tower is most of a short answer's cost.

Batching does nothing for it, as one picture's 1,024 patches already fill the processor.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

ATTENTION = "ekphra_by_head"
TOWERS = ("idefics3_vision", "smolvlm_vision", "siglip_vision_model")


def speed_up(model: Any) -> None:
    """Any other tower is left as it is."""
    config: Any = getattr(model.config, "vision_config", None)
    if config is None or type(config).model_type not in TOWERS or config.hidden_act != "gelu_pytorch_tanh":
        return
    for module in list(model.modules()):
        mlp = getattr(module, "mlp", None)
        if mlp is not None and getattr(mlp, "config", None) is config and torch.backends.mkldnn.is_available():
            module.mlp = FusedMlp(mlp.fc1, mlp.fc2)
    if not torch.cpu._is_amx_tile_supported():  # for which torch's own attention has a fast path
        AttentionInterface.register(ATTENTION, attention_by_head)
        AttentionMaskInterface.register(ATTENTION, sdpa_mask)
        config._attn_implementation = ATTENTION


class FusedMlp(torch.nn.Module):
    """oneDNN applies GELU within the first product, and a picture at a time stays in the cache."""

    def __init__(self, first: torch.nn.Linear, second: torch.nn.Linear) -> None:
        super().__init__()
        self._first, self._second = (
            (torch.ops.mkldnn._reorder_linear_weight(one.weight.detach(), 1024), one.bias) for one in (first, second)
        )

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        linear = torch.ops.mkldnn._linear_pointwise
        hidden = (linear(picture, *self._first, "gelu", [], "tanh") for picture in states)
        return torch.stack([linear(one, *self._second, "none", [], "") for one in hidden])


def attention_by_head(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Plain products use the processor's bf16 instructions, and take half the time of torch's fused attention."""
    if attention_mask is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    pictures, heads, patches, width = query.shape
    output = query.new_empty(pictures, patches, heads, width)
    for picture in range(pictures):
        for head in range(heads):
            scores = (query[picture, head] * options["scaling"]) @ key[picture, head].T
            output[picture, :, head] = scores.softmax(-1) @ value[picture, head]
    return output, None
