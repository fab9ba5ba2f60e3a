"""The page's tables. Each takes rows of the results, with an `entry` column that names the method."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from histotailor.cohort.agreement import Kappa, kappa
from histotailor.cohort.names import name_key
from histotailor.evaluation.statistics import ALPHA

MOST_ROWS, MOST_COLUMNS = 200, 40
MISSING = "–"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[tuple[str, bool]]]  # each cell's text, and whether it stands out
    is_cut: bool


def table(cells: pd.DataFrame, strong: pd.DataFrame | None = None) -> Table:
    """A table for the page, with the index as its first columns. `strong` marks the cells to emphasise."""
    shown = cells.iloc[:MOST_ROWS, :MOST_COLUMNS]
    is_bold = (shown.isna() & False) if strong is None else strong.reindex_like(shown).eq(True)
    rows = [
        [(str(key), False) for key in (keys if isinstance(keys, tuple) else [keys])]
        + [
            (MISSING if pd.isna(text) else str(text), bool(mark))
            for text, mark in zip(texts, flags, strict=True)
        ]
        for keys, texts, flags in zip(shown.index, shown.to_numpy(), is_bold.to_numpy(), strict=True)
    ]
    header = ["method" if name == "entry" else name for name in shown.index.names]
    return Table([*header, *shown.columns], rows, shown.shape != cells.shape)


def _format(value: float, sign: str = "") -> str:
    return MISSING if pd.isna(value) else f"{value + 0:{sign}.3f}"


def over_folds(scores: pd.DataFrame, rows: list[str], columns: str, best_along: int | None = 0) -> Table:
    """Mean ± SD of `f1`, with the best of each column (0) or row (1) in bold."""
    folds = scores.groupby([*rows, columns], sort=False).f1.agg(["mean", "std"])
    order = {"index": scores.set_index(rows).index.unique(), "columns": scores[columns].unique()}
    text = folds["mean"].map(_format) + (" ± " + folds["std"].map(_format)).where(folds["std"].notna(), "")
    means = folds["mean"].unstack(columns).reindex(**order)
    strong = None if best_along is None else means.eq(means.max(axis=best_along), axis=1 - best_along)
    return table(text.unstack(columns).reindex(**order), strong)


def standings(comparison: pd.DataFrame, scores: pd.DataFrame, score: str) -> Table:
    rows = comparison.sort_values("f1", ascending=False, kind="stable").set_index("entry")
    leads = rows.standing.isin(["winner", "leader"])
    others = scores.groupby("entry")[["balanced_accuracy", "auc"]].mean().reindex(rows.index).map(_format)
    gap = (
        rows.gap.map(lambda gap: _format(gap, "+"))
        + " ("
        + rows.gap_low.map(_format)
        + " to "
        + rows.gap_high.map(_format)
        + ")"
    )
    cells = pd.DataFrame(
        {
            score: rows.f1.map(_format),
            "95% interval": rows.low.map(_format) + " to " + rows.high.map(_format),
            "gap to the leader (95%)": gap.mask(leads),
            "standing": rows.standing,
            "balanced accuracy": others.balanced_accuracy,
            "AUC": others.auc,
        }
    )
    return table(cells, pd.DataFrame({score: leads, "standing": leads}))


def p_values(tests: pd.DataFrame, names: pd.Series, against: tuple[str, str]) -> Table:
    """The adjusted p-value of one entry against each other entry.

    `names` maps a method and a protocol to the entry's name.
    """
    first = list(zip(tests.method, tests.protocol, strict=True))
    second = list(zip(tests.other_method, tests.other_protocol, strict=True))
    others = [
        names[b] if a == against else names[a] if b == against else None
        for a, b in zip(first, second, strict=True)
    ]
    values = (
        tests.assign(entry=others)
        .dropna(subset="entry")
        .pivot(index="entry", columns="class", values="p_adjusted")
    )
    values = values[tests["class"].unique()]
    return table(values.map(lambda p: "< 0.001" if p < 0.001 else _format(p)), values < ALPHA)


def agreement(readings: pd.DataFrame) -> Table:
    """Cohen's kappa between the model and a pathologist."""
    rows = {}
    for name in ("pattern", "grade"):
        graded = readings.dropna(subset=f"given_{name}")
        answered = graded.dropna(subset=name)
        predicted, given = (
            answered[column].map(lambda value: name_key(str(value).removesuffix(".0")))
            for column in (name, f"given_{name}")
        )
        if len(graded):
            result = (
                kappa(predicted, given, answered.patient) if len(answered) else Kappa(np.nan, np.nan, np.nan)
            )
            rows[name] = {
                "patients": len(answered),
                "with no answer": len(graded) - len(answered),
                "the same": (predicted == given).sum(),
                "kappa": _format(result.value),
                "95% interval": f"{_format(result.low)} to {_format(result.high)}",
            }
    return table(pd.DataFrame.from_dict(rows, orient="index").rename_axis("of"))
