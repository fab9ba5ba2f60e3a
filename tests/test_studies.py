"""Whole studies through `dvc repro`: the two papers' presets, shrunk, and one that release 0.2.0 made."""

import re
import tarfile

import numpy as np
import pytest
from dvc_study import call, repro, succeed
from helpers import REPOSITORY, TINY

from histotailor import Model, load_results
from histotailor.models.card import ModelCard

pytestmark = pytest.mark.studies

ONE_EPOCH = [f"{stage}.{key}" for stage in ("pretrain", "finetune") for key in ("epochs=1", "samples=32")]
SHRUNK = {
    "lung": [
        "phantom={patients: 6, size_um: 768}",
        f"encoder={TINY.model_dump_json()}",
        *(
            "split.folds=3",
            "tile={size_um: 96, size_px: 32}",
            "zooms={fields_um: [48, 96, 192, 384], per_slide: 8}",
        ),
        "methods.stain.task.channels=[8, 8, 8, 8, 8]",
        *(
            f"methods.{name}.task.{key}=16"
            for name in ("byol", "simsiam")
            for key in ("projection", "hidden")
        ),
        *(f"methods.{name}.pretrain.batch=16" for name in ("byol", "simsiam")),
        "~methods.imagenet",  # tests fetch no weights
    ],
    "prostate": [
        "phantom={organ: prostate, patients: 5, size_um: 900}",
        *("split.folds=2", "tile={size_um: 128, size_px: 32}", "patches.per_slide=30", "label.centres=24"),
        *(
            "cluster.count=6",
            "budgets=[24, 48]",
            "sampling.test_tiles=40",
            "encoder.arguments={channels: [8, 8]}",
        ),
        *(f"methods.{name}.task.channels=[8, 8]" for name in ("autoencoder", "autoencoder_ihc")),
    ],
}
LUNG_METHODS = [
    "scratch",
    "magnification",
    "jigmag",
    "byol",
    "simsiam",
    "contained",
    "grid",
    "stain",
    "ensemble",
]
ENTRIES = {
    "lung": {(method, "finetune") for method in LUNG_METHODS},
    "prostate": {
        *(
            (method, protocol)
            for method in ("autoencoder", "autoencoder_ihc")
            for protocol in ("cluster", "linear")
        ),
        *((method, "finetune") for method in ("supervised", "supervised_ihc")),
    },
}


@pytest.mark.parametrize(("preset", "budgets"), [("lung", {"50%", "100%"}), ("prostate", {"24", "48"})])
def test_a_papers_preset_scores_all_of_its_methods(preset, budgets, tmp_path):
    study = tmp_path / "study"
    succeed(tmp_path, "histotailor", "init", study, "--preset", preset, *ONE_EPOCH, *SHRUNK[preset])
    (study / "local.yaml").write_text("workers: 1\nwandb: {mode: disabled}\n")
    assert "SYNTHETIC" in repro(study)[1]
    scores = load_results(study).scores.query("split == 'test' and `class` == 'macro'")
    assert set(zip(scores.method, scores.protocol, strict=True)) >= ENTRIES[preset]
    assert set(scores.budget) == budgets and scores.f1.between(0, 1).all()
    assert list(study.glob("data/maps/*.overlay.jpg"))


def test_a_study_of_release_0_2_upgrades_and_its_models_give_the_same_probabilities(tmp_path):
    with tarfile.open(REPOSITORY / "tests/released/study-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    study = tmp_path / "study"
    (study / "local.yaml").write_text("workers: 1\nwandb: {mode: disabled}\n")
    succeed(study, "git", "init")
    pixels = {int(size): images for size, images in np.load(study / "pixels.npz").items()}
    released = dict(np.load(study / "probabilities.npz"))
    assert ModelCard.load(study / "data/models/vit-linear-fold0").members[0].encoder.variants == 4
    for name, expected in released.items():
        np.testing.assert_allclose(Model(study / "data/models" / name)(pixels), expected, atol=1e-4)

    assert "histotailor upgrade" in call(study, "dvc", "repro").stdout
    trained = (study / "data/pretrain/grid/model.safetensors").read_bytes()
    succeed(study, "histotailor", "upgrade", "--keep-encoders")
    ran, output = repro(study)
    assert {"masks", "embed@vit", "report"} < ran and "pretrain@grid" not in ran
    assert re.findall(r"stage tile \w+\nCut (\d+)", output) == ["0", "0"]
    assert (study / "data/pretrain/grid/model.safetensors").read_bytes() == trained
    # Its whitening has moved to `pretrain`, and the model that is fitted again is the same.
    refitted = Model(study / "data/models/vit-linear-fold0")(pixels)
    assert (refitted.argmax(1).numpy() == released["vit-linear-fold0"].argmax(1)).all()
