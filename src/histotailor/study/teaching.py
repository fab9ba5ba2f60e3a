"""Makes a student's targets: what its teacher sees in crops of the pool's patches."""

import math
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from sklearn.decomposition import PCA

from histotailor.features.embedding import embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.store import FeatureStore
from histotailor.features.teacher_passes import TeacherTargets, crop_extractor
from histotailor.features.whitening import Whitening
from histotailor.models.card import WEIGHTS, WHITENING, EncoderCard
from histotailor.pretext.base import TARGETS, TAUGHT_PLACES
from histotailor.problems import refusal
from histotailor.store import digest
from histotailor.study import paths
from histotailor.study.costs import timed_entry
from histotailor.study.patches import patch_places, pool_patches
from histotailor.study.study import Study

MOST_CROPS = 16  # of one patch
COMPONENTS = 256  # of the teacher's features, which the student learns


def teacher_targets(study: Study, teacher_folder: Path, size_um: float | None, passes: int) -> Path:
    """The store's folder of about that many targets. A small pool gives several crops of each patch."""
    settings = EncoderCard.load(teacher_folder).encoder
    view = settings.view(size_um, study.params.tile.size_px)
    if not (patches := pool_patches(view, passes)):
        cause = "no patient outside the test set has patches for a teacher to see"
        raise refusal("patches", cause, f"See {paths.TILES}/patches/thumbnails.")
    patches = patches.with_rows(patches.index.sort_values("digest").drop_duplicates(["source", "x", "y"]))
    teacher = FrozenEncoder(settings, teacher_folder / WEIGHTS, view, study.hardware)
    draws = min(MOST_CROPS, math.ceil(passes / len(patches)))
    extractors = [crop_extractor(teacher, draw) for draw in range(draws)]
    store, places = FeatureStore(study.store_folder("features")), patch_places(patches)
    whitening_file = teacher_folder / WHITENING

    def build(folder: Path) -> None:
        embed(extractors, [places], store, study.hardware, "The teacher's passes")
        tables = (store.table(extractor.key, places).read(places.ids) for extractor in extractors)
        crops, features, tokens = TeacherTargets.of_stored(
            np.concatenate([*tables]), teacher.network.features
        )
        whitening = (
            Whitening.load(whitening_file) if settings.is_whitened else Whitening.standardising(features)
        )
        components = PCA(min(COMPONENTS, *features.shape), svd_solver="randomized", random_state=0)
        features = components.fit_transform(whitening.apply(features))
        tokens = tokens - tokens.mean((0, 2, 3), keepdims=True)
        arrays = {"crops": crops, "features": _unit_variance(features), "tokens": _unit_variance(tokens)}
        by_draw = {name: part.reshape(draws, len(places), *part.shape[1:]) for name, part in arrays.items()}
        save_file({name: np.ascontiguousarray(part) for name, part in by_draw.items()}, folder / TARGETS)
        patches.index[["source", "x", "y"]].to_parquet(folder / TAUGHT_PLACES, index=False)

    key = (
        [store.folder_of(extractor.key).name for extractor in extractors],
        settings.is_whitened and digest(whitening_file),
        patches.index[["digest", "source", "x", "y"]],
    )
    return timed_entry(study.store("teaching"), key, build, study.hardware)


def _unit_variance(values: np.ndarray) -> np.ndarray:
    """Over all values together, so that large components stay large. Half precision is ample for a target."""
    return (values / (values.std() or 1)).astype(np.float16)
