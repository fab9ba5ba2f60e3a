"""The figures of docs/results.md: python benchmarks/results.py FOLDER PART... [--seed N]

The parts are default, pretext, ding, recoloured and prostate, which run studies in FOLDER, and table, which
prints what they found. Every part of one seed has the same test patients.
"""

import json
import os
import subprocess
import time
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
# The paper's tasks, training and augmentation, at the laptop's size and with a fixed number of steps.
DING = [
    *("split={test: 0.25, folds: 1}", "tile.size_px=112", "regions.cells=2", "budgets=[100%]"),
    *("sampling.undersample={}", "pretrain.epochs=2", "pretrain.samples=3072"),
    *("finetune.epochs=3", "finetune.samples=1536", "methods.stain.pretrain.samples=1024"),
    *(f"~methods.{name}" for name in ("scratch", "imagenet", "magnification", "jigmag", "byol", "simsiam")),
]


def run(preset: str, *overrides: str) -> pd.DataFrame:
    start = time.perf_counter()
    subprocess.run(["histotailor", "preset", preset, *overrides], check=True)
    subprocess.run(["dvc", "repro", "evaluate"], check=True)
    print(f"That took {time.perf_counter() - start:.0f} s.")
    return load_results().predictions.query("split != 'validation'")


def recoloured(seed: int, model: Path) -> pd.DataFrame:
    """The test tiles with the look of Radboud's, by two methods that training does not use."""

    def load(name: str, paths: pd.Series) -> np.ndarray:
        return np.stack([Image.open(DATA / name / path).convert("RGB") for path in paths])

    tiles = pd.read_parquet(f"found/default-{seed}.parquet").drop_duplicates("path").dropna(subset="path")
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
        subprocess.run(
            ["histotailor", "score", model, folder / "labels.csv", "--out", folder / "out"], check=True
        )
        found = pd.read_parquet(folder / "out/predictions.parquet")
        tables.append(found.assign(method=f"recoloured by {name}", fold=0))
    return pd.concat(tables)


def table() -> None:
    """Means over seeds and folds. Intervals are a jackknife over patients, whom the seeds share."""
    files = sorted(Path("found").glob("*-?.parquet"))
    every = pd.concat(pd.read_parquet(file).assign(part=file.stem[:-2], seed=file.stem[-1]) for file in files)
    colon = every[every.part != "prostate"]
    colon = colon.assign(method=colon.method.where(colon.part != "ding", "Ding's " + colon.method))
    classes, patients, samples = sorted(set(colon.label)), sorted(set(colon.patient)), {}
    for key, tiles in colon.query("method != 'colour' or part == 'default'").groupby(["method", "budget"]):
        fits, names = pd.factorize(tiles.seed + "-" + tiles.fold.astype(str))
        cells, shape = (
            fits * len(patients) + class_indices(tiles.patient, patients),
            (len(names), len(patients), len(classes)),
        )
        counts = statistics.tally(
            cells, class_indices(tiles.label, classes), class_indices(tiles.predicted, classes), shape
        )
        sample = statistics.Replicates.of(counts)
        samples[key] = np.r_[sample.folds.mean(), sample.jackknife]

    def shown(values: np.ndarray) -> str:
        return f"{values[0]:.3f} ± {1.97 * np.sqrt(values[1:].var() * (len(patients) - 1)):.3f}"

    print(pd.Series({key: shown(values) for key, values in samples.items()}).unstack().fillna("").to_string())
    pairs = [
        ("ensemble", small, "peer", large)
        for small, large in (("60", "120"), ("120", "240"), ("100%", "100%"))
    ]
    pairs += [("ensemble", budget, "dinov2-plain", budget) for budget in ("60", "120", "240", "100%")]
    pairs += [("match", "120", "scratch", "120"), ("ensemble", "100%", "Ding's ensemble", "100%")]
    pairs += [
        (method, "100%", "ensemble", "100%") for method, _ in samples if method.startswith("recoloured")
    ]
    for pair in pairs:
        if {pair[:2], pair[2:]} <= set(samples):
            print("{} at {} − {} at {}:".format(*pair), shown(samples[pair[:2]] - samples[pair[2:]]))

    prostate = every[every.part == "prostate"]
    if len(prostate):  # each class's recall at each site, by slide
        right = (prostate.label == prostate.predicted).groupby(
            [prostate[key] for key in ("method", "budget", "site", "label", "patient")]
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
    if not folder.exists():
        subprocess.run(["histotailor", "init", folder, COLON], check=True)
    os.chdir(folder)
    Path("found").mkdir(exist_ok=True)
    for part in parts:
        for seed in (seeds or [0, 1, 2]) if part != "table" else ():
            colon, model = (COLON, "cohort.external_sites=[]", f"seed={seed}"), Path(f"found/best-{seed}")
            if part == "default":
                found = run("laptop", *colon, *PEER, *ABLATIONS, "budgets=[60, 120, 240, 100%]")
                subprocess.run(["cp", "-rTf", "data/models/best", model], check=True)
            elif part == "pretext":
                others = [f"~methods.{name}" for name in ("imagenet", "contained", "grid", "stain")]
                found = run("compare", *colon, *others, "ensemble={}", "budgets=[120]")
                found = found.query("method != 'ensemble'")
            elif part == "ding":
                found = run("lung", *colon, *DING)
            elif part == "recoloured":
                found = recoloured(seed, model)
            elif part == "prostate":
                cohort = (f"cohort.labels={DATA}/prostate/labels.csv", "cohort.external_sites=[radboud]")
                found = run("laptop", *cohort, *PEER, f"seed={seed}", "budgets=[120, 100%]")
            else:
                raise typer.BadParameter(f"there is no part '{part}'")
            found.to_parquet(f"found/{part}-{seed}.parquet")
    if "table" in parts:
        table()


if __name__ == "__main__":
    typer.run(main)
