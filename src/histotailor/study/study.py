"""A study on this machine: its parameters, its files and its store."""

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from histotailor.fingerprint import fingerprint
from histotailor.store import Store
from histotailor.study.config import PARAMS, Local, Params, read_yaml
from histotailor.study.paths import STAGES
from histotailor.study.release import Release
from histotailor.study.tracking import Tracker
from histotailor.training.hardware import Hardware, usable_cores


@dataclass(frozen=True)
class Study:
    params: Params
    local: Local
    root: Path
    part: slice | None = None  # if set, the stage only fills the store, with this share of its shards
    release: Release | None = None
    scratch: Path | None = None  # if set, the study is only read, and whatever must be made goes here

    @classmethod
    def open(cls, device: str | None = None, part: slice | None = None, values: object = None) -> Self:
        """`values` stand in for those of params.yaml."""
        # In a temporary experiment DVC_ROOT is the main repository, which has the untracked files.
        root = Path(os.environ.get("DVC_ROOT", "."))
        machine = Local.load(root)
        machine = machine.model_copy(update={"device": device or machine.device})
        study = cls(
            Params.parse(values or read_yaml(Path(PARAMS)), PARAMS), machine, root, part, Release.load()
        )
        sys.path += [str(Path.cwd()), str(root.absolute())]  # for a _target_ in the study's own folder
        if study.local.weights:
            os.environ.update(HF_HUB_CACHE=str(study.resolve(study.local.weights)), HF_HUB_OFFLINE="1")
        return study

    @property
    def workers(self) -> int:
        return self.local.workers or usable_cores()

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self.params, self.local.wandb, self.root)

    def resolve(self, path: str) -> Path:
        return self.root / Path(path).expanduser()

    def code(self, stage: str, method: str | None = None) -> str:
        """The fingerprint of a stage, or of a module of `study`, with that of a method's task."""
        task = self.params.method(method).task if method else None
        module = f"histotailor.{'stages' if stage in STAGES else 'study'}.{stage}"
        code = fingerprint(module, *([task["_target_"].rpartition(".")[0]] if task else []))
        return self.release.kept.get(code, code) if self.release else code

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware(self.local.device, self.workers)

    def store_folder(self, name: str) -> Path:
        return self.resolve(self.local.store) / name

    def store(self, stage: str, method: str | None = None) -> Store:
        folder, scratch = self.store_folder(stage), self.scratch and self.scratch / stage
        return Store(folder, self.code(stage, method), scratch)
