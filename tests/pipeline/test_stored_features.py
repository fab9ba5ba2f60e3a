"""The default recipe on a tiny transformer: what is made once for each slide, and never again."""

import shutil
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, contents, make_study, run, tiny_transformer
from PIL import Image

from histotailor import InputError, Model, Slide, map_slide
from histotailor.features.whitening import Whitening
from histotailor.models import networks
from histotailor.models.encoder import Encoder
from histotailor.slides.pair import SlidePair
from histotailor.slides.tissue import Tissue
from histotailor.study import paths
from histotailor.study.labelled import LabelledInfo
from histotailor.study.pool import pool_tiles
from histotailor.study.whitening import PERTURBATIONS
from histotailor.tiles.view import View

SLIDE = "lab/slides/synthetic-000.tif"
SETTINGS = [
    "encoder={library: transformers, checkpoint: vit, size_px: 28, layers: [1, 2]}",
    "encoder.pooling=class+mean+spread",
    "methods={white: {encoder: {whiten: true}}, plain: {}}",
    "ensemble={members: [white], weights: equal}",
    *("protocols=[linear]", "patches={per_slide: 6, lossless: true}"),
]
SLIDES = ["cohort.slides=lab/slides", "cohort.labels=lab/annotations"]


def count_work(patch):
    """Counts the masks that are found, and the tiles that go through the transformer."""
    counts, find, forward = Counter(), Tissue.find, networks.Transformers.tokens_after

    def counted_find(*arguments):
        counts["masks"] += 1
        return find(*arguments)

    def counted_forward(self, images, layers):
        counts["passes"] += 0 if images.is_meta else len(images)
        return forward(self, images, layers)

    patch.setattr(Tissue, "find", counted_find)
    patch.setattr(networks.Transformers, "tokens_after", counted_forward)
    return counts


@pytest.fixture(scope="module")
def finished(phantom, tmp_path_factory):
    folder = make_study(tmp_path_factory.mktemp("stored"), *SLIDES, *SETTINGS)
    tiny_transformer(folder / "vit", layers=2)
    shutil.copytree(phantom, folder / "lab")
    (folder / "later").mkdir()
    for file in folder.glob("lab/*/synthetic-006.*"):
        file.rename(folder / "later" / file.name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        counts = count_work(patch)
        run("scan", "masks", "sheets", "label", "tile", "stain", "pretrain", "embed", "finetune", "evaluate")
        before_maps = counts.copy()
        run("predict")
    return folder, before_maps, counts


@pytest.fixture
def work(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "study"))
    return count_work(monkeypatch)


def test_each_mask_is_found_once_and_the_control_costs_no_pass(finished, work):
    _, before_maps, in_all = finished
    patches = 6 * len(pd.read_parquet(paths.POOL))
    assert before_maps["passes"] == len(LabelledInfo.load().tiles()) + patches * (1 + PERTURBATIONS)
    assert in_all["masks"] == 6 and list(paths.MAPS.glob("*.overlay.jpg"))


def test_labels_have_only_the_studys_own_view_and_no_stains_when_nothing_fine_tunes(work):
    assert not LabelledInfo.load().tiles(View("he", 28)) and not (paths.LABELLED / "stains").exists()


def test_a_changed_label_gives_new_maps_without_a_pass_or_a_mask(work):
    before = {file.name: file.read_bytes() for file in paths.MAPS.glob("*.tiles.csv")}
    learning = pd.read_parquet(paths.POOL).patient.iloc[0]
    file = next(Path("lab/annotations").glob(f"{Path(learning).stem}*"))
    file.write_text(file.read_text().replace('"solid"', '"acinar"'))
    run()
    assert not +work
    assert before and all((paths.MAPS / name).read_bytes() != old for name, old in before.items())


def test_a_changed_label_reads_no_old_tile_and_gives_the_shard_that_a_new_study_would(work, monkeypatch):
    file = Path("lab/annotations/synthetic-000.geojson")
    file.write_text(file.read_text().replace('"name": "', '"name": "early '))
    old = contents(paths.LABELLED / "shards")
    with monkeypatch.context() as patch:
        patch.setattr(SlidePair, "read", None)
        run("scan", "label")
    copied = contents(paths.LABELLED / "shards")
    shutil.rmtree(".store/label")
    run("label")
    assert old != copied == contents(paths.LABELLED / "shards")


def test_embed_refuses_an_encoder_without_its_whitening_and_warns_of_a_blank_slide(work):
    Image.new("RGB", (600, 600), "white").save("blank.png")
    assert "no tissue was found" in command(
        "embed", paths.PRETRAIN / "white", "blank.png", "--mpp", 1, "--out", "out"
    )
    with h5py.File("out/blank.h5") as file:
        assert file["features"].shape == (0, 96)
    (paths.PRETRAIN / "white/whitening.safetensors").unlink()
    with pytest.raises(InputError, match="lacks whitening"):
        command("embed", paths.PRETRAIN / "white", SLIDE, "--out", "out")


def test_a_new_slide_embeds_no_old_one_again(work):
    labelled, pool = len(LabelledInfo.load().tiles()), len(pd.read_parquet(paths.POOL))
    Path("later/synthetic-006.tif").rename("lab/slides/synthetic-006.tif")
    Path("later/synthetic-006.geojson").rename("lab/annotations/synthetic-006.geojson")
    run("scan", "masks", "label", "tile", "stain", "pretrain", "embed", "finetune")
    new_labelled, new_pool = (
        len(LabelledInfo.load().tiles()) - labelled,
        len(pd.read_parquet(paths.POOL)) - pool,
    )
    assert new_labelled > 0 and work == {
        "masks": 1,
        "passes": new_labelled + new_pool * 6 * (1 + PERTURBATIONS),
    }


def test_predict_with_another_head_reads_no_pixel_and_gives_what_a_new_folder_would(work, monkeypatch):
    command("predict", "data/models/white-linear-fold0", SLIDE, "--out", "maps")
    command("predict", "data/models/plain-linear-fold1", SLIDE, "--out", "fresh")
    first = pd.read_csv("maps/synthetic-000.tiles.csv")
    assert work == {"masks": 2, "passes": 2 * len(first)}
    monkeypatch.setattr(Slide, "read", None)
    command("predict", "data/models/plain-linear-fold1", SLIDE, "--out", "maps")
    second = pd.read_csv("maps/synthetic-000.tiles.csv")
    assert second.equals(pd.read_csv("fresh/synthetic-000.tiles.csv")) and not second.equals(first)


def test_a_map_from_the_store_is_the_models_answer_to_the_pixels(work, tmp_path):
    model = Model(paths.MODELS / "best")
    with Slide(SLIDE) as slide:
        map_slide(Model(paths.MODELS / "plain-linear-fold0"), slide, 0.5, store=tmp_path / "kept")
        before, tiles = work.copy(), map_slide(model, slide, 0.5, store=tmp_path / "kept").tiles
        assert work == before
        pixels = np.stack([slide.read(x, y, 128, 28) for x, y in zip(tiles.x, tiles.y, strict=True)])
    expected = model({28: pixels.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(tiles.filter(regex="^p_"), expected, atol=1e-3)


def test_whitening_learns_from_no_test_patient(work):
    seen, roles = (
        pd.read_parquet(paths.PRETRAIN / "white" / paths.SEEN),
        pd.read_csv("data/scan/patients.csv"),
    )
    assert set(seen.patient) == set(roles.patient[roles.role == "train"]) < set(roles.patient)
    before = (paths.PRETRAIN / "white/whitening.safetensors").read_bytes()
    tested = next(Path("lab/slides").glob(f"{Path(roles.patient[roles.role == 'test'].iloc[0]).stem}*"))
    Path("later/synthetic-006.tif").replace(tested)
    next(Path("lab/annotations").glob(f"{tested.stem}*")).unlink()
    shutil.rmtree(".store/whitening")
    run("scan", "masks", "tile", "stain", "pretrain")
    assert (paths.PRETRAIN / "white/whitening.safetensors").read_bytes() == before
    assert not (paths.PRETRAIN / "plain/whitening.safetensors").exists()


def test_a_large_pool_is_opened_as_a_sample_of_whole_places(work):
    views = View("he", 32), View("he", 28)
    every, some = (pool_tiles("patches", *views, most_rows=most).index for most in (None, 12))
    assert 4 <= len(some) <= 18 < len(every) and set(some.digest) < set(every.digest)
    assert some.groupby("place").agg({"view": "nunique", "x": "nunique"}).eq([2, 1]).all(axis=None)


@pytest.mark.parametrize("method", ["white", "plain"])
def test_embed_takes_an_encoder_with_no_study(work, method, tmp_path, monkeypatch):
    shutil.copytree(paths.PRETRAIN / method, tmp_path / "elsewhere/encoder")
    slide_path = Path(SLIDE).absolute()
    monkeypatch.chdir(tmp_path / "elsewhere")
    printed = command("embed", "encoder", slide_path, "--out", "out")
    size_um = {"white": 128, "plain": 256}[method]
    assert ("states no scale" in printed) == (method == "plain")
    with h5py.File("out/synthetic-000.h5") as file, Slide(slide_path) as slide, torch.no_grad():
        tile = torch.from_numpy(slide.read(*file["coords"][3], size_um, 28)).permute(2, 0, 1)
        expected = Encoder.load(Path("encoder")).eval()(tile[None] / 255).numpy()
        if method == "white":
            expected = Whitening.load(Path("encoder/whitening.safetensors")).apply(expected)
        np.testing.assert_allclose(file["features"][3], expected[0], atol=1e-2, rtol=1e-3)
    assert not list(Path("out").rglob("*.arrow"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dinov2", ("facebook/dinov2-small", "transformers")),
        ("owkin/phikon", ("owkin/phikon", "transformers")),
        ("timm/resnet18.a1_in1k", ("hf-hub:timm/resnet18.a1_in1k", "timm")),
        ("resnet18.tv_in1k", ("resnet18.tv_in1k", "timm")),
    ],
)
def test_embed_takes_the_name_of_a_published_network(work, name, expected, monkeypatch):
    asked, build = [], networks.build
    tiny_transformer(Path("vit"), layers=12)

    def stand_in(settings, channels):
        if settings.pretrained:
            asked.append((settings.name, settings.library))
            tiny = {"library": "transformers", "name": "vit", "checkpoint": "vit", "size_px": 28}
            settings = settings.model_validate(tiny)
        return build(settings, channels)

    monkeypatch.setattr(networks, "build", stand_in)
    command("embed", name, SLIDE, "--out", "out", "--size-um", 300)
    with h5py.File("out/synthetic-000.h5") as file:
        assert (
            asked == [expected] and file["features"].shape[1] == 16 and file["coords"].attrs["size_um"] == 300
        )


@pytest.mark.parametrize("name", ["data/bset", "data/models/bset", "./a/b", "/a/b", "bset"])
def test_a_mistyped_folder_is_not_looked_for_on_the_hub(work, name):
    with pytest.raises(InputError, match="is neither a folder nor the name"):
        command("embed", name, SLIDE, "--out", "out")
    assert not Path("out").exists()


def test_a_tile_image_is_embedded_once_for_whitening_and_for_its_label(phantom, tmp_path, monkeypatch):
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        for number in range(16):
            (path := tmp_path / "images" / "ab"[number % 2] / f"{number}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(slide.read(150 + number * 40, 400, 128, 48)).save(path)
    tiny_transformer(tmp_path / "vit", layers=2)
    monkeypatch.chdir(
        make_study(tmp_path, "cohort.labels=images", *SETTINGS, "split={test: rotate, folds: 3}")
    )
    work = count_work(monkeypatch)
    run("scan", "masks", "label", "tile", "stain", "pretrain", "embed", "finetune")
    assert work == {"passes": 16 * (1 + PERTURBATIONS)}
    run("evaluate", "predict")
    assert "a: tile, white" in (paths.MAPS / paths.EXAMPLES).read_text()
