"""Predicts the phrases of people's captions for an image."""

from torch import Tensor, nn

from ekphra.models.config import EncoderConfig, RerankerConfig
from ekphra.networks.layers import PooledProjection


class Reranker(nn.Module):
    """CIDEr is close to a dot product with the references' n-gram vectors, so it need only predict their mean."""

    def __init__(self, config: RerankerConfig, encoder: EncoderConfig, phrases: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            PooledProjection(encoder.width, config.width, 0.15),
            nn.GELU(),
            nn.Dropout(0.2),
            nn.Linear(config.width, config.rank),
            nn.LayerNorm(config.rank),
        )
        self.phrases = nn.Linear(config.rank, phrases)
        nn.init.normal_(self.phrases.weight, std=0.012)

    def logits(self, tokens: Tensor) -> Tensor:
        return self.phrases(self.body(tokens)).float()

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        return (self.logits(tokens).clamp(max=0).exp(),)
