"""Real pods on a real cluster, from a laptop that has no slides."""

import io
import json
import re
import shutil
import socket
import subprocess

import pandas as pd
import pytest
from dvc_study import call, change, repro, succeed
from k8s_study import NAMESPACE, Terminal, configure, kubectl, pod_of, submitted, until

pytestmark = pytest.mark.cluster

AFTER_GRID = ["evaluate", "finetune@grid", "predict", "pretrain@grid", "report", "scan", "summary"]


@pytest.fixture(scope="module")
def local(fresh, phantom, tmp_path_factory):
    """The same study on a workstation that has the slides."""
    study = shutil.copytree(fresh, tmp_path_factory.mktemp("workstation") / "study")
    (study / "local.yaml").write_text(f"workers: 1\nslides: {phantom}/slides\nwandb: {{mode: disabled}}\n")
    repro(study)
    return study


def test_the_scores_are_those_of_a_local_run(finished, local):
    study, output = finished
    assert "Context researcher, namespace histotailor" in output
    assert len(submitted(output)) == 15 and "pretrain@grid | epoch 1" in output
    assert sorted(re.findall(r"tile@regions \| Cut (\d) of", output)) == ["0", "3", "4"]
    # Probabilities may differ in their last bits, which can swap two tiles' ranks in the AUC.
    scores, others = (pd.read_csv(own / "data/results/scores.csv") for own in (study, local))
    assert scores.drop(columns="auc").equals(others.drop(columns="auc"))
    pd.testing.assert_series_equal(scores.auc, others.auc, atol=2e-3)
    tables = (pd.read_parquet(own / "data/results/predictions.parquet") for own in (study, local))
    pd.testing.assert_frame_equal(*tables, atol=1e-5)
    # Three trainings, the report, and the gains of grid and of the ensemble.
    assert len(list(study.glob("wandb/offline-run-*/*.wandb"))) == 6
    assert "epoch 1" in next(study.glob("logs/*/*pretrain-grid*.log")).read_text()
    until(lambda: not kubectl("get", "jobs,pods", "--output=name"), 60)


def test_the_laptop_compares_and_predicts_with_no_tiles_and_loses_nothing_for_want_of_them(study, phantom):
    assert not (study / "data/tiles").exists() or not any(study.glob("data/tiles/*"))
    succeed(study, "histotailor", "compare")
    rows = pd.read_csv(io.StringIO(succeed(study, "dvc", "exp", "show", "--csv"))).dropna(subset="Experiment")
    scores = rows.set_index(rows.Experiment.str.replace(r"k8s-.*", "run", regex=True)).synthetic_test_f1
    assert scores["run"] == scores["ensemble"] and "grid" in scores
    succeed(
        study,
        "histotailor",
        "predict",
        "data/models/best",
        phantom / "slides/synthetic-000.tif",
        "--out",
        "maps",
    )
    result = call(study, "dvc", "repro")
    assert result.returncode and "is needed to cut tiles, and is not on this machine" in result.stdout
    assert (study / "data/results/scores.csv").exists() and (study / "data/models/best/card.json").exists()


def test_a_second_run_starts_only_scan_and_with_everything_home_so_does_dvc(study):
    output = Terminal(study, "train", "--all").ends(0)
    assert submitted(output) == ["scan"]
    assert repro(study)[0] == set()
    assert re.search(r"k8s-\S+ +\S+ \S+ +done +21", Terminal(study, "list").ends(0))


def test_a_run_outlives_its_client_an_eviction_and_its_driver_and_spares_local_edits(study, local, tmp_path):
    reference = shutil.copytree(local, tmp_path / "reference")
    for folder in (study, reference):
        change(folder, "methods.grid.pretrain", {"epochs": 40, "samples": 512})
    first = Terminal(study, "train")
    first.shows(r"pretrain@grid \| epoch 1 ")
    first.process.kill()
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": (pod := pod_of("pretrain@grid"))},
    }
    kubectl(
        "create",
        "--raw",
        f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction",
        "-f",
        "-",
        given=json.dumps(eviction),
    )
    kubectl("delete", "pod", pod_of("driver"), "--grace-period=1")
    change(study, "headline", "solid")

    output = Terminal(study, "attach").ends(0)
    assert submitted(output) == AFTER_GRID
    assert "pretrain@grid: taken over by a new driver" in output
    assert "pretrain@grid | Resuming at step" in output
    assert output.count("pretrain@grid | epoch 1 ") == 1
    assert "headline: solid" in (study / "params.yaml").read_text()
    repro(reference, "pretrain@grid")
    weights = "data/pretrain/grid/model.safetensors"
    assert (study / weights).read_bytes() == (reference / weights).read_bytes()


def test_results_do_not_overwrite_a_file_that_was_edited_at_home(study):
    (note := study / "data/results/figures/note.txt").write_text("mine")
    assert "data/results/figures: has changed since the run" in Terminal(study, "fetch").ends(0)
    assert note.read_text() == "mine"


def test_a_colleague_pulls_from_s3_and_trains_nothing(study, settings, tmp_path, monkeypatch):
    keys = {"AWS_ACCESS_KEY_ID": "test-id", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    identity = {
        "name": "lab",
        "credentials": [dict(zip(("accessKey", "secretKey"), keys.values(), strict=True))],
    }
    (tmp_path / "s3.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin", "Read", "Write", "List"]}]})
    )
    node = "10.200.0.1"
    command = [
        "weed",
        "server",
        f"-dir={tmp_path}",
        f"-ip={node}",
        "-s3",
        f"-s3.config={tmp_path}/s3.json",
        "-master.volumeSizeLimitMB=64",
    ]
    server = subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    try:
        variables = keys | {"AWS_EC2_METADATA_DISABLED": "true"}
        kubectl(
            "create",
            "secret",
            "generic",
            "histotailor-storage",
            *(f"--from-literal={k}={v}" for k, v in variables.items()),
        )
        succeed(study, "dvc", "remote", "add", "--default", "lab", "s3://study")
        succeed(study, "dvc", "remote", "modify", "lab", "endpointurl", f"http://{node}:8333")
        until(lambda: socket.socket().connect_ex((node, 8333)) == 0)
        subprocess.run(
            ["weed", "shell", f"-master={node}:9333"], input=b"s3.bucket.create -name study", check=True
        )
        configure(study, settings, push=True)
        assert re.search(r"Pushed [1-9]", Terminal(study, "train").ends(0))
        succeed(study, "git", "commit", "--all", "--message", "Results")

        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        succeed(study, "git", "clone", ".", clone := tmp_path / "colleague" / "study")
        succeed(clone, "dvc", "pull")
        assert repro(clone)[0] == set()
        assert (clone / "data/results/scores.csv").read_bytes() == (
            study / "data/results/scores.csv"
        ).read_bytes()
    finally:
        server.kill()
