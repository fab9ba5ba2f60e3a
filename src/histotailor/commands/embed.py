"""`histotailor embed`: an HDF5 file of features for each slide, in CLAM's and TRIDENT's layout."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor

from histotailor.commands.output import slide_jobs
from histotailor.commands.output.folder import OutputFolder
from histotailor.fingerprint import fingerprint
from histotailor.inference.feed import apply, cells_of, reader, require_scale
from histotailor.inference.mapping import steps_of
from histotailor.models.card import RESEARCH, model_name
from histotailor.models.model import Model
from histotailor.problems import Problems
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.store import digest
from histotailor.training.device import Device


def embed(
    folder: Path,
    paths: list[Path],
    out: Path,
    device: Device,
    mpp: float | None = None,
    stride: float = 1,
    enlarge: bool = False,
) -> Problems:
    """The members' features are joined, in the card's order."""
    steps, model, problems = steps_of(stride), device.place(Model(folder)), Problems()
    output = OutputFolder(out)
    width = sum(classifier.encoder.features for _, classifier in model.members)

    def features(tiles: dict[int, Tensor]) -> Tensor:
        return torch.cat([net.encoder(tiles[member.size_px] / 255) for member, net in model.members], 1)

    def job(slide: Slide, mask: bytes, name: str) -> dict[str, Any]:
        size_um = require_scale(slide, model.card.size_um, max(model.sizes_px), enlarge)
        corners = cells_of(slide, Tissue.find(slide, mask), size_um, steps)[["x", "y"]].to_numpy(np.int64)
        exact = replace(device, precision=torch.float32)
        found, _ = apply(
            features, corners.tolist(), reader(slide, size_um), model.sizes_px, exact, title=name
        )
        side = round(slide.square_px(size_um)[0])
        with output.writing(f"{name}.h5") as draft, h5py.File(draft, "w") as file:
            file["features"], file["coords"] = found.reshape(len(corners), width), corners
            sizes = {"patch_level": 0, "patch_size": side, "patch_size_level0": side, "size_um": size_um}
            file["coords"].attrs.update(sizes | {"level0_width": slide.width, "level0_height": slide.height})
            file.attrs["use"] = RESEARCH
        return {}

    key = digest(model_name(folder), fingerprint(__name__), stride)
    slide_jobs.run(paths, output, [".h5"], key, mpp, job, problems)
    return problems
