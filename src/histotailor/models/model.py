"""The saved model: a weighted mean of classifiers, each an encoder and a head."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from histotailor.models.card import LEAST_PROBABILITY, Member, ModelCard
from histotailor.models.heads import Head, load_head, softmax
from histotailor.problems import refusal

if TYPE_CHECKING:
    from histotailor.models.encoder import Encoder


class Model:
    """One classifier is an ensemble of one. A network is loaded only when there are pixels for it."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.card = ModelCard.load(Path(folder))
        self.sizes_px = sorted({member.size_px for member in self.card.members})
        for member in self.card.members:
            if lacking := [file.name for file in member.files(self.folder) if not file.is_file()]:
                raise refusal(folder, f"lacks {lacking[0]}", "Copy the model's whole folder.")
        self.heads = [load_head(member.files(self.folder)[1]) for member in self.card.members]
        self._encoders: dict[str, Encoder] = {}

    def encoder(self, member: Member) -> "Encoder":
        from histotailor.models.encoder import Encoder

        if member.method not in self._encoders:
            encoder = Encoder.restore(member.encoder, member.files(self.folder)[0])
            self._encoders[member.method] = encoder.eval().requires_grad_(False)
        return self._encoders[member.method]

    def probabilities(self, features: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """Calibrated [N, classes], from each member's features [N, features] of each of its test views."""
        mean = sum(
            member.weight * mean_over_views(head, views)
            for member, head, views in zip(self.card.members, self.heads, features, strict=True)
        )
        return softmax(np.log(np.maximum(mean, LEAST_PROBABILITY)) / self.card.temperature).astype(np.float32)

    def __call__(self, tiles: Mapping[int, Any]) -> Any:
        """The same tiles at each of `sizes_px`, as uint8 [N, 3, H, W], to a tensor of probabilities."""
        import torch

        features = []
        for member in self.card.members:
            encoder = self.encoder(member)
            images = torch.as_tensor(tiles[member.size_px]).to(encoder.mean.device) / 255
            turned = (images.rot90(turn, (2, 3)) for turn in range(member.test_views))
            features.append([encoder(view).float().numpy(force=True) for view in turned])
        return torch.from_numpy(self.probabilities(features))


def mean_over_views(head: Head, views: Sequence[np.ndarray]) -> np.ndarray:
    """Test-time augmentation: probabilities [N, classes], from the features of each quarter turn."""
    return np.mean([head.probabilities(features) for features in views], 0)
