"""A tile image: a small slide with one level and, often, no known scale."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from histotailor.problems import refusal
from histotailor.slides.readers import on_white
from histotailor.slides.resizing import resized

MAX_SIDE_PX = 8192


class TileImage:
    """The largest square at the image's centre is the tile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as image:
            self.size = image.size
        if max(self.size) > MAX_SIDE_PX:
            cause = f"is over {MAX_SIDE_PX} px wide, too large for a tile image"
            raise refusal(path, cause, "List slides in cohort.slides.")
        self.side = min(self.size)
        self.x, self.y = ((length - self.side) // 2 for length in self.size)

    def read(self, size_px: int) -> np.ndarray:
        """The tile as uint8 [H, W, 3]."""
        with self._open() as image:
            tile = on_white(image).crop((self.x, self.y, self.x + self.side, self.y + self.side))
        return resized(np.asarray(tile), size_px)

    @contextmanager
    def _open(self) -> Iterator[Image.Image]:
        try:
            with Image.open(self.path) as image:
                if image.mode.startswith(("I", "F")):
                    raise ValueError("it is greyscale of over 8 bits")
                yield image
        except (OSError, ValueError, SyntaxError) as error:
            fix = "Replace the file, or exclude it."
            raise refusal(self.path, f"cannot be read as an image ({error})", fix) from None
