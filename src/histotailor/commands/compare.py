"""Leaves a row for each method in `dvc exp show`, by running only the last and cheapest stage."""

import re
import subprocess
import sys
from pathlib import Path

from dvc.repo import Repo

from histotailor.problems import refusal
from histotailor.spreadsheet import read_csv
from histotailor.study import git, paths
from histotailor.study.score_table import show_gains
from histotailor.study.study import Study
from histotailor.terminal import track

MESSAGE = "histotailor compare"
SCORES = "(test|external)_f1|low|high|gain|gain_low|gain_high|control_labels"
COLUMNS = rf"^(Experiment|protocol|budget|standing|unequal|split_by|control|minutes|(synthetic_)?({SCORES}))$"


def compare(study: Study, prefix: str) -> None:
    if not re.fullmatch(r"([a-zA-Z0-9][\w-]*)?", prefix, re.ASCII):
        raise refusal(f"name '{prefix}'", "cannot name experiments", "Use letters, digits, - and _.")
    git.head()
    with Repo() as repo:
        require_current(repo)
    scored = read_csv(paths.SCORES)
    if scored.empty:
        raise refusal("cohort.labels", "labels are needed to compare the methods")
    # An experiment sees only what git knows of.
    git.git("add", "dvc.lock", paths.METRICS)
    protocol = study.params.summary.protocol
    methods = scored.method[scored.protocol == protocol].unique() if protocol else scored.method.unique()
    for method in track(methods, "Adding rows", len(methods), "methods"):
        name = f"{prefix}-{method}" if prefix else method
        options = ["--temp", "--single-item", "--force", "--name", name, "--message", MESSAGE]
        _dvc("exp", "run", "--quiet", *options, "--set-param", f"summary.method={method}", "summary")
    _dvc(
        "exp", "show", "--no-pager", "--hide-workspace", "--precision", "4", "--drop", ".*", "--keep", COLUMNS
    )
    show_gains(scored)


def require_current(repo: Repo) -> None:
    """A row holds the parameters beside the scores, so the scores must have come from them."""
    with repo.lock:
        # After a run on a cluster, the tiles are not here.
        absent = [Path(out.fs_path) for out in repo.index.outs if not out.exists]
        for stage in repo.index.stages:
            here = [dep for dep in stage.deps if not any(path.is_relative_to(dep.fs_path) for path in absent)]
            changed = [dep for dep in here if dep.exists and dep.status()]
            if stage.name not in ("scan", "report", "summary") and changed:
                raise refusal(stage.name, "is out of date", "Run `dvc repro` first.")
    if not paths.SCORES.exists():
        raise refusal(paths.RESULTS, "there are no results yet", "Run `dvc repro` first.")


def _dvc(*arguments: str) -> None:
    # In a pipe DVC would cut its table to 80 columns, which leaves out the scores.
    width = {} if sys.stdout.isatty() else {"COLUMNS": "300"}
    if subprocess.run(["dvc", *arguments], env=width | git.environment()).returncode:
        raise refusal(f"dvc {' '.join(arguments[:2])}", "failed, as it says above")
