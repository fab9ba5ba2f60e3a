"""Cuts the labelled tiles, separates their stains, and deals their patients into folds."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from histotailor.cohort import labelling, splits
from histotailor.cohort.cohort import SCALE_TOLERANCE
from histotailor.cohort.files import verified
from histotailor.problems import Problems, refusal
from histotailor.slides.image import TileImage
from histotailor.slides.settings import TileSettings
from histotailor.slides.slide import Slide
from histotailor.stages import layout
from histotailor.stages.labelled import PATIENTS, SPLITS, Labelled
from histotailor.stages.sources import SHARD, build_shards
from histotailor.stages.study import Study
from histotailor.store import link
from histotailor.terminal import console, report
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles


def run(study: Study) -> None:
    params, marks = study.params, pd.read_parquet(layout.MARKS)
    if marks.empty:
        Labelled(size_px=params.tile.size_px).save()
        return
    from histotailor.stages.stain import separate_shards  # imports torch, which the workers have no use for

    settings = (params.tile, params.label.min_share)
    rows = marks[["source", "is_slide", "path", "mpp", "label", "x", "y", "outline"]]
    for name, entry in build_shards(
        study, study.store("label"), rows, settings, partial(_cut, *settings)
    ).items():
        link(entry / SHARD, layout.LABELLED / "shards" / f"{name}.arrow")
    files = layout.shards(layout.LABELLED)
    patients = marks[["source", "patient", "site", "role"]].drop_duplicates("source")
    tiles = Tiles.open(files).index.merge(patients, on="source")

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
    size_um = marks.size_um.median()
    one_scale = ((marks.size_um / size_um - 1).abs() <= SCALE_TOLERANCE).all()
    Labelled(
        classes=classes,
        size_um=size_um if one_scale else None,
        size_px=params.tile.size_px,
        synthetic=marks.synthetic.any(),
        unscorable=unscorable,
    ).save()
    console.print(
        "Labelled tiles: " + ", ".join(f"{(tiles.label == name).sum()} {name}" for name in classes) + "."
    )


def _cut(tile: TileSettings, min_share: float, folder: Path, marks: pd.DataFrame, threads: int) -> None:
    rows: list[dict[str, Any]] = []
    for (source, name), group in marks.groupby(["source", "path"]):
        first = group.iloc[0]
        path = verified(first.file, first.is_slide, source)
        if first.is_slide:
            with Slide(path, first.mpp) as slide:
                cut = labelling.of_slide(slide, group, tile, min_share)
        else:
            image = TileImage(path)
            pixels = shard.encode(image.read(tile.size_px), lossless=True)
            cut = [{"x": image.x, "y": image.y, "label": first.label, "he": pixels}]
        rows += [{**row, "source": source, "path": name} for row in cut]
    shard.write_tiles(folder / SHARD, rows, shard.LABELLED)
