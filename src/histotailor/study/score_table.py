"""The score table and the verdict, for the terminal."""

import pandas as pd

from histotailor.models.card import ModelCard
from histotailor.problems import Problem, refusal
from histotailor.report.gains import gain_cells, gain_sentences
from histotailor.report.verdict import deployed, score_name, verdict
from histotailor.spreadsheet import read_csv
from histotailor.study import paths
from histotailor.study.results import headline_split, largest_budget
from histotailor.terminal import console, report

SPLITS = ("validation", "test", "external")


def show() -> None:
    if not paths.SCORES.exists():
        raise refusal(paths.RESULTS, "there are no results yet", "Run `dvc repro` in the study's folder.")
    scores, comparison = read_csv(paths.SCORES), read_csv(paths.COMPARISON)
    if scores.empty:
        fix = f"The encoders are in {paths.PRETRAIN}. Set cohort.labels, and run `dvc repro` again."
        report([Problem("cohort.labels", "labels are needed to go on", fix, blocks=False)])
        return

    headline = comparison["class"].iloc[0]
    folds = (
        scores[scores["class"] == headline].groupby(["method", "protocol", "budget", "split"], sort=False).f1
    )
    cells = folds.agg(lambda f1: f"{f1.mean():.3f}" + (f" ± {f1.std():.3f}" if len(f1) > 1 else ""))
    table = cells.unstack("split", sort=False).filter(SPLITS).reset_index()
    count = scores.fold.nunique()
    title = f"Scores: {score_name(headline)}" + (
        f", mean ± SD over {count} folds" if count > 1 else " of one fold"
    )
    if scores.synthetic.any():
        title += ". SYNTHETIC cohort: this shows only that the pipeline works"
    console.print(f"\n{title}\n", style="bold")
    console.print(table.to_string(index=False) + "\n")
    shown = (comparison.split == headline_split(scores.split)) & (comparison.budget == largest_budget(scores))
    headline_rows = scores[(scores.split == headline_split(scores.split)) & (scores["class"] == headline)]
    best = (
        [deployed(ModelCard.load(paths.MODELS / "best"), headline_rows)]
        if (paths.MODELS / "best").exists()
        else []
    )
    console.print(" ".join([*verdict(comparison[shown]), *best]) + "\n")
    show_gains(scores)
    notes = scores.dropna(subset="note").drop_duplicates("class")
    report(
        Problem(f"class '{name}'", note, blocks=False) for name, note in notes[["class", "note"]].to_numpy()
    )
    console.print(f"The report: {paths.REPORT}\nScores, predictions and splits: {paths.RESULTS}")
    console.print(f"The model to deploy: {paths.MODELS / 'best'}")


def show_gains(scores: pd.DataFrame) -> None:
    if not paths.GAINS.exists():  # the results of release 0.2.0
        return
    gains = read_csv(paths.GAINS)
    gains = gains[gains.split == headline_split(scores.split)]
    if sentences := gain_sentences(gains[gains.budget == largest_budget(scores)]):
        console.print("\n".join(sentences) + "\n")
    if gains.dropna(subset="gain").budget.nunique() > 1:
        console.print(gain_cells(gains).drop(columns="cost", errors="ignore").to_string() + "\n")
