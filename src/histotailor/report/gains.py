"""What pretraining gained, in plain words. The rows are those of gains.csv."""

from typing import Any

import pandas as pd

from histotailor.evaluation.settings import ENSEMBLE
from histotailor.problems import some_of
from histotailor.report.verdict import NAMED, entries, score_name


def gain_sentences(gains: pd.DataFrame) -> list[str]:
    """About one split and budget, with the largest gain first."""
    rows = _without_repeats(gains).dropna(subset="gain").sort_values("gain", ascending=False, kind="stable")
    sentences = [_sentence(row, name) for row, name in zip(rows.itertuples(), entries(rows), strict=True)]
    compared = gains.dropna(subset="control")
    if without_control := sorted(set(gains.method) - {*compared.method, *compared.control}):
        sentences.append(
            f"What pretraining gained is unknown for {some_of(without_control, NAMED)}: add a method with the"
            " same encoder, protocol and fitting, but without that pretraining."
        )
    return sentences


def gain_cells(gains: pd.DataFrame) -> pd.DataFrame:
    """A table of text about one split, with a row for each entry and budget."""
    rows = _without_repeats(gains).dropna(subset="gain")
    rows = rows.assign(entry=entries(rows), order=rows.groupby("method", sort=False).ngroup())
    rows = rows.sort_values(["order", "protocol", "labels"])
    columns = {
        "gain (95%)": _gain_with_interval,
        "labels that the control needs": labels_of_control,
        "cost": _cost,
    }
    cells = pd.DataFrame({name: list(map(text, rows.itertuples())) for name, text in columns.items()})
    keys = {"method": rows.entry, "control": rows.control, "labels": rows.labels.map("{:,.0f}".format)}
    return cells.set_axis(pd.MultiIndex.from_frame(pd.DataFrame(keys))).loc[:, (cells != "").any()]


def _without_repeats(gains: pd.DataFrame) -> pd.DataFrame:
    """An ensemble of one member says nothing that the member does not."""
    ensembles_last = gains.sort_values("method", key=lambda names: names == ENSEMBLE, kind="stable")
    is_repeat = ensembles_last.duplicated(["split", "budget", "protocol", "control", "gain", "minutes"])
    return ensembles_last[~(is_repeat & (ensembles_last.method == ENSEMBLE))]


def _gain_with_interval(row: Any) -> str:
    interval = f" ({row.low + 0:+.3f} to {row.high + 0:+.3f})" if pd.notna(row.low) else ""
    return f"{row.gain + 0:+.3f}{interval}"


def labels_of_control(row: Any) -> str:
    """How many labels the control needs for the same score."""
    return f"{row.bound} {row.control_labels:,.0f}" if pd.notna(row.control_labels) else ""


def _cost(row: Any) -> str:
    minutes = f"{row.minutes:,.1f}" if row.minutes >= 0.1 else "under 0.1"
    return f"{minutes} minutes on {row.hardware}" if row.minutes else ""


def _sentence(row: Any, name: str) -> str:
    if pd.isna(row.low):
        finding = "may or may not have helped"
    else:
        finding = "helped" if row.low > 0 else "harmed" if row.high < 0 else "made no clear difference to"
    subject, score = (
        "the " * (row.method == ENSEMBLE) + name,
        "synthetic " * row.synthetic + score_name(row.headline),
    )
    text = f"Pretraining {finding} {subject}: {_gain_with_interval(row)} {score} against {row.control}"
    text += f", for {_cost(row)}." if row.minutes else "."
    if (labels := labels_of_control(row)) and row.low > 0:
        text += f" To match its {row.labels:,.0f} labels, {row.control} needs {labels}."
    return text
