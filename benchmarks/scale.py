"""Time and memory at a usual size and at ten times that: python benchmarks/scale.py FOLDER [PART...]

The parts are slides, tiles, labels, giant and mapped. Each stage runs as DVC would run it, on one core.
The memory is the most that its process held.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import simplejpeg
import tifffile
import typer
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import REPOSITORY, make_study

from histotailor.phantom.cohort import specimen
from histotailor.phantom.settings import PhantomSettings
from histotailor.phantom.staining import transmitted
from histotailor.stain.vahadane import REFERENCE
from histotailor.tiles import shard

WRAPPER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def measure(study, title, *commands):
    for command in commands:
        start = time.perf_counter()
        # By way of a small process, since a child starts with its parent's record of memory.
        arguments = [sys.executable, "-c", WRAPPER, sys.executable, "-m", "histotailor", *command.split()]
        cpu, memory = map(float, subprocess.check_output(arguments, cwd=study).split())
        took = f"{time.perf_counter() - start:.1f} s ({cpu:.1f} s of CPU)"
        print(f"{title}: {command}: {took}, {memory / 1024:.0f} MB", flush=True)


def study_in(folder, *overrides):
    shutil.copy(REPOSITORY / "dvc.yaml", make_study(folder, *overrides))
    return folder


def write_pyramid(path, block, width, height, mpp, steps):
    """A slide of any size, which is one block over and over. Each level is encoded once."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step in steps:
            small = np.asarray(Image.fromarray(block).reduce(step))
            tile = np.tile(small, (-(-512 // len(small)),) * 2 + (1,))[:512, :512]
            data, shape = (
                simplejpeg.encode_jpeg(np.ascontiguousarray(tile), 30, colorsubsampling="420"),
                (height // step, width // step, 3),
            )
            count = -(-shape[0] // 512) * -(-shape[1] // 512)
            options = {
                "resolution": (1e4 / mpp / step,) * 2,
                "resolutionunit": "centimeter",
                "subfiletype": int(step > 1),
            }
            tiff.write(
                iter([data] * count),
                shape=shape,
                dtype="u1",
                tile=(512, 512),
                compression="jpeg",
                metadata=None,
                **options,
            )


def slides(folder, pixels, count):
    (folder / "lab").mkdir(parents=True)
    for number in range(count):
        y, x = np.multiply(divmod(number, 125), 8) + 300
        options = {"resolution": (2500, 2500), "resolutionunit": "centimeter", "compression": "jpeg"}
        tifffile.imwrite(
            folder / f"lab/{number}.tif", pixels[y : y + 64, x : x + 64], tile=(64, 64), **options
        )
    study = study_in(folder, "cohort.slides=lab")
    measure(study, f"{count:,} slides", "check", "stage scan", "stage masks", "stage tile regions")


def tiles(folder, pixels, count):
    """Shards are written directly, with one tiny picture, and pretraining takes a few steps on them."""
    study, per_slide = study_in(folder), 2000
    image = shard.image_columns(pixels[500:532, 500:532], lossless=False)
    for kind in ("tiles/regions/shards", "stains/regions", "scan"):
        (study / "data" / kind).mkdir(parents=True)
    names = [f"{number:032}" for number in range(count // per_slide)]
    own = {"x": 0, "y": 0, "stained": 1.0, "label_scale": True} | image
    for name in names:
        rows = (own | {"source": name, "cell": row % 5 - 1} for row in range(per_slide))
        shard.write_tiles(study / f"data/tiles/regions/shards/{name}.arrow", rows, shard.UNLABELLED)
        shard.write_stains(
            study / f"data/stains/regions/{name}.arrow", np.tile(REFERENCE.numpy(), (per_slide, 1, 1))
        )
    pd.DataFrame({"source": names, "patient": names}).to_parquet(study / "data/scan/pool.parquet")
    (study / "data/scan/size_um.json").write_text("128")
    measure(study, f"{count:,} tiles", "stage pretrain grid")


def labels(folder, pixels, count):
    (folder / "lab").mkdir(parents=True)
    for number in range(20):
        part = np.ascontiguousarray(np.rot90(pixels[300 + 40 * number :][:512, 300:812], number))
        write_pyramid(folder / f"lab/{number}.tif", part, 512, 512, 4, [1])
    rows = np.arange(count)
    table = pd.DataFrame(
        {"path": rows % 20, "x": rows // 20 % 400, "y": rows // 8000 * 30, "label": rows // 20 % 3}
    )
    table.to_csv(folder / "labels.csv", index=False)
    study = study_in(
        folder, "cohort.slides=lab", "cohort.labels=labels.csv", "protocols=[linear]", "~methods.grid"
    )
    stages = ("scan", "masks", "label", "finetune colour", "pretrain scratch", "embed scratch")
    measure(study, f"{count:,} labels", *(f"stage {stage}" for stage in stages))


def giant(folder, pixels):
    (folder / "lab").mkdir(parents=True)
    write_pyramid(
        folder / "lab/giant.tif", pixels[300:2348, 300:2348], 200_000, 100_000, 0.25, [1, 4, 16, 64]
    )
    study = study_in(folder, "cohort.slides=lab", "tile={size_um: 512, size_px: 224}", "regions.cells=4")
    measure(study, "200,000 × 100,000 px, all tissue", "stage scan", "stage masks", "stage tile regions")


def mapped(folder, pixels):
    """With the model of the study that this is run in."""
    write_pyramid(folder / "giant.tif", pixels[300:2348, 300:2348], 100_000, 80_000, 0.25, [1, 4, 16, 64])
    model = Path("data/models/best").absolute()
    measure(folder, "100,000 × 80,000 px, all tissue", f"predict {model} giant.tif --out maps")


def main(folder: Path, parts: list[str] | None = typer.Argument(None)) -> None:  # noqa: B008
    truth = specimen(0, PhantomSettings(size_um=2700))
    pixels = transmitted(truth.concentrations, truth.stains)
    sizes = {
        slides: [[1500], [15_000]],
        tiles: [[400_000], [4_000_000]],
        labels: [[10_000], [100_000]],
        giant: [[]],
        mapped: [[]],
    }
    for part, cases in sizes.items():
        for case in cases if not parts or part.__name__ in parts else ():
            (own := folder / "scale").mkdir(parents=True)
            try:
                part(own, pixels, *case)
            finally:
                shutil.rmtree(own)


if __name__ == "__main__":
    typer.run(main)
