"""Are a model's shares right on new synthetic slides? Run in the demo's study: python benchmarks/maps.py"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from histotailor.inference.mapping import map_slide
from histotailor.inference.patients import UNFAMILIAR, assess, shares
from histotailor.models.model import Model
from histotailor.phantom.cohort import specimen, write_slide
from histotailor.phantom.settings import PhantomSettings
from histotailor.phantom.staining import transmitted
from histotailor.slides import Slide


def main(model: Path = Path("data/models/best"), slides: int = 40, seed: int = 1) -> None:
    loaded, rows = Model(model), []
    for number in range(slides):
        truth = specimen(number, PhantomSettings(seed=seed))
        areas = dict.fromkeys([*loaded.card.classes, UNFAMILIAR], 0.0)
        for zone in truth.zones:
            areas[zone.pattern] += zone.outline.area
        with tempfile.TemporaryDirectory() as folder:
            write_slide(
                path := Path(folder, "new.tif"),
                transmitted(truth.concentrations, truth.stains),
                truth.site.mpp,
            )
            with Slide(path) as slide:
                found = {stride: map_slide(loaded, slide, stride).areas_mm2() for stride in (1, 0.5, 0.25)}
        for stride, own in found.items():
            errors = 100 * np.abs(pd.Series(shares(own)) - pd.Series(shares(areas)))
            same = {name: assess(own)[name] == assess(areas)[name] for name in ("pattern", "grade")}
            left_out = own[UNFAMILIAR] / sum(own.values())
            rows.append(
                {
                    "stride": stride,
                    "mean error": errors.mean(),
                    "worst class": errors.max(),
                    UNFAMILIAR: left_out,
                }
                | same
            )
    print("Synthetic slides. Errors of shares in points, and how often the pattern and grade are right:")
    print(pd.DataFrame(rows).groupby("stride").mean().round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
