"""Small pictures that stages keep for the report."""

import io
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

LARGEST_PX = 224


class Example(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    caption: str
    pictures: list[bytes]  # JPEG

    @classmethod
    def of(cls, caption: str, pictures: np.ndarray, most: int = 5) -> Self:
        """From pictures [N, 3, H, W] in [0, 1]."""
        files = []
        for picture in (pictures[:most].clip(0, 1) * 255).round().astype(np.uint8):
            image = Image.fromarray(picture.transpose(1, 2, 0))
            image.thumbnail((LARGEST_PX, LARGEST_PX))
            image.save(file := io.BytesIO(), "JPEG", quality=88)
            files.append(file.getvalue())
        return cls(caption=caption, pictures=files)


class Examples(BaseModel):
    description: str = ""
    warning: str | None = None
    samples: list[Example]

    def save(self, path: Path) -> None:
        path.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())
