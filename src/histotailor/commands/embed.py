"""`histotailor embed`: an HDF5 file of features for each slide, in CLAM's and TRIDENT's layout."""

import shutil
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from histotailor.cohort.files import file_fingerprint
from histotailor.commands.embedder import open_embedder
from histotailor.commands.output import slide_jobs
from histotailor.commands.output.folder import OutputFolder
from histotailor.features import embedding
from histotailor.features.store import FeatureStore
from histotailor.fingerprint import fingerprint
from histotailor.inference.slide_places import require_scale, slide_places, steps_of
from histotailor.models.card import RESEARCH
from histotailor.problems import Problems
from histotailor.slides.masks import tissue_grid
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.store import digest
from histotailor.training.hardware import Hardware

UNFINISHED = "unfinished"  # among the folder's records: the features of a slide that has no file yet


def embed(
    model: str,
    slides: list[Path],
    out: Path,
    hardware: Hardware,
    mpp: float | None = None,
    stride: float = 1,
    enlarge: bool = False,
    size_um: float | None = None,
) -> Problems:
    """`model` is the folder of a model or of an encoder, or the name of a published network."""
    steps, problems = steps_of(stride), Problems()
    with open_embedder(model, size_um, hardware) as embedder:
        output = OutputFolder(out)

        def job(slide: Slide, mask: bytes, name: str) -> dict[str, Any]:
            tile_um = require_scale(slide, embedder.size_um, embedder.size_px, enlarge)
            tissue = Tissue.find(slide, mask)
            corners = tissue_grid(slide, tissue, tile_um, steps)[["x", "y"]].to_numpy(np.int64)
            places = slide_places(slide, file_fingerprint(slide.path, is_slide=True), tile_um, corners)
            store = FeatureStore(unfinished := output.records / UNFINISHED / places.table)
            embedding.embed(embedder.extractors(), [places], store, hardware, name)
            side_px = round(slide.square_px(tile_um)[0])
            with output.writing(f"{name}.h5") as draft, h5py.File(draft, "w") as file:
                features = file.create_dataset("features", (len(places), embedder.width()), np.float32)
                for block in embedding.blocks(places):
                    features[block] = embedder.read(store, places, block)
                file["coords"] = corners
                sizes = {"patch_level": 0, "patch_size": side_px, "patch_size_level0": side_px}
                sizes |= {"level0_width": slide.width, "level0_height": slide.height}
                file["coords"].attrs.update(sizes, size_um=tile_um)
                file.attrs["use"] = RESEARCH
            shutil.rmtree(unfinished, ignore_errors=True)
            return {"doubts": [] if mask else tissue.warnings()}

        key = digest(embedder.key(), fingerprint(__name__), stride)
        slide_jobs.run(slides, output, [".h5"], key, mpp, job, problems)
    return problems
