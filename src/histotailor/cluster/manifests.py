"""Jobs, from the template in k8s/jobs.yaml."""

import re
import shlex
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from histotailor.cluster.porter import VOLUME
from histotailor.problems import refusal
from histotailor.settings import Settings
from histotailor.store import digest
from histotailor.study.config import ClusterSettings, read_yaml
from histotailor.study.paths import SPLITTABLE

Object = dict[str, Any]

TEMPLATE = Path("k8s/jobs.yaml")
RUN, ROLE = "histotailor/run", "histotailor/role"
GPU = "nvidia.com/gpu"
CONTAINER = "main"
PYTHON = ["python", "-m"]


class Section(Settings):
    labels: dict[str, str] = Field(default={})  # of the Job
    job: Object = Field(default={})
    pod: Object = Field(default={})
    container: Object = Field(default={})
    pods: int = Field(default=1, ge=1, le=1000)


def merged(base: Any, over: Any) -> Any:
    """Mappings merge, and so do lists of things with names. Null removes a key."""
    if isinstance(base, dict) and isinstance(over, dict):
        both = base | {key: merged(base.get(key), value) for key, value in over.items()}
        return {key: value for key, value in both.items() if value is not None}
    if (
        isinstance(base, list)
        and isinstance(over, list)
        and over
        and all(isinstance(item, dict) and "name" in item for item in base + over)
    ):
        return list({item["name"]: item for item in base + over}.values())
    return over


def template(settings: ClusterSettings, stages: list[str]) -> Object:
    """The template under local.yaml's changes, checked against the pipeline's stages."""
    if not settings.image:
        raise refusal(
            "local.yaml: cluster.image", "is not set", "Build k8s/Dockerfile, push it, and name it here."
        )
    sections = merged(read_yaml(TEMPLATE), settings.jobs)
    known = {"all", "driver", "porter", "stages", *stages, *(name.partition("@")[0] for name in stages)}
    for name, section in sections.items():
        if name not in known:
            raise refusal(TEMPLATE, f"'{name}' is no stage of this pipeline", "Correct it, or remove it.")
        if Section.parse(section, str(TEMPLATE), name).pods > 1 and name.partition("@")[0] not in SPLITTABLE:
            raise refusal(f"{TEMPLATE}: {name}.pods", f"only {', '.join(SPLITTABLE)} can be split over pods")
    return sections


@dataclass(frozen=True)
class Manifests:
    """Of one run. `settings.jobs` is the whole template."""

    settings: ClusterSettings
    run: str

    @classmethod
    def of(cls, settings: ClusterSettings, run: str, stages: list[str]) -> Self:
        return cls(settings.model_copy(update={"jobs": template(settings, stages)}), run)

    def name(self, stage: str) -> str:
        return f"{self.run}-{re.sub('[^a-z0-9]+', '-', stage.lower())[:22].strip('-')}-{digest(stage)[:4]}"

    def porter(self) -> Object:
        job = self._job("porter", self._section("porter"), [*PYTHON, "histotailor.cluster.porter", "idle"])
        job["spec"] |= {"backoffLimit": 0, "ttlSecondsAfterFinished": 0}
        job["spec"]["template"]["spec"]["containers"][0]["workingDir"] = "/"
        return job

    def driver(self) -> Object:
        return self._job(
            "driver", self._section("driver"), [*PYTHON, "histotailor", "cluster", "drive", self.run]
        )

    def stage(self, stage: str, line: str, driver: Object | None = None) -> Object:
        """`line` is its command in dvc.yaml. Deleting the driver's Job deletes this one."""
        kind = stage.partition("@")[0]
        section = self._section("stages", kind, stage)
        gpus = int(section.container.get("resources", {}).get("limits", {}).get(GPU, 0))
        command = ["sh", "-c", line]
        if line.startswith("histotailor stage "):
            command = [*shlex.split(line), "--device", "cuda" if gpus else "cpu"]
            command += ["--parts", str(section.pods)] * (section.pods > 1)
            ranks = ["torch.distributed.run", "--standalone", f"--nproc-per-node={gpus}", "-m"]
            command = [*PYTHON, *(ranks if kind == "pretrain" and gpus > 1 else ()), *command]
        job = self._job(stage, section, command)
        # A stage's own refusal would only come again. A deleted pod or a lost node is tried again.
        refused = {"containerName": CONTAINER, "operator": "In", "values": [1, 2]}
        job["spec"]["podFailurePolicy"]["rules"].append({"action": "FailJob", "onExitCodes": refused})
        if section.pods > 1:
            job["spec"] = {"parallelism": section.pods} | job["spec"]
            job["spec"] |= {"completionMode": "Indexed", "completions": section.pods}
        if driver:
            owner = {key: driver["metadata"][key] for key in ("name", "uid")}
            job["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", **owner}]
        return job

    def _section(self, *names: str) -> Section:
        return Section.model_validate(
            reduce(merged, (self.settings.jobs.get(name, {}) for name in ("all", *names)))
        )

    def _job(self, stage: str, section: Section, command: list[str]) -> Object:
        labels = {RUN: self.run, ROLE: stage if stage in ("driver", "porter") else "stage"}
        main = {
            "name": CONTAINER,
            "image": self.settings.image,
            "command": [word.replace("$", "$$") for word in command],  # Kubernetes expands $(NAME)
            "workingDir": f"{VOLUME}/runs/{self.run}/study",
        }
        pod = section.pod | {"restartPolicy": "Never", "containers": [section.container | main]}
        evicted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": self.name(stage),
                "namespace": self.settings.namespace,
                "labels": section.labels | labels,
                "annotations": {"histotailor/stage": stage},
            },
            "spec": section.job
            | {
                "podFailurePolicy": {"rules": [evicted]},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        }
