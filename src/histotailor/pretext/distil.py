"""Feature distillation: a small student learns what a teacher sees in the lab's own tiles.

The student sees the teacher's crop in other colours and another orientation, and regresses the principal
components of the teacher's features. Its finer feature maps regress the teacher's patch tokens.
"""

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate, mse_loss

from histotailor.pretext.base import TARGETS, Context, Pretext
from histotailor.settings import Settings
from histotailor.training.augment import augment, cropped, mirror, symmetries
from histotailor.training.settings import Augmentation, InPlaceAugmentation
from histotailor.training.task import Batch, Plan


class DistilOptions(Settings):
    # How many crops the teacher sees. Each takes about 100 kB of memory while the targets are made.
    teacher_passes: int = Field(default=8192, ge=2, le=250_000)
    augment: InPlaceAugmentation = Augmentation(
        stain=0.7, brightness=0.35, contrast=0.8, saturation=0.7, hue=0.1, grey=0.1
    )
    token_weight: NonNegativeFloat = 0.25


class Distil(Pretext):
    """The student predicts its teacher's features of a crop, which it sees in other colours."""

    Options = DistilOptions
    tiles = "patches"
    needs_teacher = True

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        assert context.teacher_targets
        # Each is [draws, patches, ...]. They are no buffers, which ranks would exchange at every step.
        self.targets = load_file(context.teacher_targets / TARGETS)
        self.size_px = context.encoder.size_px or context.size_px
        self.head = nn.Linear(self.encoder.features, self.targets["features"].shape[2])
        widths, token_width = self.pyramid_widths(self.size_px), self.targets["tokens"].shape[2]
        # Of a convolutional network, the maps at an eighth and a sixteenth. A transformer has only its last.
        self.token_levels = [level for level in range(len(widths))[-3:-1] if widths[level]] or [-1]
        self.token_heads = nn.ModuleList(
            nn.Conv2d(widths[level], token_width, 1) for level in self.token_levels
        )
        for weight in (*self.head.parameters(), *self.token_heads.parameters()):
            nn.init.zeros_(weight)  # or their first errors would spoil the published weights

    def plan(self, index: pd.DataFrame, rng: np.random.Generator) -> Plan:
        """The target is the number of one of the patch's crops among all that the teacher saw."""
        draws, patches = self.targets["crops"].shape[:2]
        numbers = rng.integers(draws, size=len(index)) * patches + index.taught.to_numpy()
        return Plan(np.arange(len(index))[:, None], numbers)

    def lesson(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The student's images, and the teacher's features and tokens."""
        self.targets = {name: part.to(batch.images.device) for name, part in self.targets.items()}
        crops, features, tokens = (
            self.targets[name].flatten(0, 1)[batch.targets].float()
            for name in ("crops", "features", "tokens")
        )
        symmetry = symmetries(len(crops), crops.device)
        tiles = mirror(cropped(batch.images[:, 0].float(), crops, self.size_px).round().byte(), symmetry)
        images = augment(tiles, batch.stains[:, 0], self.options.augment, self.context.stain)
        return images, features, mirror(tokens, symmetry)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        # A CPU trains depthwise convolutions faster in float32 than in bfloat16.
        with torch.autocast("cpu", enabled=False):
            images, wanted_features, wanted_tokens = self.lesson(batch)
            features, maps = self.encoder.with_pyramid(images)
            parts = [
                head(maps[level]) for head, level in zip(self.token_heads, self.token_levels, strict=True)
            ]
            tokens = torch.stack(
                [interpolate(part, wanted_tokens.shape[2:], mode="bilinear") for part in parts]
            )
            feature_error = mse_loss(self.head(features).float(), wanted_features)
            token_error = mse_loss(tokens.sum(0).float(), wanted_tokens)
        loss = feature_error + self.options.token_weight * token_error
        return {"loss": loss, "feature_error": feature_error, "token_error": token_error}

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        tiles = interpolate(batch.images[:, 0] / 255, self.size_px, mode="bilinear", antialias=True)
        pictures = torch.stack([tiles, self.lesson(batch)[0]], 1)
        return pictures, ["a tile, and what the student sees"] * len(tiles)
