"""Cuts the labelled tiles, separates their stains, and deals their patients into folds."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histotailor.cohort import labelling, splits
from histotailor.cohort.cohort import IHC
from histotailor.cohort.settings import LabelSettings
from histotailor.problems import Problems, refusal
from histotailor.stages import layout
from histotailor.stages.labelled import PATIENTS, SPLITS, Labelled
from histotailor.stages.sources import SHARD, build_shards, open_image, open_section, views_of
from histotailor.stages.stain import separate_shards
from histotailor.stages.study import Study
from histotailor.store import link, seeded
from histotailor.terminal import console, report
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View


def run(study: Study) -> None:
    params, marks = study.params, pd.read_parquet(layout.MARKS)
    if marks.empty:
        Labelled(size_px=params.tile.size_px).save()
        return

    settings = (params.tile.size_um, params.label, params.seed if params.label.centres else 0)
    rows = marks[["source", "is_slide", "path", "mpp", *IHC, "views", "label", "x", "y", "outline"]]
    for name, entry in build_shards(
        study, study.store("label"), rows, settings, partial(_cut, *settings)
    ).items():
        link(entry / SHARD, layout.LABELLED / "shards" / f"{name}.arrow")
    files = layout.shards(layout.LABELLED)
    patients = marks[["source", "patient", "site", "role"]].drop_duplicates("source")
    tiles = Tiles.open(files).showing(View("he", params.tile.size_px)).index.merge(patients, on="source")

    problems = Problems()
    fix = "Annotate larger areas of tissue, or lower label.min_share or tile.size_um."
    if tiles.empty:
        raise refusal("cohort.labels", "no annotation covers enough of any tile", fix)
    used = set(zip(tiles.source, tiles.label, strict=True))
    for mark in marks.drop_duplicates(["source", "label"]).itertuples():
        if (mark.source, mark.label) not in used:
            problems.note(mark.path, f"its annotations of '{mark.label}' give no tile", fix)
    classes = params.cohort.classes or sorted(set(marks.label))
    unscorable = splits.shortfalls(tiles, classes, params.split)
    for name, note in unscorable.items():
        problems.note(f"class '{name}'", note)
    report(problems)

    splits.folds(tiles, params.split, params.seed).to_parquet(SPLITS, index=False)
    patients.to_parquet(PATIENTS, index=False)
    separate_shards(study, files, layout.LABELLED / "stains")
    Labelled(
        classes=classes,
        size_um=marks.size_um.iloc[0],
        size_px=params.tile.size_px,
        synthetic=marks.synthetic.any(),
        unscorable=unscorable,
    ).save()
    console.print(
        "Labelled tiles: " + ", ".join(f"{(tiles.label == name).sum()} {name}" for name in classes) + "."
    )
    study.tracker.log({"tiles": len(tiles), "patients": tiles.patient.nunique(), "classes": len(classes)})


def _cut(
    size_um: float, settings: LabelSettings, seed: int, folder: Path, marks: pd.DataFrame, threads: int
) -> None:
    rows: list[shard.Row] = []

    def keep(first: Any, x: int, y: int, label: str, view: View, image: np.ndarray) -> None:
        place = {"source": first.source, "path": first.path, "x": x, "y": y, "label": label}
        rows.append(place | shard.stored(image, True, view.stain))

    for _, group in marks.groupby(["source", "path"]):
        first = group.iloc[0]
        if first.is_slide:
            with open_section(first) as section:
                for x, y, label in labelling.positions(
                    section.he, group, size_um, settings, seeded("label", seed, first.source)
                ):
                    for view in views_of(first):
                        keep(first, x, y, label, view, section.read(x, y, size_um, view))
        else:
            image = open_image(first)
            for view in views_of(first):
                keep(first, image.x, image.y, first.label, view, image.read(view.size_px))
    shard.write_tiles(folder / SHARD, rows, shard.LABELLED)
