"""`histotailor check`: every problem, and then what a run would do."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from histotailor.cohort import splits
from histotailor.problems import InputError, Problems
from histotailor.study import estimates, paths, scanning
from histotailor.study.config import PARAMS, read_yaml
from histotailor.study.presets import overridden
from histotailor.study.study import Study
from histotailor.terminal import console, duration, report


def check(overrides: list[str]) -> bool:
    """Whether a run could start. Nothing in the study is changed."""
    values, problems = overridden(read_yaml(Path(PARAMS)), overrides), Problems()
    study = Study.open(values=values)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            found = scanning.examine(replace(study, scratch=Path(scratch)), problems)
    except InputError as error:
        report(error.problems, most=None)
        return False
    params, labels = study.params, found.cohort.labels
    labels = labels.assign(tiles=estimates.tiles_of_labels(labels, study))
    if len(labels):
        for name, note in splits.shortfalls(
            labels, params.cohort.classes or sorted(set(labels.label)), params.split
        ).items():
            problems.note(f"class '{name}'", note)
    report(sorted(problems, key=lambda problem: not problem.blocks), most=None)

    console.print(f"\n{scanning.describe(found.cohort)}")
    if len(labels):
        about = " Tiles under outlines are estimated from their area." * bool((labels.outline != b"").any())
        console.print(f"Labelled tiles (and patients).{about}\n")
        cells = labels.groupby(["label", "site", "role"]).agg(
            tiles=("tiles", "sum"), patients=("patient", "nunique")
        )
        text = cells.tiles.map("{:,.0f}".format) + " (" + cells.patients.astype("str") + ")"
        console.print(text.unstack("role", fill_value="-").rename_axis(columns=None).to_string() + "\n")
    if blocking := problems.blocking():
        console.print(f"{len(blocking)} problem{'s block' if len(blocking) > 1 else ' blocks'} a run.")
        return False

    reasons = _reruns(study, found, values)
    console.print("Out of date:" if reasons else "Nothing is out of date.")
    for name, reason in reasons.items():
        console.print(f"  {name}: {reason}")
    needed, free = estimates.disk_bytes(study, found, labels.tiles.sum()), shutil.disk_usage(".").free
    console.print(
        f"\nThe whole study needs about {needed / 1e9:.2g} GB, if {estimates.TISSUE_SHARE:.0%} of a slide is "
        f"tissue. {free / 1e9:,.0f} GB are free."
    )
    if reasons:
        cores = f"{study.workers} core{'s' * (study.workers > 1)}"
        seconds = estimates.cpu_seconds(study, found, labels.tiles.sum(), reasons)
        console.print(
            f"On this CPU, {cores} would take about {duration(seconds)}. "
            "Work in the store, early stopping and a GPU make that less."
        )
    return True


def _reruns(study: Study, found: scanning.Scan, values: dict[str, Any]) -> dict[str, str]:
    """DVC compares the lock with a scan and parameters that are written aside."""
    import networkx
    from dvc.repo import Repo

    reasons: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        scanning.write(study, found, Path(folder) / paths.SCAN)
        Path(folder, PARAMS).write_text(json.dumps(values))
        for name in filter(Path.exists, map(Path, ("dvc.yaml", "dvc.lock"))):
            shutil.copy(name, folder)
        Path(folder, ".dvc").mkdir()
        with Repo(folder, config={"core": {"no_scm": True, "site_cache_dir": f"{folder}/site"}}) as repo:
            graph = repo.index.graph
            for stage in networkx.dfs_postorder_nodes(graph):
                before = [earlier.name for earlier in graph.successors(stage) if earlier.name in reasons]
                reason = _reason(stage, Path(folder)) or (
                    before and f"follows {before[0]}, if that gives something new"
                )
                if reason and stage.name != "scan":
                    reasons[stage.name] = reason
    return reasons


def _reason(stage: Any, folder: Path) -> str:
    if not all(out.hash_info for out in stage.outs):
        return "has not run"
    changed = [key for dep in stage.params for keys in dep.status().values() for key in keys]
    for dep in stage.deps:
        path = Path(dep.fs_path).relative_to(folder)
        if path.is_relative_to(paths.SCAN) and dep.status():
            changed.append(
                {"code": "its code", "sources": "the files"}.get(path.parent.name, f"the {path.stem}")
            )
    if changed:
        return f"{', '.join(changed)} changed"
    return (
        ""
        if all(Path(out.fs_path).relative_to(folder).exists() for out in stage.outs)
        else "its outputs are not here"
    )
