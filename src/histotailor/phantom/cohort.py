"""Writes the synthetic cohort as a lab would hand it over: slides, a table and QuPath annotations."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
import tifffile
from joblib import Parallel, delayed
from PIL import Image

from histotailor.cohort.files import SYNTHETIC_MARK
from histotailor.phantom import section, staining
from histotailor.phantom.patterns import CLASSES, Layout
from histotailor.phantom.settings import PhantomSettings
from histotailor.store import seeded_rng
from histotailor.terminal import track


class Site(NamedTuple):
    name: str
    mpp: float
    haematoxylin: tuple[float, float, float]
    eosin: tuple[float, float, float]


SITES = (
    Site("site-a", 1.0, (0.60, 0.74, 0.30), (0.14, 0.93, 0.34)),
    Site("site-b", 0.92, (0.66, 0.70, 0.27), (0.22, 0.94, 0.24)),
    Site("site-c", 1.15, (0.54, 0.76, 0.36), (0.12, 0.88, 0.45)),
)


class Specimen(NamedTuple):
    """One patient's slide, and the truth about it."""

    site: Site
    zones: list[section.Zone]
    stains: np.ndarray  # [3, 2]
    concentrations: np.ndarray  # [H, W, 2]
    layout: Layout


def specimen(number: int, settings: PhantomSettings) -> Specimen:
    rng = seeded_rng("phantom", settings.seed, number)
    site = SITES[number % len(SITES)]
    if settings.organ == "prostate":  # its tiles are read at 0.96 µm per pixel
        site = site._replace(mpp=min(site.mpp, 1.04))
    stains = np.array([site.haematoxylin, site.eosin]).T + rng.normal(0, 0.015, (3, 2))
    zones = section.zones(rng, settings.size_um, CLASSES[settings.organ])
    layout = section.lay_out(rng, zones, settings.size_um)
    amounts = staining.concentrations(rng, layout, site.mpp)
    return Specimen(site, zones, stains / np.linalg.norm(stains, axis=0), amounts, layout)


def write_cohort(folder: Path, settings: PhantomSettings, workers: int) -> None:
    """Fills `folder` with slides/, annotations/, slides.csv and, for the prostate, ihc/."""
    (folder / "annotations").mkdir(parents=True)
    jobs = (delayed(_write_patient)(folder, number, settings) for number in range(settings.patients))
    rows = track(Parallel(workers, return_as="generator")(jobs), "Drawing", settings.patients, "slides")
    pd.DataFrame(rows).to_csv(folder / "slides.csv", index=False)


def _write_patient(folder: Path, number: int, settings: PhantomSettings) -> dict[str, str]:
    truth, name = specimen(number, settings), f"synthetic-{number:03}"
    pixels = staining.transmitted(truth.concentrations, truth.stains)
    write_slide(folder / "slides" / f"{name}.tif", pixels, truth.site.mpp)
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(
                shapely.transform(zone.outline, lambda xy: np.round(xy / truth.site.mpp, 1))
            ),
            "properties": {"objectType": "annotation", "classification": {"name": zone.pattern}},
        }
        for zone in truth.zones
    ]
    collection = json.dumps({"type": "FeatureCollection", "features": features})
    (folder / "annotations" / f"{name}.geojson").write_text(collection)
    row = {"path": f"slides/{name}.tif", "patient": name, "site": truth.site.name}
    if settings.organ == "prostate":
        row["ihc"] = f"ihc/{name}.tif"
        amounts = staining.immunostained(truth.concentrations, truth.layout)
        pixels = staining.transmitted(amounts, np.c_[truth.stains[:, 0], staining.DAB])
        write_slide(folder / row["ihc"], pixels, truth.site.mpp)
    return row


def write_slide(path: Path, pixels: np.ndarray, mpp: float) -> None:
    """A tiled JPEG pyramid, which OpenSlide reads as generic TIFF."""
    image = Image.fromarray(pixels)
    path.parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for downsample in (1, 4, 16):
            tiff.write(
                np.asarray(image.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90},
                subsampling=(1, 1),
                subfiletype=int(downsample > 1),
                resolution=(1e4 / mpp / downsample,) * 2,
                resolutionunit="centimeter",
                description=SYNTHETIC_MARK,
                metadata=None,
            )
