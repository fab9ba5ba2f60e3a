"""Weights & Biases: a run for each stage that trains and for the report, offline by default.

It is given parameters, numbers and DVC's hashes, and no path, host name, patient, site or image.
No failure of it fails a stage.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from histotailor.problems import Problem
from histotailor.store import digest
from histotailor.study.config import Params, WandbSettings, read_yaml
from histotailor.terminal import report

LOCK = Path("dvc.lock")
PRIVATE: dict[str, Any] = {
    "host": "histotailor",
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,  # its monitor also asks a cloud metadata address
    "x_save_requirements": False,
}


class Tracker:
    """The run starts with the first thing that is logged, so a stage with nothing to do has none."""

    def __init__(self, params: Params, settings: WandbSettings, root: Path) -> None:
        self._params, self._settings, self._root = params, settings, root
        self._name, self._on = "", settings.mode != "disabled"
        self._run: Any = None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._name, failed = name, True
        try:
            yield
            failed = False
        finally:
            if self._run:
                with self._guarded():
                    self._run.finish(exit_code=int(failed))
                # Its debugging logs name this machine's folders.
                shutil.rmtree(Path(self._run.dir).parent / "logs", ignore_errors=True)

    def log(self, metrics: Mapping[str, float]) -> None:
        with self._guarded():
            if run := self._started():
                run.log(dict(metrics))

    def table(self, name: str, rows: pd.DataFrame) -> None:
        with self._guarded():
            if run := self._started():
                import wandb

                # As a file of the run. Logging it would stage it in the home folder, under an absolute path.
                table = wandb.Table(dataframe=rows)
                table.bind_to_run(run, name, 0)
                run.summary[name] = table.to_json(run)

    def artifacts(self) -> None:
        """Refers to the outputs of the stages that have run by DVC's hashes, and uploads none of them."""
        with self._guarded():
            if run := self._started():
                import wandb

                for stage, record in _locked(self._params).items():
                    outputs, inputs = (
                        {part["path"]: part["md5"] for part in record.get(key, ())}
                        for key in ("outs", "deps")
                    )
                    kind = stage.partition("@")[0]
                    artifact = wandb.Artifact(
                        stage.replace("@", "-"), kind, metadata={"outputs": outputs, "inputs": inputs}
                    )
                    for path, md5 in outputs.items():
                        artifact.add_reference(f"dvc://md5/{md5}", path, checksum=False)
                    run.log_artifact(artifact)

    def _started(self) -> Any:
        if self._on and self._name and not self._run:
            os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
            import wandb

            # With no login it would wait at a prompt.
            mode = self._settings.mode
            if mode == "online" and not wandb.login(timeout=1):
                raise RuntimeError("there is no login: run `wandb login`")
            values = _shareable(self._params)
            self._run = wandb.init(
                dir=os.path.relpath(self._root),
                mode=mode,
                project=self._settings.project,
                entity=self._settings.entity,
                name=self._name,
                job_type=self._name.partition("@")[0],
                group=os.environ.get("DVC_EXP_NAME") or f"params-{digest(values)[:8]}",
                config=values,
                reinit="create_new",  # the report has several open at once
                settings=wandb.Settings(**PRIVATE, symlink=False, silent=True, init_timeout=20),
            )
        return self._run if self._on else None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._on = False
            report([Problem("W&B", f"failed ({error})", "The stage goes on without it.", blocks=False)])


def _shareable(params: Params) -> dict[str, Any]:
    def without_paths(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: without_paths(part, name) for name, part in value.items()}
        if isinstance(value, list):
            return [without_paths(part) for part in value]
        is_path = isinstance(value, str) and (
            key == "checkpoint" or re.match(r"[/~]|\.\.?/|local-dir:", value)
        )
        return "(a path)" if is_path else value

    return without_paths(params.model_dump(mode="json", exclude={"cohort", "summary"}))


def _locked(params: Params) -> dict[str, Any]:
    """The lock's record of each stage before the report. It also keeps those of removed methods."""
    stages = read_yaml(LOCK).get("stages", {}) if LOCK.exists() else {}
    return {
        name: record
        for name, record in stages.items()
        if name not in ("scan", "report", "summary")
        and (
            not name.startswith(("pretrain@", "embed@", "finetune@"))
            or name.partition("@")[2] in params.methods
        )
    }
