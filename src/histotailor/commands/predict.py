"""`histotailor predict`: maps of slides, and a row for each slide and patient."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from histotailor.cohort.settings import UNFAMILIAR
from histotailor.commands.output import slide_jobs
from histotailor.commands.output.folder import OutputFolder
from histotailor.fingerprint import fingerprint
from histotailor.inference.mapping import SlideMap, SlideMapper
from histotailor.inference.predictor import TilePredictor
from histotailor.inference.saliency import explained
from histotailor.inference.slide_places import steps_of
from histotailor.inference.summaries import summaries
from histotailor.models.card import RESEARCH, ModelCard, model_name
from histotailor.models.model import Model
from histotailor.problems import Problems, some_of
from histotailor.report.maps import SUFFIXES, write_map
from histotailor.report.palette import font_of
from histotailor.slides.slide import Slide
from histotailor.spreadsheet import write_csv
from histotailor.store import digest
from histotailor.training.hardware import Hardware

STORE = "store"  # of masks and features, among the folder's records
TABLES = ("slides", "patients")
EXPLAINED, PICTURE_PX = ".gradcam.jpg", 224


def predict(
    folder: Path,
    paths: list[Path],
    out: Path,
    hardware: Hardware,
    mpp: float | None = None,
    stride: float = 1,
    enlarge: bool = False,
    explain: bool = False,
) -> Problems:
    steps_of(stride)
    card, problems = ModelCard.load(folder), Problems()
    (output := OutputFolder(out)).require_free(f"{name}.csv" for name in TABLES)
    name_of_model, mapper = model_name(folder), SlideMapper(Model(folder), output.records / STORE, hardware)
    key = digest(name_of_model, fingerprint(__name__), stride, hardware.mixed_precision)

    def job(slide: Slide, mask: bytes, name: str) -> dict[str, Any]:
        found = mapper.map(slide, stride, enlarge, mask)
        write_map(found, slide, card, name_of_model, lambda suffix: output.writing(f"{name}{suffix}"))
        if explain:
            with output.writing(f"{name}{EXPLAINED}") as draft:
                _gallery(mapper.predictor, slide, found).save(draft, quality=90)
        return found.summary()

    # Slides that earlier calls mapped count too.
    records = slide_jobs.run(paths, output, SUFFIXES + [EXPLAINED] * explain, key, mpp, job, problems)
    if stale := [name for name, record in records.items() if record.key != key]:
        cause = f"the tables leave out {some_of(stale)}, mapped with another model, stride or release"
        problems.note(out, cause, "Map them again.")
    if any(record.key == key for record in records.values()) or any(
        map(output.owns, (f"{n}.csv" for n in TABLES))
    ):
        for name, table in summaries(records, card, key).items():
            with output.writing(f"{name}.csv") as draft:
                write_csv(table, draft)
    return problems


def _gallery(predictor: TilePredictor, slide: Slide, found: SlideMap) -> Image.Image:
    """A row for the surest tile of each class that was found, and a column for each member."""
    model, rows = predictor.model, []
    for name, tiles in found.tiles[found.shown != UNFAMILIAR].groupby("predicted"):
        tile = tiles.loc[(tiles[f"p_{name}"] * tiles.tissue).idxmax()]
        images = {size: slide.read(tile.x, tile.y, model.card.size_um or 0, size) for size in model.sizes_px}
        rows.append(
            (f"{name} at {tile.x}, {tile.y}", explained(predictor, images, found.classes.index(name)))
        )
    step = PICTURE_PX + 28
    page = Image.new(
        "RGB", (step * max([3, *(len(pictures) for _, pictures in rows)]), step * len(rows) + 28), "white"
    )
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
