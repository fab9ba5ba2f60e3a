"""Ding's `contained`, asked of every tile and region in a batch, under a sigmoid loss (Zhai et al. 2023)."""

from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from histotailor.pretext.contrastive import ContrastiveOptions
from histotailor.pretext.match import Match
from histotailor.training.task import Batch

EVEN_ODDS = 0.7  # the cosine at which a tile is as likely inside as not


class ContainedPairsOptions(ContrastiveOptions):
    temperature: PositiveFloat = 0.1


class ContainedPairs(Match):
    """For each tile and each of the batch's regions: does the tile lie inside it?"""

    Options = ContainedPairsOptions

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = (self.cosines(self.augmented(batch)) - EVEN_ODDS) / self.options.temperature
        is_inside = (batch.targets[:, None] == batch.targets).float()
        return {
            "loss": binary_cross_entropy_with_logits(logits, is_inside) * len(logits),
            "accuracy": is_inside.gather(1, logits.argmax(1, keepdim=True)).mean(),  # of the likeliest region
        }
