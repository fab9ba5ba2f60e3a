"""The laptop's side: submits a run, follows it, and lists or stops runs."""

import json
import re
import secrets
import sys
import tempfile
import time
from dataclasses import replace
from functools import cached_property

import pandas as pd
from dvc.repo import Repo
from ruamel.yaml import YAML

from histotailor.cluster import health, home, snapshot
from histotailor.cluster.api import Api
from histotailor.cluster.manifests import ROLE, RUN, Manifests
from histotailor.cluster.volume import Volume
from histotailor.problems import InputError, refusal
from histotailor.study import score_table
from histotailor.study.study import Study
from histotailor.terminal import console


class Client:
    def __init__(self, study: Study) -> None:
        self.study = study
        with Repo() as repo:
            self.commands = {stage.addressing: stage.cmd for stage in repo.index.stages}
        run = f"k8s-{time.strftime('%m%d-%H%M')}-{secrets.token_hex(3)}"
        self.manifests = Manifests.of(study.local.cluster, run, list(self.commands))

    @cached_property
    def api(self) -> Api:
        api = Api.from_outside(self.study.local.cluster)
        console.print(f"Context {api.context}, namespace {api.namespace}.")
        return api

    def print_manifests(self) -> None:
        stages = [self.manifests.stage(name, str(line)) for name, line in self.commands.items()]
        yaml = YAML(typ="safe")
        yaml.default_flow_style = False
        # The round trip through JSON copies shared parts, which YAML would write as aliases.
        yaml.dump_all(
            json.loads(json.dumps([self.manifests.porter(), self.manifests.driver(), *stages])), sys.stdout
        )

    def train(self, detach: bool, everything: bool) -> None:
        run = self.manifests.run
        with Volume(self.api, self.manifests) as volume:
            with tempfile.TemporaryFile(dir=".dvc/tmp") as archive:
                self._require_same_package(volume)
                snapshot.pack(self.study, self.manifests.settings, run, archive)
                volume.upload(run, archive)
            self.api.create(self.manifests.driver())
            console.print(
                f"Submitted {run}. It goes on without this terminal; `make k8s-attach` returns to it."
            )
            if not detach:
                self._follow(volume, run, everything)

    def attach(self, run: str | None, everything: bool) -> None:
        run = self._run_name(run)
        with Volume(self.api, self.manifests) as volume:
            self._follow(volume, run, everything)

    def fetch(self, run: str | None, everything: bool) -> None:
        run = self._run_name(run)
        with Volume(self.api, self.manifests) as volume:
            if volume.runs().get(run, {}).get("state") != "done":
                raise refusal(
                    run, "has not finished", "See `make k8s-list`, or follow it with `make k8s-attach`."
                )
            home.fetch_results(volume, run, everything)

    def list_runs(self) -> None:
        with Volume(self.api, self.manifests) as volume:
            active, runs = self._active_runs(), volume.runs()
        rows = [
            (
                run,
                record["started"],
                "stopped" if record["state"] == "running" and run not in active else record["state"],
                len(record["done"]),
            )
            for run, record in runs.items()
        ]
        table = pd.DataFrame(rows, columns=["run", "started", "state", "stages done"])
        console.print(table.to_string(index=False) if rows else "There are no runs.")

    def cancel(self, run: str | None) -> None:
        run = self._run_name(run)
        if run not in self._active_runs():
            raise refusal(run, "is not running")
        self._delete_jobs(run)
        console.print(f"Cancelled {run}. Its finished work is kept for the next run.")

    def remove(self, run: str) -> None:
        if self._run_name(run) in self._active_runs():
            raise refusal(run, "is still running", "Cancel it first.")
        with Volume(self.api, self.manifests) as volume:
            volume.remove(run)

    def _run_name(self, run: str | None) -> str:
        if not (run := run or next(reversed(snapshot.submitted()), None)):
            raise refusal("RUN", "this clone has submitted no run", "Name one from `make k8s-list`.")
        if not re.fullmatch(r"k8s-[0-9a-f-]+", run):
            raise refusal(f"'{run}'", "is not the name of a run", "See `make k8s-list`.")
        return run

    def _active_runs(self) -> set[str]:
        jobs = self.api.jobs(f"{ROLE}=driver")
        alive = [job for job in jobs if health.state(job, [], lambda _: []).kind not in ("done", "failed")]
        return {job["metadata"]["labels"][RUN] for job in alive}

    def _delete_jobs(self, run: str) -> None:
        self.api.delete(replace(self.manifests, run=run).name("driver"))  # its Job owns the stages' Jobs

    def _require_same_package(self, volume: Volume) -> None:
        local, in_image = json.loads(snapshot.identity()), volume.identity()
        if differing := [
            f"{name} {in_image.get(name)} (here {version})"
            for name, version in local.items()
            if in_image.get(name) != version
        ]:
            fix = "Build k8s/Dockerfile from this code, push it with a new tag, and set cluster.image."
            raise refusal(f"image {self.manifests.settings.image}", f"has {', '.join(differing)}", fix)

    def _follow(self, volume: Volume, run: str, everything: bool) -> None:
        watcher, offset, labels = (
            health.JobWatcher("driver", self.manifests.settings, console.print),
            0,
            f"{RUN}={run},{ROLE}=driver",
        )
        while True:
            # Query the driver before reading the run's state: if it has ended, that state is then final.
            jobs, pods = self.api.jobs(labels), self.api.pods(labels)
            state, log = volume.follow(run, offset)
            offset += len(log := log[: log.rfind(b"\n") + 1])
            console.print(log.decode(errors="replace"), end="")
            if state["state"] != "running":
                break
            if not jobs:
                raise refusal(run, "was stopped", "Run `make k8s-train` again: finished work is kept.")
            driver = health.state(jobs[0], pods, self.api.warnings)
            if driver.kind == "failed" and pods and "terminated" in health.container_state(pods[-1]):
                console.print(b"".join(self.api.log(pods[-1]["metadata"]["name"])).decode(errors="replace"))
            try:
                watcher.update(driver)
            except InputError:
                self._delete_jobs(run)
                raise
        self._delete_jobs(run)
        if state["state"] == "failed":
            raise refusal(run, state["error"], "Finished work is kept for the next run.")
        if home.fetch_results(volume, run, everything):
            score_table.show()
