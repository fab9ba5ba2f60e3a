"""The folders that `predict`, `score` and `embed` write in: used again, or shared with the user's files."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command, make_study, run

from histotailor.models.card import ModelCard, model_name
from histotailor.phantom.cohort import write_slide
from histotailor.problems import InputError

HEADER = "path,patient,exclude,mpp"
TABLE = ["a.tif,p", "b.tif,p", "c.tif,q"]


@pytest.fixture(scope="module")
def study(phantom, tmp_path_factory):
    folder = make_study(
        tmp_path_factory.mktemp("outputs"),
        *(f"cohort.slides={phantom}/slides.csv", f"cohort.labels={phantom}/annotations"),
        *(
            "protocols=[linear]",
            "~methods.grid",
            "cohort.aliases={papillary: mucinous, non-tumour: Normal lung}",
        ),
        "cohort.tumour_classes=[Solid, acinar, lepidic, micro-papillary, mucinous]",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run()
    return folder


@pytest.fixture(autouse=True)
def lab(study, phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(study / "data/models/colour-linear-fold0", "model")
    for number, name in enumerate("abcd"):
        shutil.copy(phantom / f"slides/synthetic-00{number}.tif", f"{name}.tif")


def predict(rows, out="used", *options, status=0, name="list.csv"):
    Path(name).write_text("\n".join([HEADER, *rows]))
    command("predict", "model", name, "--out", out, *options, status=status)
    return patients(out)


def patients(out="used"):
    return pd.read_csv(f"{out}/patients.csv", index_col="patient")


@pytest.mark.parametrize("name", ["list.csv", "another.csv"])
@pytest.mark.parametrize(
    ("first", "then"),
    [
        (TABLE, ["a.tif,p", "b.tif,p,blurred", "c.tif,q"]),
        (TABLE, ["a.tif,p", "d.tif,p", "c.tif,q"]),
        (TABLE, ["a.tif,p", "b.tif,q", "c.tif,q"]),
        (["a.tif,p", "old/b.tif,p", "c.tif,q"], TABLE),
        (["a.tif,p", "b.tif,p,,20x", "c.tif,q"], TABLE),
    ],
)
def test_a_used_folder_gives_what_a_new_one_would(first, then, name):
    predict(first, status=first != TABLE)
    pd.testing.assert_frame_equal(predict(then, name=name), predict(then, "new"))
    assert Path("used/slides.csv").read_text() == Path("new/slides.csv").read_text()


def test_a_slide_that_is_mapped_alone_stays_its_patients_with_its_pixel_size():
    rows = ["a.tif,p,,0.9", "b.tif,p", "c.tif,p,yes", "d.tif,q"]
    predict([row.removesuffix(",yes") for row in rows])
    expected = predict(rows)
    assert command("predict", "model", "a.tif", "c.tif", "--out", "used").count("done before") == 2
    pd.testing.assert_frame_equal(patients(), expected)
    assert patients().slides.to_dict() == {"p": 2, "q": 1}


@pytest.mark.parametrize(
    "rows", [["a.tif,p", "b.tif,p,,20x"], ["a.tif,p", ",p"], ["a.tif,p", "b.tif,p", "b.tif,q"]]
)
def test_a_bad_row_costs_its_patient_the_pattern_in_a_new_folder_and_a_used_one(rows):
    assert pd.notna(predict(TABLE).pattern["p"])
    for out in ("used", "new"):
        found = predict(rows, out, status=1)
        assert found.pattern.isna().all() and set(found.note) == {"a slide could not be mapped"}


def test_nobody_is_graded_from_some_of_their_slides_after_another_stride_or_a_new_scan():
    predict(TABLE)
    command("predict", "model", "a.tif", "--out", "used", "--stride", 0.5)
    (row,) = patients().itertuples()
    assert (row.Index, row.slides, pd.isna(row.pattern)) == (
        "p",
        2,
        True,
    ) and "another model, stride" in row.note
    predict(TABLE)
    shutil.copy("d.tif", "b.tif")
    command("predict", "model", "a.tif", "--out", "used")
    assert patients().pattern.isna().to_dict() == {"p": True, "q": False}


def test_a_doubt_about_a_tables_patients_maps_nothing():
    Path("list.csv").write_text("path,patient ref\na.tif,p")
    assert "'patient ref'" in command("predict", "model", "list.csv", "--out", "used", status=1)
    assert not list(Path("used").glob("[!.]*"))


def test_a_tables_own_mask_holds_as_an_outline_too():
    square = {
        "type": "Polygon",
        "coordinates": [[[256, 256], [512, 256], [512, 512], [256, 512], [256, 256]]],
    }
    Path("own.geojson").write_text(json.dumps([{"geometry": square}]))
    Path("list.csv").write_text("path,mask\na.tif,own.geojson")
    command("predict", "model", "list.csv", "--out", "used")
    assert patients().filter(like="mm2_").sum(axis=1).item() == pytest.approx(0.256**2, rel=0.01)


def test_a_doubtful_mask_is_named_each_time():
    pixels = np.full((2400, 2400, 3), 245, np.uint8)
    pixels[1000:1130, 1000:1130] = np.random.default_rng(0).integers(
        (150, 60, 150), (220, 130, 220), (130, 130, 3)
    )
    write_slide(Path("a.tif"), pixels, 1)
    for _ in range(2):
        assert "covers almost none" in command("predict", "model", "a.tif", "--out", "used")
    assert "almost none" in pd.read_csv("used/slides.csv").doubts[0] and "in doubt" in patients().note["a"]


def test_the_card_has_the_tumour_classes_and_each_map_names_its_model(study):
    assert ModelCard.load(Path("model")).tumour_classes == [
        "acinar",
        "lepidic",
        "micropapillary",
        "mucinous",
        "solid",
    ]
    assert "tumour_share_Normal lung" not in predict(TABLE) and "tumour_share_mucinous" in patients()
    assert json.loads(Path("used/a.geojson").read_text())["model"] == model_name(Path("model"))
    assert model_name(Path("model")).startswith("colour-linear-fold0-")
    assert json.loads(next(study.glob("data/maps/*.geojson")).read_text())["model"] == model_name(
        study / "data/models/best"
    )


@pytest.mark.parametrize(
    ("words", "mine"),
    [
        (["predict", "model", "slides.csv"], "slides.csv"),
        (["predict", "model", "a.tif"], "patients.csv"),
        (["score", "model", "labels", "--slides", "."], "scores.csv"),
    ],
)
def test_a_users_table_is_not_replaced(words, mine):
    Path(mine).write_text("path,patient\na.tif,p\n")
    with pytest.raises(InputError, match=f"{mine}: was not written by histotailor"):
        command(*words, "--out", ".")
    assert Path(mine).read_text() == "path,patient\na.tif,p\n"


@pytest.mark.parametrize(
    ("word", "mine"), [("predict", "a.tiles.csv"), ("predict", "a.overlay.jpg"), ("embed", "a.h5")]
)
def test_a_users_file_stops_its_slide_alone(word, mine):
    Path(mine).write_text("mine")
    assert "is not overwritten" in command(word, "model", "a.tif", "b.tif", "--out", ".", status=1)
    assert Path(mine).read_text() == "mine" and Path(f"b{mine[1:]}").exists()


def test_a_copy_of_one_of_our_tables_is_the_users():
    predict(TABLE)
    shutil.copy("used/patients.csv", ".")
    with pytest.raises(InputError, match=r"patients\.csv: was not written by histotailor"):
        command("predict", "model", "a.tif", "--out", ".")


def test_a_table_that_the_user_has_added_to_is_theirs():
    predict(TABLE)
    with Path("used/patients.csv").open("a") as file:
        file.write("checked on Monday\n")
    with pytest.raises(InputError, match="was changed since"):
        predict(TABLE)


@pytest.mark.parametrize("out", ["new/folder", "exists", "with rules", "."])
def test_git_is_offered_the_users_files_and_none_of_the_outputs(out):
    def offered():
        return subprocess.check_output(["git", "status", "--porcelain", "--untracked-files=all"], text=True)

    Path("a.tif").rename(slide := Path("Doe [1] *.tif"))
    for folder in (Path("exists"), Path("with rules")):
        folder.mkdir()
        (folder / "mine.csv").touch()
    for folder in (Path(), Path("with rules")):
        (folder / ".gitignore").write_text("*.log")
    subprocess.run(["git", "init", "--quiet"], check=True)
    before = offered()
    for word in ("predict", "embed"):
        command(word, "model", slide, "--out", out)
    assert offered() == before and Path(out, "Doe [1] *.h5").exists()
    assert Path(".gitignore").read_text() == Path("with rules/.gitignore").read_text() == "*.log"
    Path(out, "later.csv").touch()
    assert ("later.csv" in offered()) == (out != "new/folder")


def test_a_folder_that_release_0_2_filled_goes_on():
    expected = predict(TABLE)
    shutil.rmtree("used/.records/written")
    Path("used/.gitignore").unlink()
    for file in Path("used/.records/geojson").iterdir():
        record = json.loads(file.read_text())
        file.write_text(
            json.dumps(
                {key: record[key] for key in ("slide", "source", "patient", "areas")}
                | {"key": "0", "made": "0"}
            )
        )
    corrected = Path("used/c.geojson").read_text().replace(": predicted", "", 1)
    Path("used/c.geojson").write_text(corrected)
    command("predict", "model", "a.tif", "b.tif", "--out", "used")
    pd.testing.assert_frame_equal(patients(), expected.loc[["p"]])
    predict(TABLE, status=1)
    assert Path("used/c.geojson").read_text() == corrected


@pytest.mark.parametrize(
    ("out", "message"), [("a.tif", "is a file, not a folder"), ("/proc/maps", "cannot be written in")]
)
def test_an_unusable_folder_is_named(out, message):
    with pytest.raises(InputError, match=message):
        command("predict", "model", "a.tif", "--out", out)


def test_what_is_not_a_whole_model_is_named(study):
    with pytest.raises(InputError, match="is an encoder, and not a model"):
        command("predict", study / "data/pretrain/scratch", "a.tif", "--out", "features")
    Path("model/colour.head.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks colour\.head\.safetensors"):
        command("embed", "model", "a.tif", "--out", "features")


def test_score_tells_the_patients_that_the_model_learnt_from(study, phantom):
    arguments = [
        "score",
        "model",
        phantom / "annotations",
        "--slides",
        phantom / "slides.csv",
        "--out",
        "scored",
    ]
    arguments += ["--alias", "papillary=mucinous", "--alias", "non-tumour=Normal lung"]
    assert "were seen in training" in command(*arguments)
    found = pd.read_parquet("scored/predictions.parquet").groupby("patient").split.first()
    splits = pd.read_csv(study / "data/results/splits.csv").query("fold == 0").set_index("patient").split
    assert found.to_dict() == {
        own: "overlap unknown" if split == "test" else "seen in training" for own, split in splits.items()
    }
    assert found.nunique() == pd.read_csv("scored/scores.csv").split.nunique() == 2

    Path("model/training_files.json").unlink()
    assert "no list of its files" in command(*arguments)
    assert set(pd.read_csv("scored/scores.csv").split) == {"overlap unknown"}
