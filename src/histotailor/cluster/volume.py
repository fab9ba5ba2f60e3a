"""The cluster's volume as a laptop sees it: through a porter, with no service but the cluster's API."""

import io
import json
import secrets
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Self

from histotailor.cluster import health
from histotailor.cluster.api import Api, Gone
from histotailor.cluster.manifests import PYTHON, RUN, Manifests
from histotailor.problems import refusal
from histotailor.terminal import console

TRIES = 5


class Volume:
    def __init__(self, api: Api, manifests: Manifests) -> None:
        self._api, self._manifests = api, manifests
        self._job, self._pod = "", ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._job:
            self._api.delete(self._job)
        self._job, self._pod = "", ""

    def _start_porter(self) -> None:
        manifests = replace(self._manifests, run=f"visit-{secrets.token_hex(4)}")
        self._api.create(manifests.porter())
        self._job, labels = manifests.name("porter"), f"{RUN}={manifests.run}"
        watcher = health.JobWatcher("porter", manifests.settings, console.print)
        while watcher.last.kind != "running":
            time.sleep(0.25)
            jobs, pods = self._api.jobs(labels), self._api.pods(labels)
            if not jobs:
                raise refusal(
                    "porter", "ended as soon as it started", "Check that cluster.image has histotailor."
                )
            watcher.update(health.state(jobs[0], pods, self._api.warnings))
        self._pod = pods[-1]["metadata"]["name"]

    @contextmanager
    def _run(self, command: list[str], given: BinaryIO | None = None) -> Iterator[BinaryIO]:
        """Yields the command's output. A porter that is lost is replaced."""
        for _ in range(TRIES):
            if not self._pod:
                self._start_porter()
            with tempfile.TemporaryFile(dir=".dvc/tmp") as output:
                (given := given or io.BytesIO()).seek(0)
                try:
                    self._api.execute(self._pod, [*PYTHON, *command], given, output)
                except Gone:
                    self.__exit__()
                    continue
                output.seek(0)
                yield output
                return
        raise refusal("porter", f"was lost {TRIES} times in a row", "A run goes on meanwhile: attach again.")

    def _call_porter(self, *words: object, given: BinaryIO | None = None) -> bytes:
        with self._run(["histotailor.cluster.porter", *map(str, words)], given) as output:
            return output.read()

    def identity(self) -> dict[str, str]:
        with self._run(["histotailor", "cluster", "identity"]) as output:
            return json.load(output)

    def upload(self, run: str, archive: BinaryIO) -> None:
        self._call_porter("receive", run, archive.seek(0, io.SEEK_END), given=archive)

    def download(self, paths: Iterable[str], folder: Path) -> None:
        """Copies the paths that exist on the volume into `folder`, under the same relative paths."""
        listed = json.dumps(list(paths)).encode()
        with (
            self._run(["histotailor.cluster.porter", "send", str(len(listed))], io.BytesIO(listed)) as output,
            tarfile.open(fileobj=output) as archive,
        ):
            archive.extractall(folder, filter="data")

    def follow(self, run: str, offset: int) -> tuple[dict[str, Any], bytes]:
        """The run's state, and its log from `offset`."""
        state, _, log = self._call_porter("follow", run, offset).partition(b"\n")
        return json.loads(state), log

    def runs(self) -> dict[str, dict[str, Any]]:
        return json.loads(self._call_porter("runs"))

    def remove(self, run: str) -> None:
        self._call_porter("remove", run)
