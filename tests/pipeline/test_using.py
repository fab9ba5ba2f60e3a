"""A trained model in a pathologist's hands: maps, corrections, scores, features and suggestions."""

import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
import timm
import torch
from cohorts import read
from helpers import command, make_study, run, run_to_the_report
from PIL import Image
from slide_files import pixels_of, write_offset

from histotailor.cohort.annotations.files import read_annotations
from histotailor.models.encoder import Encoder
from histotailor.models.model import Model
from histotailor.phantom.cohort import write_slide
from histotailor.problems import InputError, Problems
from histotailor.slides import Slide
from histotailor.study import paths
from histotailor.study.labelled import LabelledInfo

FIT = "method == 'ensemble' and protocol == 'finetune' and fold == 0"
MODEL = "data/models/ensemble-finetune-fold0"


@pytest.fixture(scope="module")
def finished(phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("using")
    make_study(
        folder,
        "cohort.slides=lab/slides.csv",
        "cohort.labels=lab/annotations",
        "finetune={epochs: 1, samples: 1024, rate: 0.01}",
        "label.min_share=0.8",
    )
    shutil.copytree(phantom, folder / "lab")
    table = pd.read_csv(phantom / "slides.csv")
    table.assign(split=["test"] * 3 + ["train"] * 4, Pattern="Acinar", grade="G3").to_csv(
        folder / "lab/slides.csv", index=False
    )
    return run_to_the_report(folder)


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "study"))
    return Path()


def test_from_the_slide_and_the_model_alone_a_tile_gets_the_probabilities_of_evaluate(
    finished, phantom, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    command(
        "predict",
        shutil.copytree(finished / MODEL, "model"),
        phantom / "slides/synthetic-001.tif",
        "--out",
        "maps",
        "--explain",
    )
    expected = pd.read_parquet(finished / "data/results/predictions.parquet").query(
        f"{FIT} and patient == 'synthetic-001'"
    )
    found = expected[["x", "y"]].merge(pd.read_csv("maps/synthetic-001.tiles.csv"))
    assert len(found) == len(expected) > 20 and expected.filter(like="p_").std().min() > 0.005
    np.testing.assert_allclose(found.filter(like="p_"), expected.filter(like="p_"), atol=2e-3)
    assert Image.open("maps/synthetic-001.gradcam.jpg").width > 400
    for file in ("maps/patients.csv", "maps/synthetic-001.geojson", "model/card.json"):
        assert "For research use only" in Path(file).read_text()
    assert {file.suffix for file in Path("model").iterdir()} == {".json", ".safetensors"}
    assert all(b"synthetic-00" not in file.read_bytes() for file in Path("model").iterdir())


@pytest.mark.parametrize("stride", [1, 0.5])
def test_geojson_has_fixed_coordinates_on_a_slide_with_bounds(study, phantom, stride):
    """Tissue fills 1,024 to 1,408 across and 512 to 768 down, on a slide whose bounds start at (700, 300)."""
    pixels = np.full((700, 900, 3), 252, np.uint8)
    solid = np.tile(
        pixels_of(phantom / "slides/synthetic-000.tif")[400:432, 400:432].clip(0, [230, 170, 220]), (8, 12, 1)
    )
    pixels[212:468, 324:708] = solid
    command(
        "predict",
        MODEL,
        write_offset(Path("a.scn"), pixels, 1, (700, 300)),
        "--out",
        "maps",
        "--stride",
        stride,
    )
    document = json.loads(Path("maps/a.geojson").read_text())
    outlines = [shapely.geometry.shape(feature["geometry"]) for feature in document["features"]]
    assert (
        shapely.is_valid(outlines).all() and sum(shapely.area(outlines)) == shapely.union_all(outlines).area
    )
    inner = shapely.box(324, 212, 708, 468)
    assert inner.within(shapely.union_all(outlines)) and shapely.union_all(outlines).within(
        inner.buffer(128 * stride, join_style="mitre")
    )
    assert (shapely.get_coordinates(outlines) % (128 * stride) == np.array([324, 212]) % (128 * stride)).all()
    assert document["slide"] == {"name": "a.scn", "origin": [700, 300]}
    for feature in document["features"]:
        assert re.fullmatch(r"[a-z-]+: predicted", feature["properties"]["classification"]["name"])
        assert len(feature["properties"]["classification"]["color"]) == 3
    assert pd.read_csv("maps/slides.csv").filter(like="mm2_").sum(axis=1)[0] == pytest.approx(
        0.384 * 0.256, rel=0.12
    )


def test_only_a_confirmed_prediction_becomes_a_label_and_it_is_never_overwritten(study):
    command("predict", MODEL, "lab/slides/synthetic-003.tif", "--out", "maps")
    file, problems = Path("maps/synthetic-003.geojson"), Problems()
    assert read_annotations(file, problems).annotations == [] and "not confirmed" in str(problems[0])
    document = json.loads(file.read_text())
    first, second, *_ = document["features"]
    second["properties"]["classification"] = {"names": ["solid", "predicted"]}  # as QuPath writes it back
    first["properties"]["classification"] = {"name": "necrosis"}
    file.write_text(json.dumps(document))
    shutil.copy(file, "lab/annotations")
    run("scan", "label")
    tiles = LabelledInfo.load().tiles().index.query("patient == 'synthetic-003'")
    assert (
        set(tiles.label) == {"necrosis"}
        and len(tiles) == shapely.geometry.shape(first["geometry"]).area / 128**2
    )
    assert "is not overwritten" in command(
        "predict",
        "data/models/grid-finetune-fold0",
        "lab/slides/synthetic-003.tif",
        "--out",
        "maps",
        status=1,
    )
    shutil.copy(file, "lab/annotations/synthetic-004.geojson")
    with pytest.raises(InputError, match=r"was drawn on synthetic-003\.tif"):
        read(Path("lab/slides"), Path("lab/annotations"))


def test_a_batch_goes_past_a_bad_slide_keeps_namesakes_apart_and_skips_what_is_done(study):
    for number, name in enumerate(["one/a.tif", "two/a.tif", "one/b.tif"]):
        Path("new", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"lab/slides/synthetic-00{number}.tif", Path("new", name))
    Path("new/bad.tif").write_text("no slide")
    write_slide(Path("new/glass.tif"), np.full((600, 600, 3), 245, np.uint8), 1)
    Path("new/list.csv").write_text(
        "path,patient\nbad.tif,q\none/a.tif,p\ntwo/a.tif,P\none/b.tif,q\nglass.tif,r\n"
    )
    assert "bad.tif: cannot be opened" in command("predict", MODEL, "new/list.csv", "--out", "maps", status=1)
    assert len(list(Path("maps").glob("a*.geojson"))) == 2
    slides, patients = (
        pd.read_csv("maps/slides.csv"),
        pd.read_csv("maps/patients.csv", index_col="patient").rename(str.lower),
    )
    both = slides[slides.patient.str.lower() == "p"].filter(like="mm2_").sum()
    np.testing.assert_allclose(patients.filter(like="mm2_").loc["p"], both, atol=1e-3)
    assert patients.grade["p"] in (1, 2, 3) and patients.grade[["q", "r"]].isna().all()
    assert list(patients.note[["q", "r"]]) == ["a slide could not be mapped", "no tissue was found"]
    assert command("predict", MODEL, "new/one", "new/two", "--out", "maps").count("done before") == 3
    assert "done before" not in command(
        "predict", "data/models/grid-finetune-fold0", "new/one", "--out", "maps"
    )


def test_a_coarse_slide_and_a_model_of_unknown_scale_are_refused(study):
    write_slide(Path("coarse.tif"), pixels_of(Path("lab/slides/synthetic-000.tif"))[::8, ::8].copy(), 8)
    assert "--enlarge" in command("predict", MODEL, "coarse.tif", "--out", "maps", status=1)
    command("predict", MODEL, "coarse.tif", "--out", "maps", "--enlarge")
    card = Path(MODEL, "card.json")
    card.write_text(json.dumps(json.loads(card.read_text()) | {"size_um": None}))
    assert "unknown scale" in command("predict", MODEL, "coarse.tif", "--out", "maps", status=1)


def test_score_repeats_the_studys_own_test_scores_with_intervals(study):
    Path("theirs").mkdir()
    for number in range(3):
        shutil.copy(f"lab/annotations/synthetic-00{number}.geojson", "theirs")
    command("score", MODEL, "theirs", "--slides", "lab/slides", "--out", "scored")
    found, expected = (
        pd.read_csv("scored/scores.csv"),
        pd.read_csv(paths.SCORES).query(f"{FIT} and split == 'test'"),
    )
    assert found.tiles.tolist() == expected.tiles.tolist()
    np.testing.assert_allclose(found.f1, expected.f1, atol=0.02)
    macro = found.iloc[-1]
    assert macro.f1_low < macro.f1 < macro.f1_high


def test_embed_writes_features_and_coords(study):
    command("embed", "data/models/grid-finetune-fold0", "lab/slides/synthetic-000.tif", "--out", "features")
    model = Model("data/models/grid-finetune-fold0")
    encoder = model.encoder(model.card.members[0])
    with h5py.File("features/synthetic-000.h5") as file, Slide("lab/slides/synthetic-000.tif") as slide:
        tile = torch.from_numpy(slide.read(*file["coords"][7], 128, 32)).permute(2, 0, 1)
        np.testing.assert_allclose(file["features"][7], encoder(tile[None] / 255)[0], atol=1e-4)
        assert (
            len(file["features"]) == len(file["coords"]) and file["coords"].attrs["patch_size_level0"] == 128
        )


def test_timm_loads_a_pretrained_encoder(study):
    network = timm.create_model("local-dir:data/pretrain/grid", pretrained=True).eval()
    images, (mean, std) = (
        torch.rand(2, 3, 32, 32),
        (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")),
    )
    torch.testing.assert_close(
        network((images - mean) / std), Encoder.load(paths.PRETRAIN / "grid").eval()(images)
    )


def test_the_report_has_maps_and_kappa_for_unseen_patients_only(study):
    assert sorted(pd.read_csv(paths.MAPS / "patients.csv").patient) == [f"synthetic-00{n}" for n in range(3)]
    assert len(list(paths.MAPS.glob("*.annotations.jpg"))) == 3
    for words in ("Agreement with the pathologist", "Where the model looks", "<h2>Maps</h2>"):
        assert words in paths.REPORT.read_text()


def test_suggestions_are_new_tiles_of_the_grid_that_become_labels_once_they_have_a_class(study):
    for number in (0, 3, 4):
        Path(f"lab/annotations/synthetic-00{number}.geojson").unlink()
    with pytest.raises(InputError, match="dvc repro"):
        command("suggest")
    run("scan", "label")
    before = len(LabelledInfo.load().tiles())
    command("suggest", "--count", 14)
    names = {}
    for file in Path("suggestions").rglob("*.geojson"):
        assert read_annotations(file, Problems()).annotations == []
        document = json.loads(file.read_text())
        names[file.name[:13]] = [feature["properties"]["name"] for feature in document["features"]]
        for feature in document["features"]:
            feature["properties"]["classification"] = {"name": "solid"}
        (Path("lab/annotations") / file.name).write_text(json.dumps(document))
    tested = [name for slide, own in names.items() for name in own if slide < "synthetic-003"]
    assert (
        tested == ["suggested"] * 6 and sum(name.endswith("?") for own in names.values() for name in own) == 8
    )
    run("scan", "label")
    assert len(LabelledInfo.load().tiles()) == before + 14
    with pytest.raises(InputError, match="is not empty"):
        command("suggest")


def test_tile_images_with_no_labels_get_a_varied_list(phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(make_study(tmp_path, "cohort.labels=tiles.csv", "~methods.grid", "split.test=0"))
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        for number in range(36):
            Image.fromarray(slide.read(*(150 + 110 * np.array(divmod(number, 6))), 128, 32)).save(
                f"{number}.png"
            )
    rows = pd.DataFrame({"path": [f"{n}.png" for n in range(36)], "label": "", "patient": np.arange(36) % 9})
    rows.to_csv("tiles.csv", index=False)
    run()
    command("suggest", "--count", 9)
    assert sorted(pd.read_csv("suggestions/tiles.csv").patient) == list(range(9))
