"""`histotailor predict`: maps of slides, and a row for each slide and patient."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageColor, ImageDraw

from histotailor.cohort.annotations import qupath
from histotailor.cohort.annotations.files import read_drawing
from histotailor.cohort.names import caseless, respell
from histotailor.export import write_csv
from histotailor.fingerprint import fingerprint
from histotailor.inference import patients
from histotailor.inference.mapping import SlideMap, map_slide, steps_of
from histotailor.inference.patients import UNFAMILIAR
from histotailor.inference.saliency import explained
from histotailor.models.card import RESEARCH, ModelCard
from histotailor.models.model import Model
from histotailor.problems import Problems, refusal
from histotailor.report.overlay import colours_of, overlay
from histotailor.report.palette import font_of
from histotailor.slides.slide import Slide
from histotailor.store import digest
from histotailor.training.device import Device
from histotailor.use import batch

SUFFIXES = [".geojson", ".tiles.csv", ".overlay.jpg"]
EXPLAINED, PICTURE_PX = ".gradcam.jpg", 224


def predict(
    folder: Path,
    paths: list[Path],
    out: Path,
    device: Device,
    mpp: float | None = None,
    stride: float = 1,
    enlarge: bool = False,
    explain: bool = False,
) -> Problems:
    steps_of(stride)
    model, problems = Model(folder), Problems()
    key = digest(batch.model_digest(folder), fingerprint(__name__), stride)

    def job(slide: Slide, own: batch.Listed, name: str) -> dict[str, Any]:
        _require_unedited(out / f"{name}.geojson")
        found = map_slide(model, slide, stride, enlarge, own.mask, device)
        write_map(found, slide, model.card, out / name)
        if explain:
            _gallery(model, slide, found).save(out / f"{name}{EXPLAINED}", quality=90)
        return {"areas": found.areas_mm2()}

    batch.run(batch.listed(paths, problems), out, SUFFIXES + [EXPLAINED] * explain, key, mpp, job, problems)
    # Slides that earlier calls mapped with this model count too.
    if records := {name: own for name, own in batch.records(out, "geojson").items() if own["key"] == key}:
        for name, table in summaries(records, model.card).items():
            write_csv(table, out / f"{name}.csv")
    return problems


def _require_unedited(path: Path) -> None:
    if path.exists() and not all(
        qupath.is_prediction(own.label) for own in read_drawing(path, {}).annotations
    ):
        raise refusal(
            path, "holds somebody's annotations, so it is not overwritten", "Move it, or give another --out."
        )


def use_of(card: ModelCard) -> str:
    return RESEARCH + " The model was trained on synthetic slides." * card.synthetic


def write_map(found: SlideMap, slide: Slide, card: ModelCard, stem: Path) -> None:
    outlines, colours, areas = found.outlines(), colours_of(found.classes), found.areas_mm2()
    features = [
        qupath.feature(
            outline,
            slide.origin,
            classification={"name": f"{name}: {qupath.PREDICTED}", "color": ImageColor.getrgb(colours[name])},
        )
        for name, outline in outlines
    ]
    qupath.write(Path(f"{stem}.geojson"), features, slide.path.name, slide.origin, use=use_of(card))
    write_csv(found.tiles.drop(columns=["column", "row"]).round(5), Path(f"{stem}.tiles.csv"))
    shares = patients.shares(areas)
    legend = {
        name: f"{name}: {area:.2f} mm²"
        + (", left out" if name == UNFAMILIAR else f", {shares[name] or 0:.0%}")
        for name, area in areas.items()
    }
    picture(found, slide, outlines, legend, [slide.path.name, use_of(card)]).save(
        f"{stem}.overlay.jpg", quality=90
    )


def picture(
    found: SlideMap, slide: Slide, outlines: list[Any], legend: dict[str, str], footer: list[str]
) -> Image.Image:
    tissue = found.tissue
    mm_px = slide.side(1000)[0] / tissue.scale[0]
    return overlay(
        tissue.overview, tissue.scale, mm_px, outlines, legend, colours_of(found.classes), footer, tissue.mask
    )


def summaries(records: dict[str, dict[str, Any]], card: ModelCard) -> dict[str, pd.DataFrame]:
    """The tables `slides` and `patients`. A record has `patient`, `source`, and `areas` or an `error`."""

    def row(areas: dict[str, float]) -> dict[str, object]:
        shares = {f"share_{name}": share for name, share in patients.shares(areas).items()}
        return {**{f"mm2_{name}": round(area, 4) for name, area in areas.items()}, **shares}

    slides = pd.DataFrame(
        {"slide": name, "patient": own["patient"]}
        | ({"error": own["error"]} if "error" in own else row(own["areas"]))
        for name, own in records.items()
    )
    rows = []
    for patient, names in slides.slide.groupby(respell(slides.patient, caseless)):
        own = {
            records[name]["source"] or name: records[name] for name in names
        }.values()  # a copy counts once
        mapped = [record["areas"] for record in own if "error" not in record]
        areas = {name: sum(part[name] for part in mapped) for name in (*card.classes, UNFAMILIAR)}
        failed = {"pattern": None, "grade": None, "note": "a slide could not be mapped"}
        rows.append(
            {"patient": patient, "slides": len(own)}
            | (failed if len(mapped) < len(own) else patients.assess(areas))
            | row(areas)
        )
    tables = {"slides": slides, "patients": pd.DataFrame(rows).astype({"grade": "Int64", "pattern": "str"})}
    return {name: table.assign(use=use_of(card)) for name, table in tables.items()}


def _gallery(model: Model, slide: Slide, found: SlideMap) -> Image.Image:
    """A row for the surest tile of each class that was found, and a column for each member."""
    rows = []
    for name, tiles in found.tiles[found.shown != UNFAMILIAR].groupby("predicted"):
        tile = tiles.loc[(tiles[f"p_{name}"] * tiles.tissue).idxmax()]
        images = {size: slide.read(tile.x, tile.y, model.card.size_um or 0, size) for size in model.sizes_px}
        rows.append((f"{name} at {tile.x}, {tile.y}", explained(model, images, found.classes.index(name))))
    step = PICTURE_PX + 28
    page = Image.new("RGB", (step * max([3, *(len(own) for _, own in rows)]), step * len(rows) + 28), "white")
    draw, font = ImageDraw.Draw(page), font_of(14)
    for row, (title, pictures) in enumerate(rows):
        for column, (member, pixels) in enumerate(pictures.items()):
            image = Image.fromarray((pixels.transpose(1, 2, 0) * 255).astype(np.uint8)).resize(
                (PICTURE_PX,) * 2
            )
            page.paste(image, (column * step, row * step + 22))
            draw.text((column * step, row * step + 3), member if column else title, "black", font)
    draw.text(
        (0, step * len(rows) + 3),
        f"Orange speaks for the class, and blue against it. {RESEARCH}",
        "black",
        font,
    )
    return page
