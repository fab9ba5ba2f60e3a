"""Each fault that can be staged ends in a message that names its cause and the setting to change."""

import json
import re
import shutil

import pytest
from dvc_study import edit
from k8s_study import Terminal, apply, configure, kubectl, until

pytestmark = pytest.mark.cluster


def limits(**values):
    return {"container": {"resources": {"limits": values}}}


GPU = limits(**{"nvidia.com/gpu": 1})
SECRET = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "key"}}}
FAULTS = {
    "memory": (
        {"jobs": {"scan": limits(memory="64Mi")}},
        r"scan: ran out of memory \(64Mi\). Raise its memory under scan",
    ),
    "image": ({"image": "localhost/absent:1"}, r"porter: its image cannot be pulled.*cluster.image"),
    "no gpu": (
        {"jobs": {"scan": limits(**{"nvidia.com/gpu": 8})}, "wait_seconds": 3},
        "scan: no node has the GPUs.*nodeSelector",
    ),
    "volume": (
        {
            "jobs": {
                "scan": {
                    "pod": {"volumes": [{"name": "slides", "persistentVolumeClaim": {"claimName": "absent"}}]}
                }
            }
        },
        r'scan: a volume is missing.*"absent" not found.*k8s/jobs.yaml',
    ),
    "secret": (
        {"jobs": {"scan": {"container": {"env": [SECRET]}}}},
        r'scan: cannot start: secret "absent" not found',
    ),
    "quota": (
        {"jobs": {"scan": limits(**{"example.org/widget": 1})}, "wait_seconds": 3},
        "scan: exceeded quota: widgets.*ResourceQuota",
    ),
    "rbac": (
        {
            "jobs": {
                "driver": {
                    "pod": {"serviceAccountName": "default"},
                    "container": {"resources": {"requests": {"cpu": "10m"}}},
                }
            }
        },
        r'default" cannot list resource "jobs".*Apply k8s/base',
    ),
    "root": (
        {"jobs": {"scan": {"pod": {"securityContext": {"runAsUser": 0}}}}},
        r'scan: its pod was refused: violates PodSecurity "restricted',
    ),
    "namespace": ({"namespace": "default"}, r'researcher" cannot create resource "jobs".*histotailor-user'),
    "misspelt": (
        {"jobs": {"porter": {"pod": {"nodeSelecter": {"a": "b"}}}}},
        r"unknown field.*nodeSelecter.*Correct k8s/jobs.yaml",
    ),
}


@pytest.fixture(scope="module")
def terminals(fresh, settings, tmp_path_factory):
    """All at once, as runs of different users would be."""
    quota = {"hard": {"requests.example.org/widget": 0}}
    apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "widgets"}, "spec": quota})
    started = {}
    for name, (changes, _) in FAULTS.items():
        study = shutil.copytree(fresh, tmp_path_factory.mktemp("fault") / "study")
        configure(study, settings, **changes)
        started[name] = Terminal(study, "train")
    return started


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(terminals, name):
    output = terminals[name].ends(1)
    assert re.search(f"error: .*{FAULTS[name][1]}", output), output


def test_an_image_of_other_code_is_refused_before_anything_is_submitted(fresh, tmp_path):
    study = shutil.copytree(fresh, tmp_path / "study")
    edit(study / "src/histotailor/pretext/grid.py", "class Grid(", "UNUSED = 1\n\n\nclass Grid(")
    output = Terminal(study, "train").ends(1)
    assert "error: image localhost/busybox:local: has histotailor" in output and "Submitted" not in output


def test_a_gpu_job_queues_can_be_cancelled_and_never_falls_back_to_the_cpu(fresh, settings, tmp_path):
    capacity = [{"op": "add", "path": "/status/capacity/nvidia.com~1gpu", "value": "1"}]
    kubectl("patch", "node", "node1", "--subresource=status", "--type=json", "--patch", json.dumps(capacity))
    until(lambda: "gpu" in kubectl("get", "node", "node1", "--output=jsonpath={.status.allocatable}"))
    holder, waiter = (shutil.copytree(fresh, tmp_path / name / "study") for name in ("holder", "waiter"))
    edit(holder / "dvc.yaml", "cmd: histotailor stage scan", "cmd: sleep 600")
    for study in (holder, waiter):
        grace = {"pod": {"terminationGracePeriodSeconds": 1}}
        configure(study, settings, jobs={"scan": GPU | grace})

    holding = Terminal(holder, "train")
    holding.shows("scan: running")
    waiting = Terminal(waiter, "train")
    waiting.shows("scan: waiting: no GPU is free")
    Terminal(holder, "cancel").ends(0)
    assert "was stopped" in holding.ends(1)
    assert "device 'cuda': was asked for, and torch finds no GPU" in waiting.ends(1)
