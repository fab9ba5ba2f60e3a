"""One study with a planted name and a task of the user's own: its experiments, W&B's files and git."""

import io
import json
import re
import shutil
import socket
import struct
import subprocess

import pandas as pd
import pytest
from dvc_study import call, change, edit, repro, succeed, track_with_dvc
from helpers import REPOSITORY, make_study
from ruamel.yaml import YAML
from wandb.proto.wandb_internal_pb2 import Record

NAME = "Quillfeather"
BLOCK = 32768


@pytest.fixture(scope="module")
def finished(phantom, tmp_path_factory):
    study = make_study(
        tmp_path_factory.mktemp("comparing") / "study",
        "cohort.slides=lab/slides.csv",
        "cohort.labels=lab/annotations",
        "~methods.grid",
        "methods.turns.task._target_=turns.Turns",
        "protocols=[linear]",
    )
    (study / "local.yaml").write_text("workers: 1\ndevice: cpu\n")
    guide = (REPOSITORY / "docs/contributing.md").read_text()
    (study / "turns.py").write_text(re.search(r"```python\n(# turns.py.*?)```", guide, re.S)[1])
    shutil.copytree(phantom, study / "lab")
    for file in list(study.glob("lab/*/synthetic-*")):
        file.rename(file.with_name(file.name.replace("synthetic", NAME)))
    table = pd.read_csv(phantom / "slides.csv").replace(
        {"synthetic": NAME, "site-": f"{NAME} clinic "}, regex=True
    )
    table.assign(doctor=NAME, split=["test"] * 2 + ["train"] * 5).to_csv(
        study / "lab/slides.csv", index=False
    )
    track_with_dvc(study)
    repro(study)
    assert "Running stage" not in succeed(study, "histotailor", "compare")
    return study


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


def rows(study):
    table = pd.read_csv(io.StringIO(succeed(study, "dvc", "exp", "show", "--csv")), na_values=["-", "!"])
    return table.dropna(subset="Experiment").set_index("Experiment")


def records(file):
    """W&B's log is a 7-byte header, and then LevelDB's records, cut into blocks."""
    data, position, parts = file.read_bytes(), 7, b""
    while position < len(data):
        if (left := BLOCK - position % BLOCK) < 7:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        parts += data[position + 7 : (position := position + 7 + length)]
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(parts)
            parts = b""


def test_each_row_of_exp_show_equals_the_scores(finished):
    shown = rows(finished)
    assert sorted(shown.index) == ["colour", "ensemble", "scratch", "turns"]
    scores = pd.read_csv(finished / "data/results/scores.csv").query("`class` == 'macro'")
    for (method, split), folds in scores.groupby(["method", "split"]):
        assert shown[f"synthetic_{split}_f1"][method] == pytest.approx(folds.f1.mean(), abs=1e-4)
        if split == "test":
            assert shown.synthetic_test_auc[method] == pytest.approx(folds.auc.mean(), abs=1e-4)
    assert "turns" in (finished / "data/results/report.html").read_text()


def test_the_planted_name_is_in_no_git_object_and_no_wandb_file(finished):
    assert NAME in (finished / "data/results/splits.csv").read_text()
    objects = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=finished)
    assert b"synthetic_test_f1" in objects
    assert NAME.lower().encode() not in objects.lower()
    files = [file for file in (finished / "wandb").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".wandb", ".json"}
    for file in files:
        logged = file.read_text() if file.suffix == ".json" else "".join(map(str, records(file)))
        assert NAME.lower() not in logged.lower()
        assert not re.search(r"""["' ]/(tmp|home|root|usr|opt)\b""", logged)
        assert str(REPOSITORY) not in logged and str(finished.parent) not in logged
        assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", logged)
        assert not re.search("image-file|base64|JFIF|PNG", logged)


def test_wandb_has_a_run_for_each_training_and_for_the_report_with_metrics_and_artifacts(finished):
    runs = {}
    for file in finished.glob("wandb/*/*.wandb"):
        logged = list(records(file))
        runs[next(record.run for record in logged if record.HasField("run")).display_name] = logged
    # Its protocol is linear, so fitting trains no network.
    assert set(runs) == {"pretrain@turns", "report", "gain@turns", "gain@ensemble"}
    assert (
        len({record.run.run_group for logged in runs.values() for record in logged if record.HasField("run")})
        == 1
    )

    def history(name):
        return {
            "".join(item.nested_key) or item.key: json.loads(item.value_json)
            for record in runs[name]
            for item in record.history.item
        }

    assert history("pretrain@turns")["loss"] == pytest.approx(
        pd.read_csv(finished / "data/pretrain/turns/history.csv").loss.iloc[-1]
    )
    assert history("report")["synthetic_test_f1/turns/linear/100%"] == pytest.approx(
        rows(finished).synthetic_test_f1["turns"], abs=1e-4
    )
    shown = rows(finished)
    gain = shown.synthetic_test_f1["turns"] - shown.synthetic_test_f1["scratch"]
    logged_gain = history("gain@turns")["synthetic_test_gain/linear/100%"]
    assert [logged_gain, shown.synthetic_gain["turns"]] == pytest.approx([gain, gain], abs=2e-4)
    assert history("gain@turns")["minutes"] > 0
    locked = YAML().load(finished / "dvc.lock")["stages"]["pretrain@turns"]["outs"][0]["md5"]
    artifact = next(record.artifact for record in runs["report"] if record.artifact.name == "pretrain-turns")
    assert artifact.manifest.contents[0].ref == f"dvc://md5/{locked}"
    (table,) = finished.glob("wandb/*/files/media/table/comparison*.json")
    assert "standing" in json.loads(table.read_text())["columns"]


def test_a_change_to_the_users_task_reruns_it_and_a_wandb_failure_fails_nothing(study):
    shutil.rmtree(study / "wandb")
    (study / "local.yaml").write_text("workers: 1\nwandb: {project: 'no/slashes'}\n")
    edit(study / "turns.py", "self.encoder.features, 4)", "self.encoder.features, 4, bias=False)")
    ran, output = repro(study, "pretrain")
    assert ran == {"pretrain@turns"}
    assert "W&B: failed" in output
    stale = call(study, "histotailor", "compare")
    assert stale.returncode == 1 and "is out of date" in stale.stdout


def test_an_experiment_reuses_what_did_not_change_with_the_slides_unmounted(study):
    change(study, "headline", "solid")
    assert "evaluate: is out of date" in call(study, "histotailor", "compare").stdout
    change(study, "headline", "macro")
    shutil.rmtree(study / "lab")
    output = succeed(study, "dvc", "exp", "run", "--temp", "-n", "half", "-S", "budgets=[50%]")
    assert "Running stage 'finetune@turns'" in output and "Embedded 0 of" in output
    assert not re.search("Running stage '(tile|stain|pretrain|label)", output)
    assert rows(study).budget["half"] == "50%"
    assert "WARNING" not in succeed(study, "dvc", "plots", "diff", "half", "turns")
    succeed(study, "dvc", "exp", "apply", "half")
    assert set(pd.read_csv(study / "data/results/scores.csv").budget) == {"50%"}
