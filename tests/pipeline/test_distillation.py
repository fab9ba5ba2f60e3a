"""A student and its teacher through the stages, on tiny networks."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from dvc_study import change
from helpers import (
    RANKS_ENVIRONMENT,
    TINY,
    TORCHRUN,
    command,
    make_study,
    run,
    run_to_the_report,
    tiny_transformer,
)
from safetensors.numpy import load_file

from histotailor import Model, load_results
from histotailor.problems import InputError
from histotailor.spreadsheet import read_csv
from histotailor.study import paths
from histotailor.study.config import Params

TEACHER = {
    "library": "transformers",
    "checkpoint": "weights",
    "size_px": 28,
    "mpp": 2.5,
    "licence": "Terms T",
}
DISTIL = {"_target_": "histotailor.pretext.distil.Distil", "teacher_passes": 120, "augment": {}}
METHODS = {
    "large": {"encoder": TEACHER | {"pooling": "class+mean", "whiten": True}},
    "student": {"task": DISTIL, "teacher": "large", "pretrain": {"epochs": 2, "samples": 960, "rate": 0.01}},
    "untaught": {},
}


@pytest.fixture(scope="module")
def finished(phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distillation")
    tiny_transformer(folder / "weights")
    make_study(
        folder,
        *(f"cohort.slides={phantom}/slides.csv", f"cohort.labels={phantom}/annotations"),
        *(f"methods={json.dumps(METHODS)}", "protocols=[linear]", "patches.per_slide=12"),
        *("ensemble={members: [student], weights: equal}", "budgets=[20, 100%]"),
    )
    return run_to_the_report(folder)


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "study"))
    return tmp_path / "study"


def test_the_student_learns_features_and_tokens_and_is_deployed_with_its_teachers_licence(study):
    last = pd.read_csv(paths.PRETRAIN / "student" / paths.HISTORY).iloc[-1]
    assert last.feature_error < 0.8 and last.token_error < 0.95  # guessing the mean gives 1
    (member,) = Model(load_results().best).card.members
    assert (member.method, member.encoder.name) == ("student", TINY.name)
    assert "distilled from large (Terms T)" in member.encoder.licence


def test_the_student_has_seen_whom_its_teacher_has_and_no_test_patient(study):
    student, teacher = (
        set(pd.read_parquet(paths.PRETRAIN / name / paths.SEEN).patient) for name in ("student", "large")
    )
    assert student >= teacher != set()
    assert not student & set(load_results().splits.query("split == 'test'").patient)


def test_other_weights_of_the_teacher_rerun_the_student_and_change_it(study):
    def state():
        code = [(paths.CODE / f"pretrain-{name}").read_text() for name in ("student", "untaught")]
        return *code, (paths.PRETRAIN / "student/model.safetensors").read_bytes()

    before = state()
    tiny_transformer(study / "weights", seed=1)
    run("scan", "pretrain")
    assert [old == new for old, new in zip(before, state(), strict=True)] == [False, True, False]


def test_another_student_costs_the_teacher_no_pass(study, monkeypatch):
    change(study, "methods.student.pretrain.samples", 32)
    shutil.rmtree(study / ".store/teaching")
    monkeypatch.setattr("histotailor.models.encoder.Encoder.with_token_map", None)
    run("scan", "pretrain")
    (targets,) = study.glob(".store/teaching/*/targets.safetensors")
    crops = load_file(targets)["crops"]
    assert 120 <= crops.shape[0] * crops.shape[1] < 120 + crops.shape[1]
    np.testing.assert_array_equal(crops[0], np.broadcast_to(np.eye(2, 3), crops[0].shape))
    assert np.abs(crops).sum(3).max() <= 1  # no corner leaves the tile


def test_the_gain_is_the_gap_to_the_control_everywhere_that_it_is_shown(study):
    means = load_results().comparison.query("split == 'test' and budget == '100%'").set_index("method").f1
    gains = read_csv(paths.GAINS).query("split == 'test' and budget == '100%'").set_index("method")
    assert gains.control.fillna("none").to_dict() == {
        "large": "none",
        "student": "untaught",
        "ensemble": "untaught",
    }
    assert gains.gain["student"] == pytest.approx(means["student"] - means["untaught"])
    assert gains.minutes["student"] > gains.minutes["large"] > 0
    for text in (" ".join(command("results").split()), paths.REPORT.read_text()):
        assert f"student: {gains.gain['student']:+.3f} (" in text and "minutes on 1 CPU core" in text
        assert "What pretraining gained is unknown for large" in text
    metrics = json.loads(paths.METRICS.read_text())
    assert metrics["synthetic_gain"] == pytest.approx(gains.gain["student"], abs=1e-4)
    assert metrics["control"] == "untaught" and "synthetic_control_labels" in metrics
    assert len(read_csv(paths.PLOTS / "labels.csv")) == 2 * len(means)


@pytest.mark.parametrize(
    ("student", "message"),
    [
        ({"task": DISTIL, "teacher": "virchow3"}, "neither in methods nor one of uni, "),
        ({"task": DISTIL, "teacher": "student"}, "its own teacher"),
        ({"teacher": "large"}, "give the task too"),
        ({"task": DISTIL}, "needs a teacher"),
        (
            {"task": {"_target_": "histotailor.pretext.grid.Grid"}, "teacher": "large"},
            "learns from no teacher",
        ),
    ],
)
def test_a_teacher_that_cannot_be_is_refused_before_anything_trains(study, student, message):
    change(study, "methods.student", student)
    with pytest.raises(InputError, match=message):
        run("scan")


def test_a_foundation_model_teaches_without_being_a_method():
    params = Params(methods={"student": {"task": DISTIL, "teacher": "virchow2"}})
    assert params.with_teachers() == ["student", "virchow2"] and list(params.methods) == ["student"]
    assert params.encoder_of("virchow2").name == "hf-hub:paige-ai/Virchow2"


def test_two_ranks_share_one_teachers_targets(study):
    for folder in (".store/teaching", ".store/pretrain", "data/pretrain"):
        shutil.rmtree(study / folder)
    change(study, "methods.student.pretrain.samples", 64)
    subprocess.run(
        [*TORCHRUN, "-m", "histotailor", "stage", "pretrain", "student"], env=RANKS_ENVIRONMENT, check=True
    )
    assert len(list(study.glob(".store/teaching/*"))) == 1 and not list(study.glob(".store/*/.*.draft"))
    assert len(pd.read_csv(paths.PRETRAIN / "student" / paths.HISTORY)) == 2
