"""From a plan to batches on the device."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from histotailor.tiles.tiles import Tiles
from histotailor.training.device import Device
from histotailor.training.prefetch import prefetched
from histotailor.training.task import Batch, Plan


def batches(tiles: Tiles, plan: Plan, size: int, device: Device) -> Iterator[Batch]:
    stains = tiles.stains()
    for start, images in zip(count(0, size), _images(tiles, plan.rows, size, device)):
        rows, targets = plan.take(slice(start, start + size))
        yield Batch(images, device.send(stains[rows]), device.send(targets.copy()))


@torch.no_grad()
def map_tiles(
    function: Callable[[Tensor], Tensor], tiles: Tiles, device: Device, size: int = 64
) -> np.ndarray:
    """A function of uint8 [N, 3, H, W], applied to every tile, `size` at a time or fewer above 224 px."""
    size = max(1, min(size, size * 224**2 // tiles.load([0]).shape[-1] ** 2))
    with device.autocast():
        every = _images(tiles, np.arange(len(tiles)), size, device)
        return torch.cat([function(images).float() for images in every]).cpu().numpy()


def _images(tiles: Tiles, rows: np.ndarray, size: int, device: Device) -> Iterator[Tensor]:
    """Threads decode ahead: the codecs release the GIL, and nothing has to cross a process boundary."""

    def decode(part: np.ndarray) -> np.ndarray:
        images = tiles.load(part.ravel())
        return images.reshape(*part.shape, *images.shape[1:])

    threads = device.workers if device.is_gpu else 1  # on a CPU, the network needs the cores
    return map(
        device.send,
        prefetched(decode, (rows[start : start + size] for start in range(0, len(rows), size)), threads),
    )
