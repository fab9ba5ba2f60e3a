"""A tiny study, through `dvc repro` itself. Each test changes its own copy of one finished run."""

import re
import shutil
from pathlib import Path

import pytest
from dvc_study import call, change, edit, repro, succeed, track_with_dvc
from helpers import REPOSITORY, make_study

from histotailor.study.config import read_yaml

AFTER_LABELS = {
    "sheets",
    "label",
    "colour",
    "embed@scratch",
    "embed@grid",
    "finetune@scratch",
    "finetune@grid",
    "evaluate",
    "predict",
    "report",
    "summary",
}


@pytest.fixture(scope="module")
def finished(phantom, tmp_path_factory):
    study = make_study(
        tmp_path_factory.mktemp("dvc") / "study", "cohort.slides=lab/slides", "cohort.labels=lab/annotations"
    )
    shutil.copytree(phantom, study / "lab")
    (study / "lab/slides/synthetic-006.tif").rename(study / "lab/later.tif")
    track_with_dvc(study)
    assert "SYNTHETIC" in repro(study)[1]
    return study


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


def test_an_unchanged_moved_or_unmounted_cohort_reruns_nothing(study):
    assert repro(study)[0] == set()
    (study / "lab").rename(study / "moved")
    change(study, "cohort.slides", "moved/slides")
    change(study, "cohort.labels", "moved/annotations")
    assert repro(study)[0] == set()
    shutil.rmtree(study / "moved")
    ran, output = repro(study)
    assert ran == set()
    assert "not mounted" in output


def test_a_changed_method_reruns_itself_and_what_follows(study):
    change(study, "methods.grid.task.dropout", 0.5)
    assert repro(study, "summary")[0] == {
        "pretrain@grid",
        "embed@grid",
        "finetune@grid",
        "evaluate",
        "summary",
    }


def test_a_changed_label_reruns_no_tiling_or_pretraining(study):
    file = study / "lab/annotations/synthetic-000.geojson"
    edit(file, re.search(r'"name": "[^"]*"', file.read_text())[0], '"name": "necrosis"')
    ran, output = repro(study)
    assert ran == AFTER_LABELS
    assert "Cut 1 of 6 shards" in output
    assert "class 'necrosis': unscorable" in output


def test_a_new_slide_is_the_only_one_tiled(study):
    (study / "lab/later.tif").rename(study / "lab/slides/new.tif")
    output = repro(study, "tile")[1]
    assert "Found the tissue of 1 of 7 slides" in output and "Cut 1 of 7 shards" in output


def test_changed_code_reruns_its_stage_past_the_store_and_a_comment_does_not(study):
    tissue, grid = study / "src/histotailor/slides/regions.py", study / "src/histotailor/pretext/grid.py"
    edit(tissue, "def choose(", "# A remark.\ndef choose(")
    edit(grid, "class Grid(", "UNUSED = 1\n\n\nclass Grid(")
    fits = set(study.glob(".store/finetune/*"))
    ran, output = repro(study)
    assert "epoch 1" in output
    # Its weights come out the same, so the later stages fit nothing and only report its new cost.
    assert ran == {"pretrain@grid", "embed@grid", "finetune@grid", "evaluate", "report", "summary"}
    assert set(study.glob(".store/finetune/*")) == fits != set()
    edit(tissue, "def choose(", "UNUSED = 1\ndef choose(")
    assert "Cut 6 of 6 shards" in repro(study, "tile")[1]


def test_a_run_from_scratch_gives_the_same_results(finished, study):
    for folder in ("data", ".store", ".dvc/cache"):
        shutil.rmtree(study / folder)
    (study / "dvc.lock").unlink()
    assert repro(study, "evaluate")[0] > {"label", "pretrain@grid", "finetune@grid", "evaluate"}
    for name in ("scores.csv", "predictions.parquet", "splits.csv"):
        assert (study / "data/results" / name).read_bytes() == (finished / "data/results" / name).read_bytes()


def test_metrics_and_plots_show_and_git_gets_no_slide_name(study):
    assert "synthetic_test_f1" in call(study, "dvc", "metrics", "show").stdout
    plots = call(study, "dvc", "plots", "show")
    assert plots.returncode == 0 and "WARNING" not in plots.stdout
    assert "validation_loss" in (study / "dvc_plots/index.html").read_text()
    found = call(study, "git", "grep", "--untracked", "-l", "synthetic-00", "--", ".", ":!lab")
    assert (found.returncode, found.stdout) == (1, "")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("cohort.slides", "pipelines", "cohort.slides: there are no slides in"),
        ("cohort.classes", ["solid", "acinar"], ".geojson: unknown class"),
        ("split.folds", 9, "split.folds: too few patients"),
        ("tile.size", 9, "params.yaml: tile: unknown parameter 'size'"),
    ],
)
def test_bad_input_gets_a_message_and_loses_no_result(study, key, value, message):
    change(study, key, value)
    result = call(study, "dvc", "repro")
    assert result.returncode != 0
    assert message in result.stdout
    assert "Traceback" not in result.stdout
    assert (study / "data/results/scores.csv").exists()


def test_a_users_file_in_an_output_stops_the_run_before_dvc_empties_it(study):
    mine = [
        study / "data" / name
        for name in ("models/mine.pt", "models/kept/card.json", "maps/a.geojson", "scan/a.csv")
    ]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    change(study, "headline", "solid")
    # An experiment first puts every output back as the lock has it.
    for words in (["repro"], ["exp", "run"]):
        assert "did not write data/models/mine.pt" in call(study, "dvc", *words).stdout
        assert [file.read_text() for file in mine] == ["mine"] * 4


def test_dvc_tracks_every_file_that_the_stages_write(finished):
    locked = [out for stage in read_yaml(finished / "dvc.lock")["stages"].values() for out in stage["outs"]]
    for out in (out for out in locked if "nfiles" in out):
        assert out["nfiles"] == sum(map(Path.is_file, (finished / out["path"]).rglob("*"))), out["path"]


def test_tiles_are_on_disk_once(finished):
    shard = next(finished.glob("data/tiles/regions/shards/*"))
    for folder in (".store", ".dvc/cache"):
        assert any(file.samefile(shard) for file in (finished / folder).rglob("*"))


def test_check_says_what_would_rerun_and_clean_keeps_what_the_last_run_used(study):
    assert "Nothing is out of date" in succeed(study, "histotailor", "check")
    printed = succeed(study, "histotailor", "check", "methods.grid.task.dropout=0.5")
    assert "pretrain@grid: methods.grid changed" in printed and "evaluate: methods changed" in printed
    assert re.search(r"1 core would take about \d+ s", printed)
    assert not re.search("(tile@regions|pretrain@scratch|label):", printed)

    stale = shutil.copytree(next(study.glob(".store/tile/*")), study / ".store/tile" / ("0" * 32))
    before = set(study.glob(".store/*/*"))
    assert "Removed 1 entries" in succeed(study, "histotailor", "clean")
    assert before - set(study.glob(".store/*/*")) == {stale}


@pytest.mark.parametrize(
    "words", [["histotailor", "clean"], ["make", "-f", REPOSITORY / "study.mk", "repro"]]
)
def test_what_a_kill_leaves_of_dvcs_own_files_is_mended(study, words):
    (study / ".dvc/tmp/rwlock").write_text("")
    (study / "dvc.lock").write_text((study / "dvc.lock").read_text()[:700] + "\n    - ")
    assert call(study, "dvc", "status").returncode
    assert succeed(study, *words).count("half written") == 2
    assert repro(study, "pretrain")[0] == set()
