"""What can be known of the Jobs without a cluster."""

import shutil
import threading
from unittest.mock import Mock

import pytest
import yaml
from dvc_study import succeed, track_with_dvc
from helpers import REPOSITORY, make_study
from urllib3.exceptions import ProtocolError

from histotailor.cluster import api, health
from histotailor.cluster.manifests import Manifests
from histotailor.problems import InputError
from histotailor.study.config import ClusterSettings

STAGES = [
    "masks",
    "embed@grid",
    "predict",
    "label",
    "colour",
    "tile@regions",
    "stain@regions",
    "pretrain@byol",
    "pretrain@grid",
    "finetune@grid",
]


@pytest.fixture
def manifests(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    return lambda **jobs: Manifests.of(
        ClusterSettings(image="image", jobs=jobs), "k8s-0101-1200-abcdef", STAGES
    )


def container(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def test_a_dry_run_prints_a_job_for_each_stage_and_torch_stages_ask_for_a_gpu(tmp_path, monkeypatch):
    study = make_study(tmp_path / "study")
    shutil.copytree(REPOSITORY / "k8s", study / "k8s")
    (study / "local.yaml").write_text("cluster: {image: registry.example.org/histotailor:1}")
    track_with_dvc(study)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    jobs = yaml.safe_load_all(succeed(study, "histotailor", "cluster", "train", "--dry-run"))
    kinds = {
        job["metadata"]["annotations"]["histotailor/stage"].partition("@")[0]: container(job) for job in jobs
    }
    with_gpu = {kind for kind, own in kinds.items() if "nvidia.com/gpu" in own["resources"]["limits"]}
    assert with_gpu == {kind for kind, own in kinds.items() if "cuda" in own["command"]}
    assert with_gpu == {"label", "colour", "stain", "pretrain", "embed", "finetune", "predict"} < set(kinds)


def test_one_method_can_have_a_queue_and_all_the_gpus_of_its_pod(manifests):
    own = {
        "labels": {"kueue.x-k8s.io/queue-name": "a"},
        "container": {"resources": {"limits": {"nvidia.com/gpu": 4}}},
    }
    made = manifests(**{"pretrain@byol": own})
    byol, grid = (
        made.stage(f"pretrain@{name}", f"histotailor stage pretrain {name}") for name in ("byol", "grid")
    )
    assert (
        "--nproc-per-node=4" in container(byol)["command"]
        and "torch.distributed.run" not in container(grid)["command"]
    )
    assert container(byol)["resources"]["limits"]["memory"] == "32Gi"
    assert byol["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "a"
    byol["spec"]["suspend"] = True
    assert health.state(byol, [], Mock()).kind == "queued"


def test_names_fit_and_differ_and_text_is_not_expanded(manifests):
    names = {manifests().name("pretrain@" + "long_" * 20 + end) for end in "ab"}
    assert len(names) == 2 and max(map(len, names)) <= 52
    assert container(manifests().stage("own", "echo $(HOME)"))["command"][-1] == "echo $$(HOME)"


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ({"pretrian": {}}, "no stage"),
        ({"label": {"pods": 2}}, "can be split"),
        ({"tile": {"pds": 2}}, "'pods'"),
    ],
)
def test_a_mistake_in_the_template_is_named(manifests, jobs, message):
    with pytest.raises(InputError, match=message):
        manifests(**jobs)


def test_a_watch_that_drops_or_expires_reconnects(monkeypatch):
    def dropped():
        raise ProtocolError
        yield

    def response(lines, status=200):
        return Mock(response=Mock(status=status, data=b"{}", __iter__=lambda _: iter(lines)))

    monkeypatch.setattr(api.time, "sleep", lambda _: None)
    connection, changed = api.Api("test"), threading.Event()
    answers = [
        response(dropped()),
        ProtocolError(),
        response([], 410),
        response([], 503),
        response([b"{}"]),
        SystemExit,
    ]
    connection._client.call_api = Mock(side_effect=answers)
    with pytest.raises(SystemExit):
        connection.watch("", changed)
    assert changed.is_set()
