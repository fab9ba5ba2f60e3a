"""Learns an encoder's whitening from a sample of the pool's patches."""

from pathlib import Path

import numpy as np

from histotailor.features.embedding import embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.store import FeatureStore
from histotailor.features.whitening import Whitening
from histotailor.models.card import WEIGHTS, WHITENING, EncoderCard
from histotailor.problems import refusal
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.costs import timed_entry
from histotailor.study.patches import patch_places, pool_patches
from histotailor.study.study import Study
from histotailor.terminal import console
from histotailor.tiles.tiles import Tiles

MOST_PATCHES = 1024
PERTURBATIONS = 3  # of each patch


def add_whitening(
    study: Study, method: str, encoder_folder: Path, size_um: float | None
) -> tuple[Path, Tiles]:
    """Puts the whitening in the encoder's folder, and returns its entry in the store and its patches."""
    settings = EncoderCard.load(encoder_folder).encoder
    view = settings.view(size_um, study.params.tile.size_px)
    if not (patches := pool_patches(view, MOST_PATCHES)):
        cause = "no patient outside the test set has patches to learn its whitening from"
        raise refusal(f"methods.{method}", cause, f"See {paths.TILES}/patches/thumbnails.")
    patches = patches.with_rows(patches.index.sort_values("digest"))
    encoder = FrozenEncoder(settings, encoder_folder / WEIGHTS, view, study.hardware)
    passes = encoder.extractors()
    if len(passes) == 1:  # or else its own variants serve
        passes += map(encoder.perturbed_extractor, range(PERTURBATIONS))
    store, places = FeatureStore(study.store_folder("features")), patch_places(patches)

    def build(folder: Path) -> None:
        embed(passes, [places], store, study.hardware, f"Whitening {method}")
        variants = [store.table(extractor.key, places).read(places.ids) for extractor in passes]
        tiles = variants[0] if settings.variants == 1 else None
        Whitening.learn(np.stack(variants, 1), tiles).save(folder / WHITENING)

    key = ([store.folder_of(extractor.key).name for extractor in passes], patches.index[["digest"]])
    entry = timed_entry(study.store("whitening"), key, build, study.hardware)
    link(entry / WHITENING, encoder_folder / WHITENING)
    console.print(f"The whitening of {method} is from {len(patches):,} unlabelled patches.")
    return entry, patches
