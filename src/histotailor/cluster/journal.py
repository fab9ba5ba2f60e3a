"""A run's state and logs, on the volume, where they outlive its pods."""

import json
import threading
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from histotailor.cluster import health
from histotailor.cluster.api import Api
from histotailor.cluster.manifests import Object
from histotailor.cluster.porter import LOG, STATE
from histotailor.problems import InputError
from histotailor.store import atomic_path


class Journal:
    def __init__(self, folder: Path, api: Api) -> None:
        self._folder, self._api = folder, api
        self.state = json.loads((folder / STATE).read_bytes())
        self._lock = threading.Lock()
        self._readers: dict[str, threading.Thread] = {}

    def record(self, **changes: object) -> None:
        self.state |= changes
        with atomic_path(self._folder / STATE) as draft:
            draft.write_text(json.dumps(self.state))

    def say(self, text: str) -> None:
        with self._lock, (self._folder / LOG).open("a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%H:%M:%S')} {text}\n")

    def follow(self, stage: str, pods: list[Object]) -> None:
        """Starts copying the log of each running pod, and resumes any stream that has dropped."""
        for pod in pods:
            name, status = pod["metadata"]["name"], health.container_state(pod)
            reader = self._readers.get(name)
            if "running" in status and not (reader and reader.is_alive()):
                self._readers[name] = threading.Thread(target=self._copy_log, args=(stage, name), daemon=True)
                self._readers[name].start()

    def finish(self, stage: str, pods: list[Object]) -> None:
        """Copies the rest of the log of each pod that has ended."""
        for pod in pods:
            if "terminated" in health.container_state(pod):
                if reader := self._readers.pop(pod["metadata"]["name"], None):
                    reader.join(30)
                self._copy_log(stage, pod["metadata"]["name"])

    def _copy_log(self, stage: str, pod: str) -> None:
        file = (self._folder / LOG).with_name(f"{pod}.log")
        copied_lines = file.read_bytes().count(b"\n") if file.exists() else 0
        with suppress(InputError), file.open("ab", buffering=0) as pod_log:
            for line in islice(self._api.log(pod), copied_lines, None):
                pod_log.write(line.rstrip(b"\n") + b"\n")
                self.say(f"{stage} | {line.decode(errors='replace').rstrip()}")
