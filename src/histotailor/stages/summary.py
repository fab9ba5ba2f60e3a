"""One method's scores as DVC's metrics: a row of `dvc exp show`. They go to git, so they name no patient."""

import json

import pandas as pd

from histotailor.evaluation.settings import SummarySettings
from histotailor.problems import refusal
from histotailor.report.gains import labels_of_control
from histotailor.report.verdict import unequally_refitted
from histotailor.spreadsheet import read_csv, write_csv
from histotailor.study import paths, results
from histotailor.study.study import Study


def run(study: Study) -> None:
    scores, metrics = read_csv(paths.SCORES), {}
    confusion = pd.DataFrame(columns=["label", "predicted"])
    if len(scores):
        comparison = read_csv(paths.COMPARISON)
        fit = _choose(comparison, results.largest_budget(scores), study.params.summary)
        metrics, split = _metrics(scores, comparison, fit), results.headline_split(scores.split)
        metrics |= _gain(read_csv(paths.GAINS), fit | {"split": split})
        wanted = [(key, "==", value) for key, value in (fit | {"split": split}).items()]
        confusion = pd.read_parquet(
            paths.RESULTS / paths.PREDICTIONS, columns=list(confusion), filters=wanted
        )
        confusion += " (synthetic)" if scores.synthetic.any() else ""
    paths.METRICS.write_text(json.dumps(metrics, indent=2) + "\n")
    write_csv(confusion, paths.SUMMARY / "confusion.csv")


def _choose(comparison: pd.DataFrame, largest: str, wanted: SummarySettings) -> dict[str, str]:
    rows = comparison[(comparison.split == "validation") & (comparison.method == wanted.method)]
    rows = rows[
        (rows.budget == str(wanted.budget or largest)) & (rows.protocol == (wanted.protocol or rows.protocol))
    ]
    if rows.empty:
        raise refusal("summary", f"'{wanted.method}' has no scores under that protocol and budget")
    return (
        rows.sort_values("f1", ascending=False, kind="stable")
        .iloc[0][["method", "protocol", "budget"]]
        .to_dict()
    )


def _gain(gains: pd.DataFrame, fit: dict[str, str]) -> dict[str, object]:
    """Nothing for a method that was not pretrained."""
    for row in gains[(gains[list(fit)] == pd.Series(fit)).all(axis=1)].itertuples():
        numbers = {"gain": row.gain, "gain_low": row.low, "gain_high": row.high}
        kind = "synthetic_" if row.synthetic else ""
        values: dict[str, object] = {"control": row.control} if pd.notna(row.control) else {}
        values |= {kind + name: round(value, 4) for name, value in numbers.items() if pd.notna(value)}
        if labels := labels_of_control(row):
            values[f"{kind}control_labels"] = labels
        return values | {"minutes": round(row.minutes, 1)}
    return {}


def _metrics(scores: pd.DataFrame, comparison: pd.DataFrame, fit: dict[str, str]) -> dict[str, object]:
    key = pd.DataFrame([fit | {"class": comparison["class"].iloc[0]}])
    means = scores.merge(key).groupby("split")[["f1", "auc", "balanced_accuracy"]].mean()
    split = results.headline_split(scores.split)
    row = comparison.merge(key).set_index("split").loc[split]
    values = {f"{split}_f1": means.f1[split], "low": row.low, "high": row.high}
    values |= {f"{split}_{name}": means[name][split] for name in ("auc", "balanced_accuracy")}
    values |= {f"{other}_f1": means.f1[other] for other in means.index}
    kind = "synthetic_" if scores.synthetic.any() else ""
    numbers = {kind + name: round(float(value), 4) for name, value in values.items() if pd.notna(value)}
    about = {"protocol": fit["protocol"], "budget": fit["budget"], "standing": row.standing}
    if unequally_refitted(comparison):
        about["unequal"] = "refitted" if row.refit else "not refitted"
    if row.split_by != "patients":
        about["split_by"] = row.split_by
    return about | numbers
