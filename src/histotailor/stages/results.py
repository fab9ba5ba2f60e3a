"""The score table, for the terminal."""

import pandas as pd

from histotailor.evaluation.scores import MACRO
from histotailor.problems import Problem, refusal
from histotailor.stages import layout
from histotailor.terminal import console, report

SPLITS = ("validation", "test", "external")


def headline(splits: pd.Series) -> str:
    """The split to show where there is room for one."""
    return next(split for split in ("test", "external", "validation") if (splits == split).any())


def show() -> None:
    if not layout.RESULTS.exists():
        raise refusal(layout.RESULTS, "there are no results yet", "Run `dvc repro` in the study's folder.")
    if not layout.SCORES.exists():
        fix = f"The encoders are in {layout.PRETRAIN}. Set cohort.labels, and run `dvc repro` again."
        report([Problem("cohort.labels", "labels are needed to go on", fix, blocks=False)])
        return

    scores = pd.read_csv(layout.SCORES, dtype={"budget": "str", "class": "str", "method": "str"})
    folds = scores[scores["class"] == MACRO].groupby(["method", "protocol", "budget", "split"], sort=False).f1
    cells = folds.agg(lambda f1: f"{f1.mean():.3f}" + (f" ± {f1.std():.3f}" if len(f1) > 1 else ""))
    table = cells.unstack("split", sort=False).filter(SPLITS).reset_index()
    count = scores.fold.nunique()
    title = f"Macro F1, mean ± SD over {count} folds" if count > 1 else "Macro F1 of one fold"
    if scores.synthetic.any():
        title += ". SYNTHETIC cohort: this shows only that the pipeline works"
    console.print(f"\n{title}\n", style="bold")
    console.print(table.to_string(index=False) + "\n")
    notes = scores.dropna(subset="note").drop_duplicates("class")
    report(
        Problem(f"class '{name}'", note, blocks=False) for name, note in notes[["class", "note"]].to_numpy()
    )
    console.print(
        f"Scores, predictions and splits: {layout.RESULTS}\nThe model to deploy: {layout.MODELS / 'best'}"
    )
