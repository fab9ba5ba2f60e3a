"""An encoder whose weights are fixed, so that its features can be stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from histotailor.features.embedding import Extractor
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import FeatureStore
from histotailor.models.settings import EncoderSettings
from histotailor.store import digest, seeded_rng
from histotailor.tiles.view import View
from histotailor.training.hardware import Hardware

if TYPE_CHECKING:
    from torch import Tensor

    from histotailor.models.encoder import Encoder

# One pass of the network does not depend on these, so a whitened encoder and its control share their passes.
NOT_OF_A_PASS = {"variants", "whiten", "licence", "revision", "mixed_precision"}


@dataclass(frozen=True)
class FrozenEncoder:
    """Each pass of its network is an extractor. The network is loaded when the first tile is missing."""

    settings: EncoderSettings
    weights: Path
    view: View
    hardware: Hardware
    turns: int = 1  # how many quarter turns of a tile it is shown
    is_finetuned: bool = False
    load: "Callable[[], Encoder] | None" = None  # for a caller that keeps the network

    @cached_property
    def precision(self) -> str:
        """Full unless it trained in mixed or asks for that: rounding can swamp a weak encoder's features."""
        is_mixed = self.is_finetuned or self.settings.mixed_precision
        return self.hardware.mixed_precision if is_mixed else "float32"

    @cached_property
    def key(self) -> str:
        network = self.settings.model_dump(mode="json", exclude=NOT_OF_A_PASS)
        return digest(network, self.weights, self.view, self.precision)

    def extractor(self, variant: int, turn: int = 0) -> Extractor:
        def forward(images: "Tensor") -> "Tensor":
            return self.network.of_variant(images.rot90(turn, (2, 3)), variant)

        return Extractor(digest(self.key, variant, turn), self.view, partial(self.run, forward))

    def perturbed_extractor(self, draw: int) -> Extractor:
        """A pass of a randomly changed tile. The change depends on the tile's pixels and on `draw` alone."""

        def extract(images: np.ndarray) -> np.ndarray:
            from histotailor.features.perturbations import perturbed

            generators = [seeded_rng(draw, image.tobytes()) for image in images]
            return self.run(lambda tiles: self.network.of_variant(perturbed(tiles, generators), 0), images)

        return Extractor(digest(self.key, "perturbed", draw), self.view, extract)

    def token_extractor(self) -> Extractor:
        """Every token's features, end to end."""
        run = partial(self.run, lambda images: self.network.tokens(images))
        return Extractor(digest(self.key, "tokens"), self.view, run)

    def extractors(self) -> list[Extractor]:
        """The passes that `read` needs."""
        variants = range(self.settings.variants)
        return [self.extractor(variant, turn) for turn in range(self.turns) for variant in variants]

    def read(
        self, store: FeatureStore, places: PlacesToEmbed, rows: slice = slice(None), turn: int = 0
    ) -> np.ndarray:
        """Stored features [N, features], as the mean over its variants and before any whitening."""
        keys = [self.extractor(variant, turn).key for variant in range(self.settings.variants)]
        passes = [store.table(key, places).read(places.ids[rows]) for key in keys]
        return np.mean(passes, 0) if len(passes) > 1 else passes[0]

    def read_turns(self, store: FeatureStore, places: PlacesToEmbed, rows: slice) -> list[np.ndarray]:
        return [self.read(store, places, rows, turn) for turn in range(self.turns)]

    @cached_property
    def network(self) -> "Encoder":
        from histotailor.models.encoder import Encoder

        encoder = self.load() if self.load else Encoder.restore(self.settings, self.weights)
        return self.hardware.device.place(encoder).eval()

    def run(self, forward: "Callable[[Tensor], Tensor]", images: np.ndarray) -> np.ndarray:
        """Applies a function of images [N, 3, H, W] in [0, 1] to uint8 [N, H, W, 3], in this precision."""
        import torch

        device = replace(self.hardware.device, precision=getattr(torch, self.precision))
        with torch.no_grad(), device.autocast():
            return forward(device.send(images.transpose(0, 3, 1, 2)) / 255).flatten(1).float().cpu().numpy()
