"""Maps a few slides for the report, grades the patients whom a pathologist has, and explains some tiles."""

import json
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import shapely

from histotailor.cohort.files import verified
from histotailor.inference.mapping import SlideMapper
from histotailor.inference.summaries import SlideSummary, summaries
from histotailor.models.card import ModelCard, model_name
from histotailor.models.model import Model
from histotailor.problems import Problem
from histotailor.report.maps import SUFFIXES, picture, write_map
from histotailor.report.pictures import Examples
from histotailor.slides.masks import MaskStore
from histotailor.slides.slide import Slide
from histotailor.spreadsheet import read_csv, write_csv
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.explanations import explain_examples
from histotailor.study.labelled import LabelledInfo
from histotailor.study.sources import mask_store, source_files
from histotailor.study.study import Study
from histotailor.terminal import report

AREAS = "areas.json"


def run(study: Study) -> None:
    about, best = LabelledInfo.load(), paths.MODELS / "best"
    paths.MAPS.mkdir(parents=True, exist_ok=True)
    if not about.classes:
        Examples(samples=[]).save(paths.MAPS / paths.EXAMPLES)
        return
    store, files, masks = study.store("predict"), source_files(study), mask_store(study)
    mapper_of = cache(lambda folder: SlideMapper(Model(folder), study.store_folder(""), study.hardware))
    name_of = cache(model_name)
    explain_examples(study, mapper_of(best).predictor, about).save(paths.MAPS / paths.EXAMPLES)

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
            partial(_map, mapper_of(folder), masks, name_of(folder), files[slide.source], slide, drawn),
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


def _unseen_model(best: Path, patient: str) -> Path:
    """`best`, or where the test patients rotate, its fold that was tested on this one."""
    card, splits = ModelCard.load(best), read_csv(paths.SPLITS)
    folds = splits.fold[(splits.patient == patient) & (splits.split == "test")].tolist()
    if not folds or card.fold in folds:
        return best
    return paths.MODELS / f"{card.provenance['method']}-{card.protocol}-fold{folds[0]}"


def _map(
    mapper: SlideMapper,
    masks: MaskStore,
    name_of_model: str,
    file: Path,
    row: Any,
    drawn: pd.DataFrame,
    folder: Path,
) -> None:
    with Slide(verified(file, True, row.source), row.mpp) as slide:
        # `scan` has judged its scale already.
        found = mapper.map(slide, 1, enlarge=True, given_mask=row.mask, masks=masks)
        write_map(
            found,
            slide,
            mapper.model.card,
            name_of_model,
            lambda suffix: nullcontext(folder / f"slide{suffix}"),
        )
        if len(drawn):
            outlines = sorted(
                zip(drawn.label, shapely.from_wkb(drawn.outline.to_numpy()), strict=True),
                key=lambda annotation: -annotation[1].area,
            )
            legend = {name: name for name in found.classes}
            picture(found, slide, outlines, legend, [slide.path.name, "Its annotations."]).save(
                folder / "slide.annotations.jpg", quality=90
            )
    (folder / AREAS).write_text(json.dumps(found.summary()))
