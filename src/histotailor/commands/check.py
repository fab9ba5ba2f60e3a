"""`histotailor check`: every problem, and then what a run would do."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort import splits
from histotailor.cohort.labelling import visible_parts
from histotailor.problems import InputError, Problems
from histotailor.study import paths, scanning
from histotailor.study.config import PARAMS, read_yaml
from histotailor.study.methods import method_settings
from histotailor.study.presets import overridden
from histotailor.study.study import Study
from histotailor.terminal import console, report

# Bytes for each pixel of real H&E, and the share of a slide that is usually tissue.
JPEG_BYTES, PNG_BYTES, TISSUE_SHARE = 0.86, 2.3, 0.35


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
    labels = labels.assign(tiles=_tiles(labels, study))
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
    needed, free = _disk(study, found, labels.tiles.sum()), shutil.disk_usage(".").free
    console.print(
        f"\nThe whole study needs about {needed / 1e9:.2g} GB, if {TISSUE_SHARE:.0%} of a slide is tissue. "
        f"{free / 1e9:,.0f} GB are free."
    )
    return True


def _tiles(labels: pd.DataFrame, study: Study) -> np.ndarray:
    """How many each label gives."""
    outlines = shapely.from_wkb(labels.outline.where(labels.outline != b"", None).to_numpy())
    drawn = np.flatnonzero(shapely.area(outlines) > 0)
    visible, names = outlines.copy(), labels.label.to_numpy()
    for rows in labels.iloc[drawn].groupby(["source", "reader"]).indices.values():
        visible[drawn[rows]] = visible_parts(names[drawn[rows]], outlines[drawn[rows]])
    areas = np.nan_to_num(shapely.area(visible) * (labels.mpp / study.params.tile.size_um) ** 2)
    if count := study.params.label.centres:
        areas = (areas > 0) * count / labels.groupby(["source", "label"]).label.transform("size")
    counts = np.where(areas > 0, areas, np.maximum(shapely.get_num_geometries(outlines), 1))
    return counts / labels.groupby("source").reader.transform("nunique").to_numpy()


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
                before = [own.name for own in graph.successors(stage) if own.name in reasons]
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


def _disk(study: Study, found: scanning.Scan, labelled: float) -> float:
    params, files = study.params, found.cohort.files
    slides, images = files[files.is_slide], 0 if files.is_slide.any() else len(files)
    regions = (
        slides.width
        * slides.height
        * TISSUE_SHARE
        * (slides.mpp / params.tile.size_um / params.regions.cells) ** 2
    )
    places = {
        "regions": (regions.clip(upper=params.regions.max_per_slide).sum() + images)
        * (params.regions.cells**2 + 1),
        "zooms": len(slides) * params.zooms.per_slide * len(params.zooms.fields_um),
        "patches": len(slides) * params.patches.per_slide + images,
    }
    total = labelled * PNG_BYTES * sum(view.size_px**2 for view in found.needs.labelled)
    for name, views in found.needs.sets.items():
        per_pixel = PNG_BYTES if getattr(params, name).lossless else JPEG_BYTES
        total += places[name] * per_pixel * sum(view.size_px**2 for view in views)
    for name, facts in found.facts.items():
        fits = (
            params.split.folds * len(params.budgets) * ("finetune" in method_settings(params, name).protocols)
        )
        total += 4 * facts.weights * (1 + fits * bool(labelled))
    return total
