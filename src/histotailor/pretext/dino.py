"""DINO (Caron et al. 2021), to continue the pretraining of a vision transformer on the lab's own tiles.

Each crop of a tile, with its stains changed, predicts what a moving average of the network makes of the
other crop. DINOv2's KoLeo term (Oquab et al. 2023) keeps the tiles' features apart.
"""

from copy import deepcopy

import torch
from lightly.loss import DINOLoss, KoLeoLoss
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize
from torch.optim.swa_utils import get_ema_multi_avg_fn

from histotailor.pretext.base import Context, Pretext
from histotailor.pretext.siamese import mlp, two_crops
from histotailor.problems import refusal
from histotailor.settings import Settings
from histotailor.training.device import full_precision
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch

BOTTLENECK = 256
# The new head first learns alone, since its random gradients would spoil the published weights.
HEAD_ONLY_SHARE = 0.15


class DINOOptions(Settings):
    augment: Augmentation = Augmentation(
        flips=True, turns=True, crop=0.3, stain=0.6, brightness=0.2, contrast=0.3, saturation=0.3, hue=0.06
    )
    blocks: PositiveInt = 4  # only this many of the last blocks are trained
    prototypes: PositiveInt = 1024
    momentum: float = Field(default=0.99, ge=0, le=1)
    koleo: NonNegativeFloat = 0.1  # the weight of that term


class PrototypeHead(nn.Module):
    """Features [N, features] to their cosines [N, prototypes] with learnt directions."""

    def __init__(self, features: int, prototypes: int) -> None:
        super().__init__()
        self.projector = mlp(features, 4 * BOTTLENECK, BOTTLENECK)
        self.prototypes = nn.Parameter(torch.randn(prototypes, BOTTLENECK) / BOTTLENECK**0.5)

    def forward(self, features: Tensor) -> Tensor:
        return linear(normalize(self.projector(features)), normalize(self.prototypes)).float()


class DINO(Pretext):
    """Each crop predicts which prototypes a moving average of the network sees in the other."""

    Options = DINOOptions

    def __init__(self, context: Context, **options: object) -> None:
        super().__init__(context, **options)
        self.encoder.requires_grad_(False)
        self._blocks()[-self.options.blocks :].requires_grad_()
        self.head = PrototypeHead(self.encoder.features, self.options.prototypes)
        self.average = deepcopy(nn.Sequential(self.encoder, self.head)).requires_grad_(False)
        self.dino_loss, self.koleo_loss = DINOLoss(self.options.prototypes), KoLeoLoss()
        self.register_buffer("trains_blocks", torch.zeros(()))  # a buffer, so that a checkpoint holds it

    def _blocks(self) -> nn.ModuleList:
        """timm and transformers name them differently, and in both they are the longest list of modules."""
        network = self.encoder.network
        lists = [part for part in network.modules() if isinstance(part, nn.ModuleList | nn.Sequential)]
        if not getattr(network, "num_prefix_tokens", 0):
            raise refusal(f"encoder '{self.context.encoder.name}'", "is no vision transformer, as DINO needs")
        return nn.ModuleList(max(lists, key=len))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        crops = torch.cat(two_crops(self, batch))
        features = self.encoder(crops)
        features = features.detach().lerp(features, self.get_buffer("trains_blocks").to(features.dtype))
        targets, scores = self.average(crops), self.head(features)
        with full_precision(crops):
            loss, first_crops = self._cross_entropy(targets, scores), features[: len(batch.images)].float()
            koleo = self.koleo_loss(first_crops) if len(first_crops) > 1 else torch.zeros_like(loss)
        return {"loss": loss + self.options.koleo * koleo, "koleo": koleo}

    def _cross_entropy(self, targets: Tensor, scores: Tensor) -> Tensor:
        """Of each crop's scores against the other crop's targets. Both are [2N, prototypes]."""
        if self.training:
            return self.dino_loss(list(targets.chunk(2)), list(scores.chunk(2)))
        # In validation lightly's loss would move its centre, and wait for ranks that have no batch left.
        wanted = ((targets - self.dino_loss.center[0]) / self.dino_loss.teacher_temp).softmax(1)
        return cross_entropy(scores / self.dino_loss.student_temp, wanted.roll(len(targets) // 2, 0))

    def stepped(self, done: float) -> None:
        self.get_buffer("trains_blocks").fill_(done >= HEAD_ONLY_SHARE)
        weights = [*self.encoder.parameters(), *self.head.parameters()]
        pairs = [
            pair for pair in zip(self.average.parameters(), weights, strict=True) if pair[1].requires_grad
        ]
        get_ema_multi_avg_fn(self.options.momentum)(*map(list, zip(*pairs, strict=True)), 0)

    def examples(self, batch: Batch) -> tuple[Tensor, list[str]]:
        return torch.stack(two_crops(self, batch), 1), ["two crops of one tile"] * len(batch.targets)
