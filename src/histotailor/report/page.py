"""Puts the page together."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from histotailor.cohort.settings import STALE_LABELS
from histotailor.evaluation.scores import MOST_GROUPS
from histotailor.evaluation.statistics import ENTRY
from histotailor.models.card import ModelCard
from histotailor.report import figures, tables
from histotailor.report.gains import gain_cells, gain_sentences
from histotailor.report.pictures import Example, Examples
from histotailor.report.verdict import caveats, deployed, entries, score_name, verdict

MOST_BUDGETS = 12
MOST_TASKS = 16


@dataclass(frozen=True)
class Scored:
    """What `evaluate` wrote. The page opens on one `split` and `budget`."""

    classes: list[str]
    split: str
    budget: str
    scores: pd.DataFrame
    comparison: pd.DataFrame
    gains: pd.DataFrame
    t_tests: pd.DataFrame
    subgroups: pd.DataFrame
    predictions: pd.DataFrame  # of that split and budget
    splits: pd.DataFrame
    tiles: pd.DataFrame  # each labelled tile's label, patient and role
    best: ModelCard  # of the model to deploy, whose errors are shown

    @property
    def featured(self) -> tuple[str, str]:
        return str(self.best.provenance["method"]), self.best.protocol

    def at(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[(table.split == self.split) & (table.budget == self.budget)]


@dataclass(frozen=True)
class Contents:
    params: dict[str, Any]  # with each method's settings resolved
    synthetic: bool
    cohort: pd.DataFrame
    notes: list[str]  # what was left out, and what needs a look
    tasks: dict[str, Examples]
    histories: dict[str, pd.DataFrame]
    stains: list[Example]
    errors: list[Example]
    scored: Scored | None
    explained: list[Example]
    maps: list[Example]
    readings: pd.DataFrame  # each patient's pattern and grade, beside a pathologist's


def write(contents: Contents, page: Path, folder: Path) -> None:
    """Writes the page, and its figures as files in `folder`."""
    with figures.styled():
        values, drawn = _results(contents.scored) if contents.scored else ({}, {})
        if contents.histories:
            drawn["pretraining"] = figures.losses(contents.histories)
        folder.mkdir(parents=True, exist_ok=True)
        pictures = {
            name: figures.save(figure, folder / name, contents.synthetic) for name, figure in drawn.items()
        }
    cohort = (
        contents.cohort.fillna({"site": tables.MISSING})
        .set_index(["role", "site"])
        .drop(columns=["synthetic", "split_by"])
    )
    environment = Environment(
        loader=PackageLoader("histotailor.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    text = environment.get_template("report.html").render(
        vars(contents) | values,
        figures=pictures,
        cohort=tables.table(cohort),
        split_by=contents.cohort.split_by.iloc[0],
        stale=STALE_LABELS,
        most_tasks=MOST_TASKS,
        agreement=tables.agreement(contents.readings) if len(contents.readings) else None,
        cohort_has_slides=cohort.slides.any(),
    )
    page.write_text(text, encoding="utf-8")


def _results(scored: Scored) -> tuple[dict[str, Any], dict[str, figures.Figure]]:
    known = scored.scores[ENTRY].drop_duplicates()
    names = known.assign(entry=entries(known))
    by_entry = names.set_index(ENTRY).entry
    scores, comparison = scored.scores.merge(names), scored.comparison.merge(names)
    headline, featured = comparison["class"].iloc[0], by_entry[scored.featured]
    score, split_scores = score_name(headline), scores[scores.split == scored.split]
    curve = split_scores[split_scores["class"] == headline]
    budgets = list(curve.groupby("budget").labels.mean().sort_values(ascending=False).index[:MOST_BUDGETS])

    def standings(split: str) -> tuple[list[str], tables.Table]:
        rows = comparison[(comparison.split == split) & (comparison.budget == scored.budget)]
        fits = scores[
            (scores.split == split) & (scores.budget == scored.budget) & (scores["class"] == headline)
        ]
        return verdict(rows.drop(columns="entry")), tables.standings(rows, fits, score)

    ranked = scored.at(comparison).sort_values("f1", ascending=False, kind="stable").entry
    predictions = dict(iter(scored.predictions.merge(names).groupby("entry")))
    drawn = {
        "intervals": figures.intervals(scored.at(comparison), score),
        "boxes": figures.boxes(scored.at(scores)),
        "confusion": figures.confusions({name: predictions[name] for name in ranked[:6]}, scored.classes),
    }
    if len(budgets) > 1:
        drawn["labels"] = figures.against_labels(curve, score)

    tests, groups = scored.at(scored.t_tests), scored.subgroups.merge(names)
    sites = scored.at(groups).query("column == 'site' and `class` == @headline")
    groups = groups[(groups.entry == featured) & (groups.budget == scored.budget)]
    groups = groups.assign(group=groups.column + ": " + groups.value)
    groups["patients"] = groups.groupby(["split", "group"]).patients.transform("max")
    counts = scored.tiles.groupby(["label", "role"]).patient.agg(
        lambda patients: f"{len(patients)} ({patients.nunique()})"
    )
    at_split = comparison[comparison.split == scored.split]
    values = {
        "score": score,
        "featured": featured,
        "deployed": deployed(scored.best, curve),
        "gain_sentences": gain_sentences(scored.at(scored.gains)),
        "gains": {
            split: tables.table(gain_cells(rows))
            for split, rows in scored.gains.dropna(subset="gain").groupby("split", sort=False)
            if split in (scored.split, "external")
        },
        "caveats": caveats(scored.at(comparison)),
        "labels": curve.labels[curve.budget == scored.budget].mean(),
        "main": standings(scored.split),
        "external": standings("external")
        if scored.split == "test" and "external" in set(scores.split)
        else None,
        "verdicts": {budget: verdict(at_split[at_split.budget == budget]) for budget in budgets},
        "by_budget": tables.over_folds(curve, ["entry"], "budget"),
        "by_site": tables.over_folds(sites, ["entry"], "value") if len(sites) else None,
        "by_class": {
            budget: tables.over_folds(split_scores[split_scores.budget == budget], ["entry"], "class")
            for budget in budgets
        },
        "p_values": tables.p_values(tests, by_entry, scored.featured) if tests.p.notna().any() else None,
        "subgroups": tables.over_folds(groups, ["split", "group", "patients"], "class", None)
        if len(groups)
        else None,
        "most_groups": MOST_GROUPS,
        "unscorable": scores.dropna(subset="note")
        .drop_duplicates("class")[["class", "note"]]
        .to_numpy()[:40],
        "labelled": tables.table(counts.unstack("role")),
        "folds": tables.table(pd.crosstab(scored.splits.fold, scored.splits.split)),
    }
    return values, drawn
