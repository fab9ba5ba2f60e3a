"""Tiles from a slide to a device, a batch at a time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from histotailor.cohort.labelling import MIN_TISSUE
from histotailor.problems import refusal
from histotailor.slides import grid
from histotailor.slides.appearance import APPEARANCE, measure_appearance
from histotailor.slides.slide import ENLARGEMENT, Slide
from histotailor.slides.tissue import Tissue
from histotailor.terminal import track
from histotailor.training.batches import ahead
from histotailor.training.device import Device

T = TypeVar("T")
PIXELS_AT_ONCE = 32 * 224**2


def require_scale(slide: Slide, size_um: float | None, size_px: int, enlarge: bool) -> float:
    if not size_um:
        cause = "cannot be mapped by this model, which was trained on tile images of unknown scale"
        raise refusal(slide.path, cause, "Train it with cohort.mpp set.")
    if slide.mpp > size_um / size_px * ENLARGEMENT and not enlarge:
        cause = f"has {slide.mpp:.3g} µm pixels, and the model's tiles {size_um / size_px:.3g}"
        raise refusal(slide.path, cause, "Scan it finer, or pass --enlarge.")
    return size_um


def cells_of(slide: Slide, tissue: Tissue, size_um: float, steps: int) -> pd.DataFrame:
    """Cells with tissue, `steps` to a tile's width, and the tile around each. 1 is the labels' grid."""
    side = slide.square_px(size_um)
    corners = grid.anchored(tissue.bounds(), side / steps)
    column, row = np.round(corners / (side / steps)).astype(int).T
    x, y = np.round(corners - (side - side / steps) / 2).astype(int).T
    cells = pd.DataFrame(
        {"x": x, "y": y, "column": column, "row": row, "tissue": tissue.share(corners, side / steps)}
    )
    return cells[cells.tissue >= MIN_TISSUE].reset_index(drop=True)


def reader(slide: Slide, size_um: float) -> Callable[[list[int], int], np.ndarray]:
    return lambda corner, size_px: slide.read(corner[0], corner[1], size_um, size_px)


@torch.no_grad()
def apply(
    function: Callable[[dict[int, Tensor]], Tensor],
    places: Sequence[T],
    read: Callable[[T, int], np.ndarray],
    sizes_px: list[int],
    device: Device,
    look_px: int | None = None,
    title: str = "Tiles",
) -> tuple[np.ndarray, pd.DataFrame]:
    """A function of each place's tile at several sizes, and each one's look. `read` gives uint8 [H, W, 3]."""

    def load(batch: Sequence[T]) -> tuple[dict[int, np.ndarray], list[dict[str, float]]]:
        images = {
            size: np.stack([read(place, size) for place in batch])
            for size in {*sizes_px, look_px or sizes_px[0]}
        }
        return images, list(map(measure_appearance, images[look_px])) if look_px else []

    count = min(64, max(1, PIXELS_AT_ONCE // max(sizes_px) ** 2))
    batches = [places[start : start + count] for start in range(0, len(places), count)]
    outputs, looks = [], []
    with device.autocast():
        for images, own in track(ahead(load, batches, device.workers), title, len(batches)):
            tiles = {size: device.send(images[size].transpose(0, 3, 1, 2)) for size in sizes_px}
            outputs.append(function(tiles).float().cpu().numpy())
            looks += own
    return np.concatenate(outputs or [np.zeros((0, 0), np.float32)]), pd.DataFrame(
        looks, columns=APPEARANCE, dtype=float
    )
