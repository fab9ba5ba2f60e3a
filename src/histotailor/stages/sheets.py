"""Draws every slide's mask and annotations on contact sheets, the suspicious ones first."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from histotailor.cohort.frames import points_in
from histotailor.problems import Problem
from histotailor.report import sheets
from histotailor.slides.masks import MaskStore
from histotailor.slides.quality import blurred_share
from histotailor.slides.tissue import covered
from histotailor.spreadsheet import write_csv
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.sharding import build_shards
from histotailor.study.sources import mask_store, open_slide
from histotailor.study.study import Study
from histotailor.terminal import report

PICTURE, MASK, QUALITY, SHEET = "picture.jpg", "mask.png", "quality.json", "sheet.jpg"
COLUMNS = ["path", "sheet", "doubts", "tissue_mm2", "ink_mm2", "blurred", "on_tissue"]


def run(study: Study) -> None:
    slides, marks, store = (
        pd.read_parquet(paths.SLIDES),
        pd.read_parquet(paths.LABELS),
        study.store("sheets"),
    )
    if slides.empty:
        write_csv(pd.DataFrame(columns=COLUMNS), paths.SHEETS / "slides.csv")
        return
    measure = partial(_measure_slide, mask_store(study))
    entries = build_shards(study, store, slides.drop(columns="path"), None, measure, "Drew", "thumbnails")
    outlines: dict[str, list[tuple[str, bytes]]] = {source: [] for source in slides.source}
    for mark in marks[marks.outline != b""].itertuples():
        outlines[mark.source].append((mark.label, mark.outline))

    table = pd.DataFrame(
        [
            _quality(entries[slide.source], outlines[slide.source], (slide.width, slide.height))
            for slide in slides.itertuples()
        ]
    ).join(slides)
    table = table.assign(count=table.doubts.map(len), doubts=table.doubts.map(", ".join).astype("str"))
    table = table.sort_values(["count", "path"], ascending=[False, True], ignore_index=True)
    table["sheet"] = table.index // (sheets.COLUMNS * sheets.ROWS) + 1
    classes = sorted(set(marks.label))
    for number, rows in table.groupby("sheet"):
        cards = [
            sheets.Card(
                row.path,
                row.doubts,
                entries[row.source] / PICTURE,
                outlines[row.source],
                (row.width, row.height),
            )
            for row in rows.itertuples()
        ]
        link(
            store.resumable((cards, classes), partial(_draw, cards, classes)) / SHEET,
            paths.SHEETS / f"sheet-{number:03}.jpg",
        )
    write_csv(table[COLUMNS].round(3), paths.SHEETS / "slides.csv")
    doubted = table[table.doubts != ""].itertuples()
    report(
        Problem(row.path, row.doubts, f"See {paths.SHEETS}/sheet-{row.sheet:03}.jpg.", False)
        for row in doubted
    )


def _measure_slide(
    masks: MaskStore, folder: Path, rows: pd.DataFrame, files: dict[str, Path], threads: int
) -> None:
    (row,) = rows.itertuples()
    with open_slide(files, row) as slides:
        mask = masks.mask(slides.he, row.source, row.mask)
        tissue = mask.tissue
        tissue_mm2 = tissue.mask.sum() * np.prod(tissue.scale / slides.he.square_px(1000))
        quality = {"tissue_mm2": tissue_mm2, "ink_mm2": mask.ink_mm2}
        quality["blurred"] = blurred_share(slides.he, tissue)
        quality["doubts"] = mask.warnings if tissue_mm2 >= 0.05 else ["no tissue was found"]
    tissue.thumbnail(np.zeros((0, 2)), 0, sheets.PICTURE_PX).save(folder / PICTURE, quality=88)
    Image.fromarray(tissue.mask).save(folder / MASK)
    (folder / QUALITY).write_text(json.dumps(quality))


def _quality(entry: Path, outlines: list[tuple[str, bytes]], size: tuple[int, int]) -> dict[str, object]:
    quality = json.loads((entry / QUALITY).read_bytes()) | {"on_tissue": np.nan}
    if outlines:
        mask = np.array(Image.open(entry / MASK))
        points = points_in(shapely.from_wkb([outline for _, outline in outlines]))
        quality["on_tissue"] = covered(mask, points / size * mask.shape[::-1]).mean()
    doubts = {
        f"{quality['blurred']:.0%} is blurred": quality["blurred"] >= 0.25,
        "pen marks": quality["ink_mm2"] > max(0.2, 0.02 * quality["tissue_mm2"]),
        "annotations lie off the tissue": quality["on_tissue"] < 0.6,
    }
    return quality | {"doubts": quality["doubts"] + [doubt for doubt, holds in doubts.items() if holds]}


def _draw(cards: list[sheets.Card], classes: list[str], folder: Path) -> None:
    sheets.sheet(cards, classes).save(folder / SHEET, quality=88)
