"""The driver: walks DVC's graph in a run's snapshot, and makes a Job of each stage that is out of date.

It is the only DVC process there, and may be killed at any moment: its successor takes over its Jobs.
DVC has no public way to run a stage elsewhere, so pyproject.toml bounds its version.
"""

import shlex
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import pandas as pd
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage.cache import RunCacheNotFoundError

from histotailor.cluster import health
from histotailor.cluster.api import Api
from histotailor.cluster.journal import Journal
from histotailor.cluster.manifests import ROLE, RUN, Manifests, Object
from histotailor.cluster.porter import RUNS
from histotailor.problems import InputError, refusal
from histotailor.study import paths
from histotailor.study.config import ClusterSettings
from histotailor.study.methods import method_settings
from histotailor.study.study import Study

POLL_SECONDS = 2


def drive(run: str) -> None:
    settings = Study.open().local.cluster
    api = Api.from_inside(settings)
    journal = Journal(RUNS / run, api)
    if journal.state["state"] != "running":
        return
    # DVC's locks go by process id, and each driver has the same one.
    for lock in Path(".dvc/tmp").glob("*lock*"):
        lock.unlink()
    with Repo() as repo:
        driver = Driver(repo, api, settings, run, journal)
        try:
            driver.walk()
            if settings.push:
                journal.say(f"Pushed {repo.push(run_cache=True)} files to DVC's remote.")
            journal.record(state="done")
        except (InputError, DvcException) as error:
            journal.record(state="failed", error=str(error))
        for name in driver.running:  # asked to stop, they save their place
            api.delete(driver.manifests.name(name))


class Driver:
    def __init__(self, repo: Repo, api: Api, settings: ClusterSettings, run: str, journal: Journal) -> None:
        self.repo, self.api, self.settings, self.journal = repo, api, settings, journal
        self.manifests, self.labels = Manifests(settings, run), f"{RUN}={run}"
        self.stages = {stage.addressing: stage for stage in repo.index.stages}
        self.running: dict[str, health.JobWatcher] = {}

    def walk(self) -> None:
        graph, changed = self.repo.index.graph, threading.Event()
        needs = {
            name: {before.addressing for before in graph.successors(stage)}
            for name, stage in self.stages.items()
        }
        # A student would otherwise pretrain its teacher a second time, beside the teacher's own Job.
        for method, settings in Study.open().params.methods.items():
            if (teacher := f"pretrain@{settings.teacher}") in self.stages:
                needs[f"pretrain@{method}"].add(teacher)
        threading.Thread(target=self.api.watch, args=(self.labels, changed), daemon=True).start()
        jobs = self._jobs()
        self.owner = jobs[self.manifests.name("driver")]
        for name in self.stages:
            if name in self.journal.state["done"]:
                self.api.delete(self.manifests.name(name))
            elif self.manifests.name(name) in jobs:
                self._note_running(name, "taken over by a new driver")

        while len(done := set(self.journal.state["done"])) < len(self.stages):
            ready = [
                name for name in self.stages if name not in done | set(self.running) and needs[name] <= done
            ]
            if ready and len(self.running) < self.settings.parallel:
                self._start(ready[0])
            elif not self._check():
                changed.wait(POLL_SECONDS)
                changed.clear()

    def _jobs(self) -> dict[str, Object]:
        return {job["metadata"]["name"]: job for job in self.api.jobs(self.labels)}

    def _start(self, name: str) -> None:
        stage = self.stages[name]
        if self._is_cached(stage):
            self._finish(name, "cached")
        elif _is_empty(name):
            self._run_here(name)
            self._finish(name, "not needed")
        else:
            line = stage.cmd if isinstance(stage.cmd, str) else " && ".join(stage.cmd)
            self.api.create(self.manifests.stage(name, line, self.owner))
            self._note_running(name, "submitted")

    def _is_cached(self, stage: Any) -> bool:
        """If so, its outputs are put in place. If not, they are cleared."""
        with self.repo.lock:
            if not stage.changed():
                return True
            stage.remove_outs(ignore_remove=False, force=False)
            try:
                self.repo.stage_cache.restore(stage)
            except RunCacheNotFoundError:
                return False
        return True

    def _note_running(self, name: str, how: str) -> None:
        self.running[name] = health.JobWatcher(name, self.settings, self.journal.say)
        self.journal.say(f"{name}: {how}")

    def _check(self) -> bool:
        """Looks at each running stage, and says whether one has finished."""
        jobs, pods = self._jobs(), self.api.pods(f"{self.labels},{ROLE}=stage")
        for name, watcher in self.running.items():
            if not (job := jobs.get(self.manifests.name(name))):
                raise refusal(name, "was stopped, by a cancel or by the deletion of its Job")
            job_pods = [
                pod for pod in pods if pod["metadata"]["labels"]["job-name"] == job["metadata"]["name"]
            ]
            state = health.state(job, job_pods, self.api.warnings)
            self.journal.follow(name, job_pods)
            if state.kind in ("done", "failed"):
                self.journal.finish(name, job_pods)
            if state.kind == "running" != watcher.last.kind:
                self.journal.say(f"{name}: running")
            watcher.update(state)
            if state.kind == "done":
                if job["spec"].get("completionMode") == "Indexed":
                    self._run_here(name)  # its pods have filled the store, and this links the outputs
                self._finish(name, "done")
                self.api.delete(job["metadata"]["name"])
                del self.running[name]
                return True
        return False

    def _run_here(self, name: str) -> None:
        command = [sys.executable, "-m", *shlex.split(self.stages[name].cmd), "--device", "cpu"]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        for line in result.stdout.splitlines():
            self.journal.say(f"{name} | {line}")
        if result.returncode:
            raise refusal(name, "failed, as its log says above")

    def _finish(self, name: str, how: str) -> None:
        stage = self.stages[name]
        with self.repo.lock:
            stage.save()  # which also fills the run cache
            stage.commit()
            stage.dump(update_pipeline=False)
        self.journal.record(done=[*self.journal.state["done"], name])
        self.journal.say(f"{name}: {how}")


def _is_empty(name: str) -> bool:
    """A stage that has nothing to do should not queue for a GPU."""
    kind, _, key = name.partition("@")
    if kind == "embed":
        return not method_settings(Study.open().params, key).has_frozen_protocol
    return (
        kind in paths.PER_SET
        and key in paths.SETS
        and pd.read_parquet(paths.SOURCES / f"{key}.parquet").empty
    )
