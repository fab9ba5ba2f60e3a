"""What the methods need cut, and whether the cohort can give it. This is settled before anything trains."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from histotailor.cohort.cohort import IHC, Cohort
from histotailor.cohort.labelling import require_fit
from histotailor.models.settings import LARGEST_VIEW_PX
from histotailor.problems import Problems
from histotailor.slides.pair import FEWEST_ALIGNED, LARGEST_SHIFT_UM, open_pair
from histotailor.slides.slide import ENLARGEMENT, Slide
from histotailor.study import paths
from histotailor.study.method_profiles import MethodProfile
from histotailor.study.methods import method_settings
from histotailor.study.sources import cohort_locations, mask_store
from histotailor.study.study import Study
from histotailor.tiles.view import View


class CuttingPlan(NamedTuple):
    """The views to cut of each set of unlabelled tiles, and of the labelled ones."""

    sets: dict[str, set[View]]
    labelled: set[View]  # the study's own, and those of the methods that fine-tune
    needs_stains: bool  # of the labelled tiles
    takes_ihc: bool  # whether a method reads the labelled places on the IHC slides


def gather(
    study: Study, cohort: Cohort, profiles: dict[str, MethodProfile], problems: Problems
) -> CuttingPlan:
    params, tasks = study.params, {name: profile for name, profile in profiles.items() if profile.tile_set}
    he, ihc = (View(stain, params.tile.size_px) for stain in ("he", "ihc"))
    trains = any(method_settings(params, name).trains_encoder for name in params.methods)
    takes_ihc = any(params.encoder_of(name).stain == "ihc" for name in params.methods)
    needs, views = CuttingPlan({name: set() for name in paths.SETS}, {he}, trains, takes_ihc), {he}
    for name in params.methods:
        method, where = method_settings(params, name), f"methods.{name}"
        view = method.encoder.view(cohort.size_um, params.tile.size_px)
        views.add(view)
        if method.trains_encoder:
            needs.labelled.add(view)
        if method.encoder.is_whitened or method.fits_on_unlabelled:
            needs.sets["patches"] |= {he, view}
        teacher_views = {
            params.encoder_of(teacher).view(cohort.size_um, params.tile.size_px)
            for teacher in params.teachers_of(name)
        }
        views |= teacher_views
        needs.sets["patches"] |= teacher_views
        if any(taught.stain == "ihc" for taught in teacher_views):
            problems.block(where, "has a teacher that takes IHC", "Choose one that takes H&E.")
        if (widest_px := max(each.size_px for each in (view, *teacher_views))) > LARGEST_VIEW_PX:
            cause = f"would read each tile at {widest_px} px, and the limit is {LARGEST_VIEW_PX}"
            problems.block(where, cause, "Lower tile.size_um, or raise the encoder's mpp.")
        if view.stain == "ihc":
            if name in tasks or name in (params.ensemble.members or ()):
                problems.block(where, "takes IHC, so it can have no task and be in no ensemble")
            without = cohort.labels.path[cohort.labels.ihc_source == ""]
            if len(without) or (cohort.files.ihc == "").all():
                cause = f"takes IHC, and {next(iter(without), 'the cohort')} has none"
                problems.block(where, cause, "Add an ihc column to the slide table, or remove the method.")
        if name in tasks:
            kind, needs_ihc = tasks[name].tile_set, tasks[name].needs_ihc
            needs.sets[kind] |= {he, ihc} if needs_ihc else {he}
            if needs_ihc and (cohort.pretraining_files().ihc == "").all():
                cause = "learns from IHC, and no slide outside the test set has any"
                problems.block(where, cause, "Add an ihc column to the slide table, or remove the method.")
            if kind == "zooms":
                _require_room(study, cohort.pretraining_files(), where, problems)
    if not params.cohort.allow_enlarging:
        _refuse_enlarging(study, cohort.files[cohort.files.is_slide], views, problems)
    _require_right_frames(study, cohort, problems)
    if any(view.stain == "ihc" for view in views | needs.sets["patches"]):
        _require_registered(
            study, cohort.files[(cohort.files.ihc_source != "") & cohort.files.mpp.notna()], problems
        )
    return needs


def with_views(rows: pd.DataFrame, views: set[View], size_px: int, keep_ihc: bool = False) -> pd.DataFrame:
    """The rows to cut, with their `views`. The study's own size comes first, and H&E before IHC."""
    ordered = sorted(views, key=lambda view: (view.size_px != size_px, view.size_px, view.stain))
    if not keep_ihc and all(view.stain == "he" for view in views):
        rows = rows.assign(**dict(zip(IHC, ("", np.nan), strict=True)))
    return rows.assign(views=" ".join(map(str, ordered))).iloc[: len(rows) if views else 0]


def _refuse_enlarging(study: Study, slides: pd.DataFrame, views: set[View], problems: Problems) -> None:
    finest = study.params.tile.size_um / max(view.size_px for view in views)
    for slide in slides[slides.mpp > finest * ENLARGEMENT].itertuples():
        cause = f"has {slide.mpp:.3g} µm pixels, so tiles at {finest:.3g} would enlarge it by over 10%"
        problems.block(
            slide.path,
            cause,
            "Raise tile.size_um or an encoder's mpp, exclude it, or set cohort.allow_enlarging.",
        )


def _require_right_frames(study: Study, cohort: Cohort, problems: Problems) -> None:
    """Of slides with bounds. The label stage checks the others' scale, when it has their tissue."""
    store, where, labels = study.store("needs"), cohort_locations(study), cohort.labels
    bounded = (
        cohort.files[(cohort.files.origin_x != 0) | (cohort.files.origin_y != 0)]
        .dropna(subset="mpp")
        .set_index("path")
    )
    for path, drawn in labels[labels.path.isin(bounded.index) & (labels.outline != b"")].groupby("path"):
        if (file := where.locate(bounded.location[path], True)).exists():
            with problems.gathering():
                store.resumable(
                    drawn[["source", "mpp", "mask", "outline", "frame", "trust"]],
                    partial(_require_fit, study, file, drawn),
                )


def _require_fit(study: Study, file: Path, drawn: pd.DataFrame, _: Path) -> None:
    with Slide(file, drawn.mpp.iloc[0]) as slide:
        mask = mask_store(study).mask(slide, drawn.source.iloc[0], drawn["mask"].iloc[0])
        require_fit(slide, mask.tissue, drawn)


def _require_room(study: Study, files: pd.DataFrame, where: str, problems: Problems) -> None:
    fields, slides = study.params.zooms.fields_um, files[files.is_slide]
    room = (np.minimum(slides.width, slides.height) * slides.mpp).max()
    if not room > fields[-1]:
        found = f"the largest slide is {room:.0f} µm across" if len(slides) else "the cohort has no slides"
        cause = f"has no room for a {fields[-1]:,g} µm view: {found}"
        problems.block(where, cause, "Narrow zooms.fields_um, or remove the method.")
    elif slides.mpp.max() * study.params.tile.size_px > fields[0] * ENLARGEMENT:
        cause = f"would enlarge {slides.path[slides.mpp.idxmax()]} for a {fields[0]:g} µm view"
        problems.block(where, f"{cause}, and blur would give the answer away", "Widen zooms.fields_um.")


def _require_registered(study: Study, pairs: pd.DataFrame, problems: Problems) -> None:
    store, where = study.store("needs"), cohort_locations(study)
    for pair in pairs.itertuples():
        he, ihc = (where.locate(location, True) for location in (pair.location, pair.ihc))
        if not (he.exists() and ihc.exists()):
            continue  # not mounted, so it cannot be cut either
        key = (pair.source, pair.mpp, pair.mask, pair.ihc_source, pair.ihc_mpp)
        entry = store.resumable(key, partial(_measure_alignment, study, pair, he, ihc))
        if (share := float((entry / "share").read_text())) < FEWEST_ALIGNED:
            cause = f"is not registered to {pair.path}: {share:.0%} of the places tried lie within"
            fix = "Register it to the H&E slide, or empty its cell in the ihc column."
            problems.block(pair.ihc, f"{cause} {LARGEST_SHIFT_UM} µm", fix)


def _measure_alignment(study: Study, pair: Any, he: Path, ihc: Path, folder: Path) -> None:
    with open_pair(he, pair.mpp, ihc, pair.ihc_mpp) as slides:
        tissue = mask_store(study).mask(slides.he, pair.source, pair.mask).tissue
        (folder / "share").write_text(str(slides.aligned_share(tissue)))
