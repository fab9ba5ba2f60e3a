"""What the `label` stage says about its tiles, for the stages that follow."""

from typing import Self

from pydantic import BaseModel

from histotailor.stages import layout

ABOUT = layout.LABELLED / "about.json"
PATIENTS = layout.LABELLED / "patients.parquet"
SPLITS = layout.LABELLED / "splits.parquet"


class Labelled(BaseModel):
    classes: list[str] = []  # empty until there are labels
    size_um: float | None = None
    size_px: int
    synthetic: bool = False
    unscorable: dict[str, str] = {}

    def save(self) -> None:
        ABOUT.parent.mkdir(parents=True, exist_ok=True)
        ABOUT.write_text(self.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def load(cls) -> Self:
        return cls.model_validate_json(ABOUT.read_bytes())
