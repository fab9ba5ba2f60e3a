"""Classifiers, and the saved model that weighs them."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from histotailor.models.card import Member, ModelCard
from histotailor.models.encoder import Encoder


class Classifier(nn.Module):
    def __init__(self, encoder: Encoder, classes: int, dropout: float = 0) -> None:
        super().__init__()
        self.encoder = encoder
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(encoder.features, classes)

    def forward(self, images: Tensor) -> Tensor:
        """Images in [0, 1] to float32 logits [N, classes]."""
        features = self.dropout(self.encoder(images)).float()
        # Not a matrix product, which autocast would round to a few digits.
        return (features[:, None] * self.head.weight).sum(2) + self.head.bias

    def probabilities(self, tiles: Tensor, views: int) -> Tensor:
        """uint8 [N, 3, H, W] to [N, classes], averaged over the first `views` quarter turns."""
        images = tiles / 255
        return torch.stack([self(images.rot90(turn, (2, 3))).softmax(1) for turn in range(views)]).mean(0)


class Model(nn.Module):
    """Weighted classifiers and their card. One classifier is an ensemble of one."""

    def __init__(self, folder: str | Path) -> None:
        super().__init__()
        self.card = ModelCard.load(Path(folder))
        self.members: list[tuple[Member, Classifier]] = []
        for member in self.card.members:
            classifier = Classifier(Encoder.blank(member.encoder), len(self.card.classes))
            classifier.load_state_dict(load_file(Path(folder) / f"{member.method}.safetensors"))
            self.add_module(f"member_{len(self.members)}", classifier)
            self.members.append((member, classifier))
        self.eval().requires_grad_(False)

    def forward(self, tiles: Tensor) -> Tensor:
        """uint8 [N, 3, size_px, size_px] to the probabilities [N, classes] of the card's classes."""
        votes = [member.weight * net.probabilities(tiles, member.test_views) for member, net in self.members]
        return torch.stack(votes).sum(0)
