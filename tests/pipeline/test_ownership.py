"""A study never deletes a file of the user's, and never runs on labels that no longer hold."""

import errno
import json
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from cohorts import write_images
from helpers import REPOSITORY, contents, make_study, run
from slide_files import pixels_of

from histotailor import cli
from histotailor.commands.check import check
from histotailor.commands.init import init
from histotailor.commands.pin import pin
from histotailor.commands.table import write_table
from histotailor.phantom.cohort import write_slide
from histotailor.problems import InputError
from histotailor.study import ownership, paths
from histotailor.study.config import read_yaml
from histotailor.study.presets import write_preset
from histotailor.study.study import Study

BUILT_IN = ["cohort.slides=data/phantom/slides.csv", "phantom={patients: 3, size_um: 512}", "~methods.grid"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lab(phantom):
    configure()
    shutil.copytree(phantom, "lab")
    run("scan")
    return Path("lab")


def configure(*overrides):
    shutil.copy(REPOSITORY / "dvc.yaml", ".")
    make_study(
        Path(), "cohort.slides=lab/slides.csv", "cohort.labels=lab/annotations", "~methods.grid", *overrides
    )


def test_every_output_of_the_pipeline_is_guarded(lab):
    from dvc.repo import Repo

    Path(".dvc").mkdir()
    with Repo(config={"core": {"no_scm": True, "site_cache_dir": "site"}}) as repo:
        declared = {Path(str(out)) for out in repo.index.outs}
    assert declared == set(ownership.outputs(Study.open().params, Path()))


@pytest.mark.parametrize("labels", ["data/labelled", "link", "data"])
def test_init_refuses_labels_in_an_output_and_writes_nothing(labels):
    write_images(Path("data/labelled"), "a/1.png", "b/2.png")
    Path("link").symlink_to("data/labelled")
    before = contents(Path())
    with pytest.raises(InputError, match="DVC empties"):
        init(Path(), "demo", {"labels": Path(labels)}, [])
    assert contents(Path()) == before


def test_before_the_first_run_even_a_file_with_the_pipelines_name_is_the_users():
    (mine := Path("data/results/scores.csv")).parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(InputError, match=r"did not write data/results/scores\.csv"):
        init(Path(), "demo", {}, [])


@pytest.mark.parametrize(
    "mine",
    [
        "data/models/mine.pt",
        "data/models/kept/card.json",
        "data/models/best/backup.safetensors",
        "data/maps/a.geojson",
        "data/results/figures/mine.svg",
        "data/pretrain/scratch/notes.txt",
        "data/scan/slides.xlsx",
        "data/sheets",
    ],
)
def test_preset_check_and_scan_refuse_a_users_file_in_an_output(lab, mine, capsys):
    Path(mine).parent.mkdir(parents=True, exist_ok=True)
    Path(mine).write_text("mine")
    for refusing in (lambda: run("scan"), lambda: write_preset("compare", [])):
        with pytest.raises(InputError, match=f"did not write {mine}"):
            refusing()
    assert not check([]) and mine in capsys.readouterr().err
    assert Path(mine).read_text() == "mine" and "match" not in read_yaml(Path("params.yaml"))["methods"]


def test_an_input_in_an_output_is_refused_through_any_link(lab, tmp_path):
    with pytest.raises(InputError, match=r"cohort\.labels: data/maps lies in the output"):
        write_preset("demo", ["cohort.labels=data/maps"])
    with pytest.raises(InputError, match=r"methods\.scratch: .*lies in the output data/pretrain/grid"):
        write_preset("demo", ["methods.scratch.encoder.checkpoint=data/pretrain/grid/model.safetensors"])
    # A map that the user has corrected in place, and linked among their annotations.
    paths.MAPS.mkdir()
    annotation = lab / "annotations/synthetic-000.geojson"
    annotation.symlink_to(annotation.rename(tmp_path / paths.MAPS / "synthetic-000.0123abcd.geojson"))
    with pytest.raises(InputError, match=r"synthetic-000\.geojson lies in the output data/maps"):
        run("scan")


def test_an_output_that_links_to_the_users_folder_is_refused(lab):
    paths.MODELS.symlink_to(lab.absolute())
    with pytest.raises(InputError, match="lies in the output data/models"):
        run("scan")


def test_a_study_within_its_folder_of_slides_does_not_read_its_own_outputs(phantom):
    shutil.copytree(phantom / "slides", ".", dirs_exist_ok=True)
    make_study(Path(), "cohort.slides=.", "~methods.grid")
    run("scan", "sheets")
    before = contents(paths.SCAN)
    run("scan")
    assert contents(paths.SCAN) == before


def test_check_changes_nothing_even_to_try_another_built_in_cohort(capsys):
    shutil.copy(REPOSITORY / "dvc.yaml", ".")
    make_study(Path(), *BUILT_IN)
    for _ in ("before the first run", "after it"):
        before = contents(Path())
        assert (
            check(["phantom.patients=2", "encoder.name=resnet14t"]) and "2 slides" in capsys.readouterr().out
        )
        assert contents(Path()) == before
        run("scan")


@pytest.mark.parametrize("by_release_0_2", [False, True])
def test_drawing_again_removes_nothing_of_the_users(by_release_0_2):
    make_study(Path(), *BUILT_IN)
    run("scan")
    folder = Path("data/phantom")
    (stamp,) = folder.glob(".drawn-*")
    if by_release_0_2:
        stamp.write_text("")
    mine = [folder / "slides/mine.txt", folder / "annotations/synthetic-002.geojson"]
    mine += [] if by_release_0_2 else [folder / "annotations/synthetic-000.geojson"]
    for file in mine:
        file.write_text("[]")
        os.utime(file, (stamp.stat().st_mtime + 1,) * 2)
    make_study(Path(), *BUILT_IN, "phantom.patients=2")
    run("scan")
    assert len(list(folder.glob("slides/*.tif"))) == len(pd.read_csv(folder / "slides.csv")) == 2
    assert [file.read_text() for file in mine] == ["[]"] * len(mine)

    make_study(Path(), *BUILT_IN)
    before = contents(folder)
    with pytest.raises(InputError, match=r"would replace your changes to annotations/synthetic-002\.geojson"):
        run("scan")
    assert contents(folder) == before


def test_pin_leaves_a_users_file_of_that_name(lab):
    Path(paths.PINNED).write_text("slides to ask about")
    for release in (False, True):
        with pytest.raises(InputError, match="Give your file another name"):
            pin(Study.open(), release)
    assert Path(paths.PINNED).read_text() == "slides to ask about"


def test_the_table_of_class_folders_gives_the_same_cohort():
    write_images(Path("tiles"), *(f"{label}/P{n}_{label}.png" for n in range(9) for label in "ab"))
    make_study(Path(), "cohort.labels=tiles", "~methods.grid")
    run("scan")
    before = pd.read_parquet(paths.LABELS)
    write_table(Study.open(), Path("tiles.csv"))
    make_study(Path(), "cohort.labels=tiles.csv", "~methods.grid")
    run("scan")
    after, columns = pd.read_parquet(paths.LABELS), ["source", "label", "patient", "role"]
    assert len(before.merge(after, on=columns)) == 18 and after.split_by[0] == "patients"


def test_renamed_labels_beside_their_slides_are_refused(lab):
    (lab / "annotations").rename(lab / "annotations-v2")
    with pytest.raises(InputError, match=r"cohort\.labels: lab/annotations does not exist"):
        run("scan")


def test_labels_that_may_be_unmounted_are_in_the_reports_notes_until_they_are_back():
    write_images(Path("tiles"), *(f"{label}/P{n}_{label}.png" for n in range(9) for label in "ab"))
    make_study(Path(), "cohort.labels=tiles", "~methods.grid")
    run("scan")
    Path("tiles").rename("away")
    run("scan", "scan")
    assert paths.NOTES.read_text().count("the labels are those of the last run") == 1
    Path("away").rename("tiles")
    run("scan")
    assert "last run" not in paths.NOTES.read_text()


def test_a_new_scan_under_the_old_name_is_refused_until_its_annotations_are_new_or_accepted(lab):
    slide, annotation = lab / "slides/synthetic-000.tif", lab / "annotations/synthetic-000.geojson"
    pixels, document = pixels_of(slide), json.loads(annotation.read_text())
    write_slide(slide, pixels, 1)  # the same scan, saved again
    run("scan")
    write_slide(slide, np.roll(pixels, 60, 1), 1)
    for _ in range(2):
        with pytest.raises(InputError, match=r"synthetic-000\.tif: is another scan") as caught:
            run("scan")

    # Nor is it forgotten while the annotations are away.
    annotation.unlink()
    run("scan")
    annotation.write_text(json.dumps(document | {"features": document["features"][:1]}))
    with pytest.raises(InputError, match="on which 1 of its annotations were drawn"):
        run("scan")
    point = {
        "geometry": {"type": "Point", "coordinates": [500, 500]},
        "properties": {"classification": "solid"},
    }
    annotation.write_text(json.dumps([point]))
    run("scan")
    annotation.write_text(json.dumps(document))
    configure(f"cohort.accepted_rescans=[{str(caught.value).partition(' add ')[2].split()[0]}]")
    run("scan")


def test_a_study_that_cannot_be_written_in_gets_a_message(lab, monkeypatch):
    def refuse(path, *_):  # root may write anywhere
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(os, "mkdir", refuse)
    monkeypatch.setattr(cli, "app", lambda: run("scan"))
    for name in ("tune", "signal"):  # these would change the whole test process
        monkeypatch.setattr(cli, name, Mock())
    with pytest.raises(SystemExit, match=r"error: data/.*: Read-only file system"):
        cli.main()
