"""Rough sizes of a run before it starts: its labelled tiles, its disk and its time."""

import math
import time
from collections.abc import Collection

import numpy as np
import pandas as pd
import shapely
from threadpoolctl import threadpool_limits

from histotailor.cohort.labelling import visible_parts
from histotailor.slides.tissue import LARGEST_MASK_PX, MASK_MPP
from histotailor.study import whitening
from histotailor.study.methods import method_settings
from histotailor.study.scanning import Scan
from histotailor.study.study import Study
from histotailor.training.hardware import cpu_has_bfloat16

# Bytes for each pixel of real H&E, and the share of a slide that is usually tissue.
JPEG_BYTES, PNG_BYTES, TISSUE_SHARE = 0.86, 2.3, 0.35
# Networks reach about this share of the speed of a matrix product, and bfloat16 gains about this much.
EFFICIENCY, BFLOAT16_GAIN = 0.7, 2.3
TRAINING_PASSES = 3  # a backward pass costs two forward ones
# Seconds of one core: for a pixel of an image that is cut or augmented, and for a pixel of a mask.
IMAGE_PIXEL_SECONDS, MASK_PIXEL_SECONDS = 1.5e-7, 1.5e-7
TEACHER_PASS_BYTES = 40_000
START_SECONDS, NETWORK_START_SECONDS = 1.5, 6


def tiles_of_labels(labels: pd.DataFrame, study: Study) -> np.ndarray:
    """How many each label gives."""
    outlines = shapely.from_wkb(labels.outline.where(labels.outline != b"", None).to_numpy())
    drawn = np.flatnonzero(shapely.area(outlines) > 0)
    visible, names = outlines.copy(), labels.label.to_numpy()
    for rows in labels.iloc[drawn].groupby(["source", "reader"]).indices.values():
        visible[drawn[rows]] = visible_parts(names[drawn[rows]], outlines[drawn[rows]])
    areas = np.nan_to_num(shapely.area(visible) * (labels.mpp / study.params.tile.size_um) ** 2)
    if count := study.params.label.centres:
        areas = (areas > 0) * count / labels.groupby(["source", "label"]).label.transform("size")
    counts = np.where(areas > 0, areas, np.maximum(shapely.get_num_geometries(outlines), 1))
    return counts / labels.groupby("source").reader.transform("nunique").to_numpy()


def disk_bytes(study: Study, found: Scan, labelled: float) -> float:
    params = study.params
    total = labelled * PNG_BYTES * sum(view.size_px**2 for view in found.needs.labelled)
    total += _mask_pixels(found) * JPEG_BYTES * TISSUE_SHARE / 2
    for name, count in _images(study, found).items():
        per_pixel = PNG_BYTES if getattr(params, name).lossless else JPEG_BYTES
        total += count * per_pixel * sum(view.size_px**2 for view in found.needs.sets[name])
    for name, profile in found.profiles.items():
        method = method_settings(params, name)
        fits = params.split.folds * len(params.budgets) * method.trains_encoder * bool(labelled)
        vectors = labelled * (method.encoder.variants + 1) * method.has_frozen_protocol
        vectors += _whitening_passes(study, found) * method.encoder.is_whitened
        total += profile.teacher_passes * TEACHER_PASS_BYTES
        total += 4 * (profile.parameter_count * (1 + fits) + profile.feature_count * vectors)
    return total


def cpu_seconds(study: Study, found: Scan, labelled: float, stages: Collection[str]) -> float:
    """How long those stages would take on this machine's cores, with nothing in the store."""
    params, images = study.params, _images(study, found)
    flops, mixed = _flops_of_one_core() * EFFICIENCY, BFLOAT16_GAIN if cpu_has_bfloat16() else 1
    image_seconds = params.tile.size_px**2 * IMAGE_PIXEL_SECONDS
    work = {"masks": _mask_pixels(found) * MASK_PIXEL_SECONDS, "label": labelled * image_seconds}
    work |= {
        f"tile@{name}": count * image_seconds * len(found.needs.sets[name]) for name, count in images.items()
    }
    frozen_seconds = {}
    for name, profile in found.profiles.items():
        method = method_settings(params, name)
        encoder, tuning = method.encoder, method.finetune
        view_px = encoder.view(found.cohort.size_um, params.tile.size_px).size_px
        pass_seconds = profile.flops * math.ceil(view_px / (encoder.size_px or view_px)) ** 2 / flops
        frozen = frozen_seconds[name] = pass_seconds / (mixed if encoder.mixed_precision else 1)
        step = TRAINING_PASSES * encoder.variants * pass_seconds / mixed + image_seconds
        samples = (
            method.pretrain.epochs * (method.pretrain.samples or images[profile.tile_set])
            if profile.tile_set
            else 0
        )
        # Most tasks show the network two images, or add a decoder.
        work[f"pretrain@{name}"] = (
            2 * samples * step + _whitening_passes(study, found) * frozen * encoder.is_whitened
        )
        embedded = labelled * method.has_frozen_protocol + images["patches"] * method.fits_on_unlabelled
        work[f"embed@{name}"] = embedded * encoder.variants * frozen * bool(labelled)
        fits = params.split.folds * len(params.budgets) * (1 + tuning.refit) * method.trains_encoder
        work[f"finetune@{name}"] = fits * tuning.epochs * (tuning.samples or labelled) * step * bool(labelled)
    for name, profile in found.profiles.items():
        if teacher := params.method(name).teacher:
            work[f"pretrain@{name}"] += profile.teacher_passes * frozen_seconds[teacher]
    with_networks = sum("@" in name and bool(work.get(name)) for name in stages)
    starts = START_SECONDS * len(stages) + NETWORK_START_SECONDS * with_networks
    return starts + sum(work.get(name, 0) for name in stages) / study.workers


def _images(study: Study, found: Scan) -> dict[str, float]:
    """How many each set of unlabelled tiles would have, in each view."""
    params, files = study.params, found.cohort.files
    slides, tile_images = files[files.is_slide], 0 if files.is_slide.any() else len(files)
    region_um = params.tile.size_um * params.regions.cells
    regions = slides.width * slides.height * TISSUE_SHARE * (slides.mpp / region_um) ** 2
    regions = regions.clip(upper=params.regions.max_per_slide).sum() + tile_images
    return {
        "regions": regions * (params.regions.cells**2 + 1),
        "zooms": len(slides) * params.zooms.per_slide * len(params.zooms.fields_um),
        "patches": len(slides) * params.patches.per_slide + tile_images,
    }


def _whitening_passes(study: Study, found: Scan) -> float:
    return min(whitening.MOST_PATCHES, _images(study, found)["patches"]) * (1 + whitening.PERTURBATIONS)


def _mask_pixels(found: Scan) -> float:
    slides = found.cohort.files[found.cohort.files.is_slide]
    return (slides.width * slides.height * (slides.mpp / MASK_MPP) ** 2).clip(upper=LARGEST_MASK_PX).sum()


def _flops_of_one_core(side: int = 768) -> float:
    matrix, seconds = np.ones((side, side), np.float32), []
    with threadpool_limits(1):
        for _ in range(5):
            start = time.perf_counter()
            matrix @ matrix
            seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
