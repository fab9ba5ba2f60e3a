"""Writes the report, and gives W&B the whole comparison, since a cached stage logs nothing."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from histotailor.evaluation.scores import FIT, probability_columns
from histotailor.models.card import ModelCard
from histotailor.report import page
from histotailor.report.pictures import Example, Examples
from histotailor.spreadsheet import read_csv
from histotailor.study import paths, results, score_table
from histotailor.study.labelled import LabelledInfo
from histotailor.study.methods import method_settings
from histotailor.study.study import Study
from histotailor.study.tracking import Tracker
from histotailor.tiles.tiles import Tiles

ERRORS, MAPS = 24, 6
PLACE = ["path", "x", "y"]


def run(study: Study) -> None:
    params, about, cohort = study.params, LabelledInfo.load(), read_csv(paths.COHORT)
    pretrained = [name for name, method in params.methods.items() if method.task]
    histories = {name: pd.read_csv(paths.PRETRAIN / name / paths.HISTORY) for name in pretrained}
    folders = [paths.LABELLED / "stains", *(paths.STAINS / name for name in paths.SETS)]
    stains = [Examples.load(file) for folder in folders if (file := folder / paths.EXAMPLES).exists()]
    methods = {
        name: asdict(method_settings(params, name)) | {"task": method.task, "teacher": method.teacher}
        for name, method in params.methods.items()
    }
    tiles = about.tiles() if about.classes else None
    scored = _scored(about, tiles) if tiles else None
    contents = page.Contents(
        params=dict(params) | {"methods": methods},
        synthetic=cohort.synthetic.any(),
        cohort=cohort,
        notes=[*paths.NOTES.read_text(encoding="utf-8").splitlines(), *about.notes, *_doubts()],
        tasks={name: Examples.load(paths.PRETRAIN / name / paths.EXAMPLES) for name in pretrained},
        histories=histories,
        stains=stains[0].samples if stains else [],
        errors=_errors(scored, tiles) if scored and tiles else [],
        scored=scored,
        explained=Examples.load(paths.MAPS / paths.EXAMPLES).samples,
        maps=[_map(file) for file in sorted(paths.MAPS.glob("*.overlay.jpg"))[:MAPS]],
        readings=read_csv(file) if (file := paths.MAPS / "patients.csv").exists() else pd.DataFrame(),
    )
    page.write(contents, paths.REPORT, paths.FIGURES)

    for name, history in histories.items():
        for epoch in history.add_prefix(f"pretrain/{name}/").to_dict("records"):
            study.tracker.log(epoch)
    if scored:
        study.tracker.table("comparison", scored.comparison)
        kind = "synthetic_" if contents.synthetic else ""
        rows = scored.comparison.dropna(subset="f1").itertuples()
        study.tracker.log(
            {f"{kind}{row.split}_f1/{row.method}/{row.protocol}/{row.budget}": row.f1 for row in rows}
        )
        study.tracker.table("gains", scored.gains)
        _log_gains(study, scored.gains, kind)
    study.tracker.artifacts()
    score_table.show()


def _log_gains(study: Study, gains: pd.DataFrame, kind: str) -> None:
    """A run for each pretrained method. The run that pretrained it ended before any label was read."""
    for method, rows in gains.groupby("method", sort=False):
        tracker = Tracker(study.params, study.local.wandb, study.root)
        with tracker.stage(f"gain@{method}"):
            values = {"minutes": rows.minutes.iloc[0]}
            for _, row in rows.iterrows():
                measures = row[["gain", "low", "high", "control_labels"]].dropna()
                prefix, suffix = f"{kind}{row.split}_", f"/{row.protocol}/{row.budget}"
                values |= measures.add_prefix(prefix).add_suffix(suffix).to_dict()
            tracker.log(values)


def _map(overlay: Path) -> Example:
    files = [overlay, overlay.with_name(overlay.name.replace(".overlay.jpg", ".annotations.jpg"))]
    return Example(caption="", pictures=[file.read_bytes() for file in files if file.exists()])


def _doubts() -> list[str]:
    slides = read_csv(paths.SHEETS / "slides.csv").dropna(subset="doubts")
    return [f"{row.path}: {row.doubts}. See contact sheet {row.sheet}." for row in slides.itertuples()]


def _scored(about: LabelledInfo, tiles: Tiles) -> page.Scored:
    scores = read_csv(paths.SCORES)
    split, budget = results.headline_split(scores.split), results.largest_budget(scores)
    wanted = [("split", "==", split), ("budget", "==", budget)]
    best = ModelCard.load(paths.MODELS / "best")
    return page.Scored(
        about.classes,
        split,
        budget,
        scores,
        comparison=read_csv(paths.COMPARISON),
        gains=read_csv(paths.GAINS),
        t_tests=read_csv(paths.T_TESTS),
        subgroups=read_csv(paths.SUBGROUPS),
        predictions=pd.read_parquet(paths.RESULTS / paths.PREDICTIONS, filters=wanted),
        splits=read_csv(paths.SPLITS),
        tiles=tiles.index,
        best=best,
    )


def _errors(scored: page.Scored, tiles: Tiles) -> list[Example]:
    """The tiles whose label the model to deploy finds least likely. No patient gives more than three."""
    fit = zip(FIT, (*scored.featured, scored.best.budget, scored.best.fold), strict=True)
    wanted = [("split", "==", scored.split), *((key, "==", value) for key, value in fit)]
    rows = pd.read_parquet(paths.RESULTS / paths.PREDICTIONS, filters=wanted).drop_duplicates(PLACE)
    index = rows[PLACE].merge(tiles.index.drop_duplicates(PLACE), on=PLACE)
    probabilities = rows[probability_columns(scored.classes)].to_numpy()
    index = index.assign(
        called=probabilities.argmax(1),
        sure=probabilities.max(1),
        p_label=probabilities[index.index, index.target],
    )
    wrong = tiles.with_rows(
        index[index.called != index.target].sort_values("p_label").groupby("patient").head(3)[:ERRORS]
    )
    return [
        Example.of(
            f"{row.label}, called {scored.classes[row.called]} ({row.sure:.0%})\n"
            f"{row.path[-80:]} at {row.x}, {row.y}",
            wrong.load([row.Index]) / 255,
        )
        for row in wrong.index.itertuples()
    ]
