"""The files of a slide's map: its outlines for QuPath, its table of tiles, and its picture."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from PIL import Image, ImageColor

from histotailor.cohort.annotations import qupath
from histotailor.cohort.settings import UNFAMILIAR
from histotailor.inference import patients
from histotailor.inference.mapping import SlideMap
from histotailor.models.card import ModelCard
from histotailor.report.overlay import colours_of, overlay
from histotailor.slides.slide import Slide
from histotailor.spreadsheet import write_csv

SUFFIXES = [".geojson", ".tiles.csv", ".overlay.jpg"]


def write_map(
    found: SlideMap,
    slide: Slide,
    card: ModelCard,
    name_of_model: str,
    writing: Callable[[str], AbstractContextManager[Path]],
) -> None:
    """`writing` gives the path for each of SUFFIXES."""
    outlines, colours, areas = found.outlines(), colours_of(found.classes), found.areas_mm2()
    features = [
        qupath.feature(
            outline,
            slide.origin,
            classification={"name": f"{name}: {qupath.PREDICTED}", "color": ImageColor.getrgb(colours[name])},
        )
        for name, outline in outlines
    ]
    with writing(".geojson") as path:
        qupath.write(path, features, slide.path.name, slide.origin, use=card.notice, model=name_of_model)
    with writing(".tiles.csv") as path:
        write_csv(found.tiles.drop(columns=["column", "row"]).round(5), path)
    shares = patients.shares(areas)
    legend = {
        name: f"{name}: {area:.2f} mm²"
        + (", left out" if name == UNFAMILIAR else f", {shares[name] or 0:.0%}")
        for name, area in areas.items()
    }
    with writing(".overlay.jpg") as path:
        picture(found, slide, outlines, legend, [slide.path.name, card.notice]).save(path, quality=90)


def picture(
    found: SlideMap, slide: Slide, outlines: list[Any], legend: dict[str, str], footer: list[str]
) -> Image.Image:
    tissue = found.tissue
    mm_px = slide.square_px(1000)[0] / tissue.scale[0]
    return overlay(
        tissue.overview, tissue.scale, mm_px, outlines, legend, colours_of(found.classes), footer, tissue.mask
    )
