"""An encoder with a linear layer, in torch: what fine-tuning trains, and what Grad-CAM looks into."""

from typing import Self

import torch
from torch import Tensor, nn

from histotailor.models.encoder import Encoder
from histotailor.models.heads import LinearHead


class Float32Linear(nn.Linear):
    def forward(self, features: Tensor) -> Tensor:
        # Not a matrix product, which autocast would round to a few digits.
        return (features.float()[:, None] * self.weight).sum(2) + self.bias


class Classifier(nn.Module):
    def __init__(self, encoder: Encoder, classes: int, dropout: float = 0) -> None:
        super().__init__()
        self.encoder = encoder
        self.dropout = nn.Dropout(dropout)
        self.head = Float32Linear(encoder.features, classes)

    @classmethod
    def with_head(cls, encoder: Encoder, head: LinearHead) -> Self:
        classifier = cls(encoder, len(head.bias))
        classifier.head.load_state_dict({name: torch.tensor(part) for name, part in head._asdict().items()})
        return classifier.to(encoder.mean.device).eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        """Images in [0, 1] to float32 logits [N, classes]."""
        return self.head(self.dropout(self.encoder(images)))

    def fitted_head(self) -> LinearHead:
        return LinearHead(self.head.weight.numpy(force=True), self.head.bias.numpy(force=True))
