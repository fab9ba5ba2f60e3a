"""The comparison in plain words."""

import pandas as pd

from histotailor.evaluation.scores import MACRO
from histotailor.evaluation.settings import ENSEMBLE
from histotailor.models.card import ModelCard
from histotailor.problems import some_of

NAMED = 4
SPLIT_BY = {
    "cases": "No patients were named, so the split is by case, as told from the files' paths.",
    "some files": "Part of the split is by files, not patients, so the scores may be too high.",
    "files": "The split is by files, not patients, so the scores are too high if a patient gave several.",
}
UNITS = {"cases": "case", "some files": "case", "files": "file"}


def score_name(headline: str) -> str:
    return "macro F1" if headline == MACRO else f"F1 of {headline}"


def entries(rows: pd.DataFrame) -> pd.Series:
    """Each row's name: its method, with its protocol where the method has several."""
    several = rows.groupby("method").protocol.transform("nunique") > 1
    return rows.method.where(~several, rows.method + " (" + rows.protocol + ")")


def verdict(comparison: pd.DataFrame) -> list[str]:
    """Sentences about one split and budget of `statistics.compare`. The first is the verdict."""
    return [*_ranking(comparison), *caveats(comparison)]


def caveats(comparison: pd.DataFrame) -> list[str]:
    """What makes the comparison unfair, or its scores too high."""
    sentences = [SPLIT_BY[unit] for unit in set(comparison.get("split_by", ())) if unit in SPLIT_BY]
    if refitted := unequally_refitted(comparison):
        sentences.append(
            f"The comparison is unequal: only {some_of(refitted, NAMED)} also learnt from the validation"
            " labels. Set finetune.refit alike for every method."
        )
    return sentences


def unequally_refitted(comparison: pd.DataFrame) -> list[str]:
    """The methods that were refitted, if others were not. Validation scores come before any refit."""
    rows = comparison[(comparison.method != ENSEMBLE) & (comparison.split != "validation")]
    return list(rows.method[rows.refit].unique()) if "refit" in rows and rows.refit.nunique() > 1 else []


def deployed(card: ModelCard, scores: pd.DataFrame) -> str:
    """The model to deploy and its own score, from the scores of one split and class."""
    method = card.provenance["method"]
    folds = scores[
        (scores.method == method) & (scores.protocol == card.protocol) & (scores.budget == card.budget)
    ]
    row = folds[folds.fold == card.fold].iloc[0]
    members = f" of {some_of((member.method for member in card.members), NAMED)}" * (method == ENSEMBLE)
    text = f"The model to deploy is fold {card.fold} of {'the ' * (method == ENSEMBLE)}{method}{members}."
    if pd.notna(row.f1):
        text += f" Its own {score_name(row['class'])} is {row.f1:.3f} on its {row.split} tiles"
        text += f", and the mean over {len(folds)} folds is {folds.f1.mean():.3f}." if len(folds) > 1 else "."
    return text + " The other scores here are means over the folds." * (len(folds) > 1)


def _ranking(comparison: pd.DataFrame) -> list[str]:
    rows = comparison.assign(name=entries(comparison)).sort_values("f1", ascending=False, kind="stable")
    best = rows[rows.standing.isin(["winner", "leader"])].iloc[0]
    others = rows[(rows.name != best["name"]) & (rows.method != ENSEMBLE)]
    name, score = best["name"], score_name(best["class"])
    unit = UNITS.get(best.get("split_by"), "patient")
    where = f"on {best.patients} {best.split} {unit}{'s' * int(best.patients > 1)}"
    if pd.isna(best.f1):
        return ["The data cannot tell which method is best.", f"There is no {score} {where}."]
    if pd.isna(best.low):
        return [
            "The data cannot tell which method is best.",
            f"{name} has the highest {score}, {best.f1:.3f} {where}.",
            "An interval takes two folds and two patients with that class.",
        ]

    # If there is no winner, the rival to name is the highest entry that the leader has not beaten.
    rival = (others if best.standing == "winner" else others[~(others.gap_high < 0)]).iloc[0]
    gap = f"by {-rival.gap + 0:.3f} (95% interval {_format_interval(-rival.gap_high, -rival.gap_low)})"
    leader_score = f"{best.f1:.3f} (95% interval {_format_interval(best.low, best.high)}) {where}"
    if best.standing == "winner":
        sentences = [
            f"{name} is the best method.",
            f"Its {score} is {leader_score}. It beats the next, {rival['name']}, {gap}.",
        ]
    else:
        sentences = [
            "The data cannot tell which method is best.",
            f"{name} has the highest {score}, {leader_score}. It leads {rival['name']} {gap}.",
        ]
        if len(behind := others.name[others.standing == "behind"]):
            more = f" and {len(behind) - NAMED} more" if len(behind) > NAMED else ""
            sentences.append(f"It is clearly ahead of {', '.join(behind[:NAMED])}{more}.")
    is_the_leader = (rows.gap_low == 0) & (rows.gap_high == 0)  # all weight is on the leader
    for row in rows[(rows.method == ENSEMBLE) & ~is_the_leader][:1].itertuples():
        sentences.append(
            f"The {row.name} scores {row.f1:.3f}, a difference of {row.gap:+.3f} from {name} "
            f"({_format_interval(row.gap_low, row.gap_high)})."
        )
    return sentences


def _format_interval(low: float, high: float) -> str:
    return f"{low + 0:.3f} to {high + 0:.3f}"
