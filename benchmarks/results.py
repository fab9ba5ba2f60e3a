"""The figures of docs/results.md: python benchmarks/results.py FOLDER PART... [--seed N]

The parts are the keys of STUDIES, which run in FOLDER; recoloured, which scores the models that they
deployed; and table, which prints what they found. Every part of one seed has the same test patients.
"""

import json
import os
import shutil
import subprocess
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from PIL import Image
from skimage.color import lab2rgb, rgb2lab
from skimage.exposure import match_histograms

from histotailor import load_results
from histotailor.evaluation import statistics
from histotailor.evaluation.scores import class_indices
from histotailor.spreadsheet import read_csv
from histotailor.study import paths
from histotailor.study.config import read_yaml
from histotailor.study.templates import TEMPLATE

DATA = Path(os.environ["HISTOTAILOR_TEST_DATA"]).absolute()
COLON = f"cohort.labels={DATA}/colon/labels.csv"
DINO = "name: facebook/dinov2-small, library: transformers, pretrained: true, size_px: 224"
PEER = [
    f"methods.peer={{encoder: {{{DINO}, mixed_precision: true, pooling: class+mean}}, protocols: [linear]}}",
    "methods.peer.finetune={linear_c: 0.004}",
]
# The default with one setting changed. These share its features and its whitening.
DEFAULT = read_yaml(TEMPLATE / "pipelines/methods/dinov2.yaml")["dinov2"]
ABLATIONS = [
    f"methods.{name}={json.dumps(DEFAULT | {'finetune': DEFAULT['finetune'] | change})}"
    for name, change in {"no-refit": {"refit": False}, "weak-penalty": {"linear_c": 1}}.items()
]
ON_COLON = [COLON, "cohort.external_sites=[]"]
ON_PROSTATE = [f"cohort.labels={DATA}/prostate/labels.csv", "cohort.external_sites=[radboud]"]
# As `gpu` has it, but short enough for one core.
DINO_TASK = read_yaml(TEMPLATE / "pipelines/methods/dino.yaml")["dino"]
CONTINUED = [f"methods.dino={json.dumps(DINO_TASK)}", "pretrain={batch: 32, epochs: 4, samples: 768}"]
# Each part's preset, and what it changes.
STUDIES = {
    "default": ["laptop", *ON_COLON, *PEER, *ABLATIONS, "budgets=[60, 120, 240, 100%]"],
    "fast": ["fast", *ON_COLON, "budgets=[60, 120, 240, 100%]"],
    "dino": ["laptop", *ON_COLON, *CONTINUED, "budgets=[60, 120, 240, 100%]"],
    "compare": ["compare", *ON_COLON, "~methods.imagenet", "~methods.match", "budgets=[120]"],
    "prostate": ["laptop", *ON_PROSTATE, *PEER, "budgets=[120, 100%]"],
    "prostate-fast": ["fast", *ON_PROSTATE, "budgets=[120, 100%]"],
}


def run(part: str, seed: int) -> None:
    subprocess.run(["histotailor", "preset", *STUDIES[part], f"seed={seed}"], check=True)
    before = sum(os.times()[2:4])
    subprocess.run(["dvc", "repro", "evaluate"], check=True)
    print(f"{part}, seed {seed}: {(sum(os.times()[2:4]) - before) / 60:.1f} CPU-minutes.")
    load_results().predictions.query("split != 'validation'").to_parquet(f"found/{part}-{seed}.parquet")
    shutil.copyfile(paths.GAINS, f"found/{part}-{seed}.csv")
    shutil.rmtree(f"found/{part}-{seed}", ignore_errors=True)
    shutil.copytree(paths.MODELS / "best", f"found/{part}-{seed}")


def recoloured(part: str, seed: int) -> None:
    """The test tiles with the look of Radboud's, by two methods that training does not use."""

    def load(name: str, paths: pd.Series) -> np.ndarray:
        return np.stack([Image.open(DATA / name / path).convert("RGB") for path in paths])

    tiles = pd.read_parquet(f"found/{part}-{seed}.parquet").drop_duplicates("path").dropna(subset="path")
    radboud = pd.read_csv(DATA / "prostate/labels.csv").query("site == 'radboud'").path[::5]
    images, target, tables = load("colon", tiles.path), load("prostate", radboud), []
    wanted = rgb2lab(target)
    level, spread = wanted.mean((0, 1, 2)), wanted.std((1, 2)).mean(0)
    looks = {
        "histograms": match_histograms(images, target, channel_axis=-1),
        "Reinhard": [
            255 * lab2rgb((lab - lab.mean((0, 1))) / lab.std((0, 1)) * spread + level)
            for lab in map(rgb2lab, images)
        ],
    }
    for name, changed in looks.items():
        (folder := Path(f"found/{name}-{seed}")).mkdir(exist_ok=True)
        for number, image in enumerate(changed):
            Image.fromarray(np.uint8(np.round(image))).save(folder / f"{number}.png", compress_level=1)
        own = tiles[["label", "patient"]].assign(path=[f"{number}.png" for number in range(len(tiles))])
        own.to_csv(folder / "labels.csv", index=False)
        model, out = f"found/{part}-{seed}", folder / part
        subprocess.run(["histotailor", "score", model, folder / "labels.csv", "--out", out], check=True)
        found = pd.read_parquet(out / "predictions.parquet")
        tables.append(found.assign(method=f"recoloured by {name}", budget="100%", fold=0))
    pd.concat(tables).to_parquet(f"found/{part}.recoloured-{seed}.parquet")


def paired_samples(tiles: pd.DataFrame) -> dict[tuple[str, str], np.ndarray]:
    """For each method and budget, macro F1 over seeds and folds, and then that without each patient."""
    classes, patients, samples = sorted(set(tiles.label)), sorted(set(tiles.patient)), {}
    for key, rows in tiles.groupby(["method", "budget"]):
        fits, names = pd.factorize(rows.seed + "-" + rows.fold.astype(str))
        cells = fits * len(patients) + class_indices(rows.patient, patients)
        truth, predicted = class_indices(rows.label, classes), class_indices(rows.predicted, classes)
        counts = statistics.tally(cells, truth, predicted, (len(names), len(patients), len(classes)))
        sample = statistics.Replicates.of(counts)
        samples[key] = np.r_[sample.folds.mean(), sample.jackknife]
    return samples


def shown(values: np.ndarray) -> str:
    return f"{values[0]:.3f} ± {1.97 * np.sqrt(values[1:].var() * (len(values) - 2)):.3f}"


def table(part: str) -> None:
    """Means over seeds and folds. Intervals are a jackknife over patients, whom the seeds share."""
    files = [*Path("found").glob(f"{part}-?.parquet"), *Path("found").glob(f"{part}.recoloured-?.parquet")]
    every = pd.concat(pd.read_parquet(file).assign(seed=file.stem[-1]) for file in files)
    samples = paired_samples(every[every.split != "external"])
    print(f"\n{part}, seeds {', '.join(sorted(set(every.seed)))}")
    print(pd.Series({key: shown(values) for key, values in samples.items()}).unstack().fillna("").to_string())

    gains = pd.concat(map(read_csv, sorted(Path("found").glob(f"{part}-?.csv")))).query("split == 'test'")
    pairs = [(row.method, row.budget, row.control, row.budget) for row in gains.itertuples()]
    pairs += [(method, budget, "dinov2", budget) for method, budget in samples if method == "student"]
    pairs += [
        ("ensemble", few, "peer", more) for few, more in (("60", "120"), ("120", "240"), ("100%", "100%"))
    ]
    pairs += [
        (method, "100%", "ensemble", "100%") for method, _ in samples if method.startswith("recoloured")
    ]
    for pair in dict.fromkeys(pairs):
        if {pair[:2], pair[2:]} <= set(samples):
            print("{} at {} − {} at {}:".format(*pair), shown(samples[pair[:2]] - samples[pair[2:]]))
    minutes = gains.round({"minutes": 1}).groupby(["method", "hardware"]).minutes.unique()
    print(f"Each seed's minutes. Later seeds reuse the first one's passes.\n{minutes.to_string()}")

    if part.startswith("prostate"):  # each class's recall at each site, by slide
        right = (every.label == every.predicted).groupby(
            [every[key] for key in ("method", "budget", "site", "label", "patient")]
        )
        recalls = (
            right.mean()
            .groupby(level=[0, 1, 2, 3])
            .agg(lambda own: f"{own.mean():.2f} ± {2 * own.sem():.2f} ({len(own)})")
        )
        print(recalls.unstack([2, 3]).to_string())


def main(
    folder: Path, parts: list[str], seeds: Annotated[list[int] | None, typer.Option("--seed")] = None
) -> None:
    if unknown := set(parts) - {*STUDIES, "recoloured", "table"}:
        raise typer.BadParameter(f"there is no part '{unknown.pop()}'")
    if not folder.exists():
        subprocess.run(["histotailor", "init", folder, COLON], check=True)
    os.chdir(folder)
    Path("found").mkdir(exist_ok=True)
    for part, seed in product(parts, seeds or [0, 1, 2]):
        if part in STUDIES:
            run(part, seed)
        elif part == "recoloured":
            for deployed in ("default", "fast"):
                if Path(f"found/{deployed}-{seed}").exists():
                    recoloured(deployed, seed)
    for part in STUDIES if "table" in parts else ():
        if any(Path("found").glob(f"{part}-?.parquet")):
            table(part)


if __name__ == "__main__":
    typer.run(main)
