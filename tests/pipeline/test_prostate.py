"""Dercksen's preset on the built-in cohort, shrunk to seconds, with a foundation model beside it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from helpers import REPOSITORY, run, tiny_transformer

from histotailor.cohort.annotations.files import read_annotations
from histotailor.models.model import Model
from histotailor.phantom.cohort import write_slide
from histotailor.problems import InputError, Problems
from histotailor.slides import Slide
from histotailor.slides.pair import FEWEST_ALIGNED, open_pair
from histotailor.slides.tissue import Tissue
from histotailor.study import paths
from histotailor.study.labelled import LabelledInfo
from histotailor.study.presets import write_preset

SMALL = [
    "cohort.slides=data/phantom/slides.csv",
    "cohort.labels=data/phantom/annotations",
    "phantom={organ: prostate, patients: 5, size_um: 900}",
    "split.folds=2",
    "tile={size_um: 128, size_px: 32}",
    "patches.per_slide=30",
    "label.centres=24",
    "cluster.count=6",
    "budgets=[24, 48]",
    "sampling.test_tiles=40",
    "encoder.arguments={channels: [8, 8]}",
    "methods.supervised_ihc.encoder.arguments={channels: [8, 8]}",
    "methods.autoencoder.task.channels=[8, 8]",
    "methods.autoencoder_ihc.task.channels=[8, 8]",
    "pretrain.epochs=1",
    "finetune.epochs=1",
    "methods.vit.encoder={name: vit, library: transformers, checkpoint: vit, size_px: 28, mpp: 2}",
]


def configure(folder, *overrides):
    write_preset("prostate", [*SMALL, *overrides], folder)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prostate")
    shutil.copytree(REPOSITORY / "pipelines", folder / "pipelines")
    (folder / "params.yaml").write_text("{}")
    (folder / "local.yaml").write_text("workers: 1\ndevice: cpu\n")
    tiny_transformer(folder / "vit")
    configure(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run()
    return folder


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "study"))
    return Path()


def test_table_1_has_its_six_columns_on_the_same_tiles_in_the_papers_ratio(study):
    tested = pd.read_parquet("data/results/predictions.parquet").query("split == 'test'")
    frozen = {
        (method, protocol)
        for method in ("autoencoder", "autoencoder_ihc")
        for protocol in ("cluster", "linear")
    }
    assert set(zip(tested.method, tested.protocol, strict=True)) > frozen | {
        ("supervised", "finetune"),
        ("supervised_ihc", "finetune"),
    }
    fits = tested.groupby(["method", "protocol", "budget", "fold"])
    assert len({frozenset(zip(rows.path, rows.x, rows.y, strict=True)) for _, rows in fits}) == 1
    assert next(iter(fits))[1].label.value_counts().to_dict() == {"tumour": 20, "benign": 10, "stroma": 10}
    assert {member.encoder.stain for member in Model(paths.MODELS / "best").card.members} == {"he"}


def test_a_patch_has_the_label_of_its_centre(study):
    index = LabelledInfo.load().tiles().index
    for path, tiles in index.groupby("path"):
        drawn = read_annotations(Path("data/phantom/annotations", Path(path).stem + ".geojson"), Problems())
        with Slide("data/phantom/" + path) as slide:
            centres = tiles[["x", "y"]].to_numpy() + 64 / slide.mpp
        for centre, label in zip(shapely.points(centres), tiles.label, strict=True):
            assert label in [area.label for area in drawn.annotations if area.outline.contains(centre)]


def test_a_foundation_model_reads_tiles_again_at_its_scale_and_its_model_needs_no_checkpoint(study):
    shutil.rmtree("vit")
    model = Model(paths.MODELS / "vit-cluster-fold0")
    assert model.sizes_px == [64]
    table = pd.read_parquet("data/results/predictions.parquet")
    table = table.query("method == 'vit' and protocol == 'cluster' and fold == 0 and budget == '48'")
    table = table[table.path == table.path.iloc[-1]]
    with Slide("data/phantom/" + table.path.iloc[0]) as slide:
        tiles = np.stack([slide.read(x, y, 128, 64) for x, y in zip(table.x, table.y, strict=True)])
    found = model({64: torch.from_numpy(tiles).permute(0, 3, 1, 2)})
    np.testing.assert_allclose(found, table[[f"p_{name}" for name in model.card.classes]], atol=1e-4)
    assert 'checkpoint": null' in (paths.MODELS / "vit-cluster-fold0/card.json").read_text()


def test_more_labels_embed_only_the_new_tiles(study, capsys):
    before = len(LabelledInfo.load().tiles())
    configure(study, "label.centres=26")
    run("scan", "label", "embed", "finetune")
    after = len(LabelledInfo.load().tiles())
    assert capsys.readouterr().out.count(f"Embedded {after - before} of {after} labelled tiles") == 4
    assert after > before


def test_another_checkpoint_is_never_served_from_the_store(study):
    before = [
        (paths.CODE / "pretrain-vit").read_text(),
        (paths.PRETRAIN / "vit/model.safetensors").read_bytes(),
    ]
    tiny_transformer(Path("vit"), seed=1)
    run("scan", "pretrain")
    assert (paths.CODE / "pretrain-vit").read_text() != before[0]
    assert (paths.PRETRAIN / "vit/model.safetensors").read_bytes() != before[1]


@pytest.mark.parametrize("move", [lambda image: np.roll(image, 30, 1), np.rot90, np.zeros_like])
def test_a_pair_that_is_not_registered_is_refused_by_name(study, move):
    file = Path("data/phantom/ihc/synthetic-000.tif")
    with Slide(file) as slide:
        pixels = slide.read(0, 0, slide.width * slide.mpp, slide.width)
    write_slide(file, np.ascontiguousarray(move(pixels)), slide.mpp)
    with pytest.raises(InputError, match=r"ihc/synthetic-000.tif: is not registered to slides/synthetic-000"):
        run("scan")


def test_real_serial_sections_are_not_registered_and_two_scans_of_one_slide_are(real_data):
    with open_pair(
        real_data / "awkward/serial-he.tif", None, real_data / "awkward/serial-ihc.tif", None
    ) as pair:
        assert pair.aligned_share(Tissue.find(pair.he)) < 0.3
    with open_pair(
        real_data / "slides/lung-3-20x.tif", None, real_data / "slides/lung-3-40x.tif", None
    ) as pair:
        assert pair.aligned_share(Tissue.find(pair.he)) > FEWEST_ALIGNED


ZOOMS = "methods.jigmag.task._target_=histotailor.pretext.magnification.JigMag"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["cohort.slides=data/phantom/slides"], "methods.autoencoder_ihc: learns from IHC, and no slide"),
        (
            ["cohort.slides=data/phantom/slides"],
            "methods.supervised_ihc: takes IHC, and synthetic-000.tif has none",
        ),
        ([ZOOMS], "methods.jigmag: has no room for a 4,096 µm view: the largest slide is 900 µm"),
        ([ZOOMS, "zooms.fields_um=[16, 64]"], "methods.jigmag: would enlarge"),
        (["sampling.ratio={tumour: 1}"], "sampling.ratio: gives no share to 'benign'"),
        (["headline=tumor"], "headline: 'tumor' is not a class"),
    ],
)
def test_what_the_data_cannot_support_is_refused_by_scan(study, overrides, message):
    configure(study, *overrides)
    with pytest.raises(InputError, match=message):
        run("scan")
