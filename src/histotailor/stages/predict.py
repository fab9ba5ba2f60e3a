"""Maps a few slides for the report, grades the patients whom a pathologist has, and explains some tiles."""

import json
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort.files import verified
from histotailor.inference.mapping import map_slide
from histotailor.inference.saliency import explained
from histotailor.inference.summaries import SlideSummary, summaries
from histotailor.models.card import ModelCard, model_name
from histotailor.models.model import Model
from histotailor.problems import Problem
from histotailor.report.maps import SUFFIXES, picture, write_map
from histotailor.report.pictures import Example, Examples
from histotailor.slides.slide import Slide
from histotailor.spreadsheet import read_csv, write_csv
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.labelled import Labelled
from histotailor.study.sources import files_of
from histotailor.study.study import Study
from histotailor.terminal import report
from histotailor.tiles.view import View
from histotailor.training.device import Device

AREAS = "areas.json"
MOST_EXPLAINED = 8


def run(study: Study) -> None:
    about, best = Labelled.load(), paths.MODELS / "best"
    paths.MAPS.mkdir(parents=True, exist_ok=True)
    if not about.classes:
        Examples(samples=[]).save(paths.MAPS / paths.EXAMPLES)
        return
    device, store, files = (
        Device.choose(study.local.device, study.workers),
        study.store("predict"),
        files_of(study),
    )
    load, name_of = cache(lambda folder: device.place(Model(folder))), cache(model_name)
    _explain(load(best), about).save(paths.MAPS / paths.EXAMPLES)

    slides, marks, records = pd.read_parquet(paths.TO_MAP), pd.read_parquet(paths.LABELS), {}
    for slide in slides.itertuples():
        folder, drawn = (
            _unseen_model(best, slide.patient),
            marks[(marks.source == slide.source) & (marks.outline != b"")],
        )
        key = (
            name_of(folder),
            slide.source,
            slide.path,
            slide.mpp,
            slide.mask,
            drawn[["label", "outline"]],
        )
        if not store.entry(key).exists() and not files[slide.source].exists():
            fix = "Mount it, and run `dvc repro --force --single-item predict`."
            report([Problem(slide.path, "is not on this machine, so it is not mapped", fix, blocks=False)])
            continue
        entry = store.resumable(
            key,
            partial(_map, partial(load, folder), name_of(folder), files[slide.source], slide, drawn, device),
        )
        name = f"{Path(slide.path).stem}.{slide.source[:8]}"
        for suffix in (*SUFFIXES, ".annotations.jpg") if slide.shown else ():
            if (file := entry / f"slide{suffix}").exists():
                link(file, paths.MAPS / f"{name}{suffix}")
        found = json.loads((entry / AREAS).read_bytes())
        records[name] = SlideSummary(
            slide=slide.path, source=slide.source, patient=slide.patient, key="", **found
        )
    if records:
        tables = summaries(records, ModelCard.load(best), key="")
        # A patient is graded only from all of their slides.
        read = (
            slides[slides.read]
            .groupby("patient")
            .agg(
                slides=("source", "size"), given_pattern=("pattern", "first"), given_grade=("grade", "first")
            )
        )
        write_csv(tables["slides"], paths.MAPS / "slides.csv")
        write_csv(
            tables["patients"].merge(read.reset_index(), on=["patient", "slides"]),
            paths.MAPS / "patients.csv",
        )
        study.tracker.log({"slides": len(records)})


def _unseen_model(best: Path, patient: str) -> Path:
    """`best`, or where the test patients rotate, its fold that was tested on this one."""
    card, splits = ModelCard.load(best), read_csv(paths.SPLITS)
    folds = splits.fold[(splits.patient == patient) & (splits.split == "test")].tolist()
    if not folds or card.fold in folds:
        return best
    return paths.MODELS / f"{card.provenance['method']}-{card.protocol}-fold{folds[0]}"


def _map(
    load: Any, name_of_model: str, file: Path, row: Any, drawn: pd.DataFrame, device: Device, folder: Path
) -> None:
    with Slide(verified(file, True, row.source), row.mpp) as slide:
        found = map_slide(
            load(), slide, enlarge=True, mask=row.mask, device=device
        )  # scan has judged its scale
        write_map(
            found, slide, load().card, name_of_model, lambda suffix: nullcontext(folder / f"slide{suffix}")
        )
        if len(drawn):
            outlines = sorted(
                zip(drawn.label, shapely.from_wkb(drawn.outline.to_numpy()), strict=True),
                key=lambda own: -own[1].area,
            )
            legend = {name: name for name in found.classes}
            picture(found, slide, outlines, legend, [slide.path.name, "Its annotations."]).save(
                folder / "slide.annotations.jpg", quality=90
            )
    (folder / AREAS).write_text(
        json.dumps({"areas": found.areas_mm2(), "doubts": [] if row.mask else found.tissue.warnings()})
    )


def _explain(model: Model, about: Labelled) -> Examples:
    """A tile of each class, from outside training where there is one."""
    views = {size: about.tiles(View("he", size)) for size in model.sizes_px}
    index = about.tiles().index
    chosen = (
        index.assign(seen=index.role == "train").sort_values(["seen", "digest"]).drop_duplicates("target")
    )
    samples = []
    for row in chosen.sort_values("target")[:MOST_EXPLAINED].itertuples():
        pictures = explained(
            model,
            {size: own.load([row.Index])[0].transpose(1, 2, 0) for size, own in views.items()},
            row.target,
        )
        if len(pictures) > 1:
            samples.append(
                Example.of(f"{row.label}: {', '.join(pictures)}", np.stack(list(pictures.values())), most=11)
            )
    return Examples(samples=samples)
