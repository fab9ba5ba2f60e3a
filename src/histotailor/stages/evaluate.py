"""Builds the ensemble, scores every method, and saves the models."""

import json

import pandas as pd

from histotailor.config import ENSEMBLE
from histotailor.evaluation.ensemble import combine
from histotailor.evaluation.scores import FIT, MACRO, score
from histotailor.models.card import WEIGHTS, Member, ModelCard
from histotailor.models.settings import COLOUR
from histotailor.stages import layout, results
from histotailor.stages.export import write_csv
from histotailor.stages.labelled import SPLITS, Labelled
from histotailor.stages.study import Study
from histotailor.store import link

# The weight of each member, for each protocol, budget and fold.
Weights = dict[tuple[str, str, int], dict[str, float]]


def run(study: Study) -> None:
    params, about = study.params, Labelled.load()
    for folder in (layout.RESULTS, layout.MODELS):
        folder.mkdir(parents=True, exist_ok=True)
    for method in params.methods:
        if (history := layout.PRETRAIN / method / layout.HISTORY).exists():
            link(history, layout.RESULTS / "plots" / "pretraining" / f"{method}.csv")
    if not about.classes:
        layout.METRICS.write_text("{}\n")
        results.show()
        return

    # From params, never from the folder, which keeps the outputs of removed methods.
    tables = {
        name: pd.read_parquet(layout.FINETUNE / name / layout.PREDICTIONS)
        for name in (COLOUR, *params.methods)
    }
    ensemble, weights = _ensemble(
        {name: tables[name] for name in params.ensemble.members or params.methods}, about
    )
    predictions = pd.concat([*tables.values(), ensemble], ignore_index=True).assign(synthetic=about.synthetic)
    predictions = predictions[[*FIT, *predictions.columns.drop(FIT)]]
    scores = score(predictions, about.classes)
    scores = scores.assign(
        note=scores["class"].map(about.unscorable).astype("str"), synthetic=about.synthetic
    )

    predictions.to_parquet(layout.RESULTS / layout.PREDICTIONS, index=False)
    write_csv(scores, layout.SCORES)
    write_csv(pd.read_parquet(SPLITS), layout.RESULTS / "splits.csv")
    macro = scores[scores["class"] == MACRO]
    _save_models(macro, weights, about)
    largest = ensemble.budget == ensemble.budget.iloc[-1]
    _write_for_dvc(macro, ensemble[largest & (ensemble.protocol == params.protocols[0])], about)
    results.show()


def _ensemble(members: dict[str, pd.DataFrame], about: Labelled) -> tuple[pd.DataFrame, Weights]:
    tables, weights = [], {}
    for fit, rows in pd.concat(members.values()).groupby(FIT[1:], sort=False):
        table, found = combine([rows[rows.method == name] for name in members], about.classes)
        tables.append(table.assign(method=ENSEMBLE))
        weights[fit] = {name: float(weight) for name, weight in zip(members, found, strict=True) if weight}
    return pd.concat(tables), weights


def _save_models(macro: pd.DataFrame, weights: Weights, about: Labelled) -> None:
    """Saves each method's and fold's model at the largest budget. `best` is the best on validation tiles."""
    # Each fold's last budget is its largest.
    fits = macro[macro.split == "validation"].drop_duplicates(["method", "protocol", "fold"], keep="last")
    mean = fits.groupby(["method", "protocol"]).f1.transform("mean")
    ranked = fits.assign(mean=mean, plain=fits.method != ENSEMBLE)
    best = ranked.sort_values(["mean", "plain", "f1"], ascending=[False, True, False], kind="stable").index[0]

    for fit in fits.itertuples():
        shares = weights[fit.protocol, fit.budget, fit.fold] if fit.method == ENSEMBLE else {fit.method: 1.0}
        folder, members = layout.MODELS / f"{fit.method}-{fit.protocol}-fold{fit.fold}", []
        for method, share in shares.items():
            fitted = layout.FINETUNE / method / f"{fit.protocol}-{fit.fold}"
            link(fitted / WEIGHTS, folder / f"{method}.safetensors")
            member = Member.model_validate_json((fitted / layout.MEMBER).read_bytes())
            members.append(member.model_copy(update={"weight": share}))
        facts = {"protocol": fit.protocol, "budget": fit.budget, "fold": fit.fold, "validation_f1": fit.f1}
        ModelCard(**about.model_dump(exclude={"unscorable"}), **facts, members=members).save(folder)
        if fit.Index == best:
            link(folder, layout.MODELS / "best")


def _write_for_dvc(macro: pd.DataFrame, ensemble: pd.DataFrame, about: Labelled) -> None:
    """The metrics and plots. Metrics go to git, so they name no patient or slide."""
    means = (
        macro.groupby(["split", "method", "protocol", "budget"], sort=False).f1.mean().round(4).reset_index()
    )
    metrics: dict[str, dict[str, float]] = {}
    kind = "synthetic_" if about.synthetic else ""
    for row in means.itertuples():
        metrics.setdefault(f"{kind}{row.split}_f1", {})[f"{row.method}/{row.protocol}/{row.budget}"] = row.f1
    layout.METRICS.write_text(json.dumps(metrics, indent=2) + "\n")

    split, mark = results.headline(macro.split), " (synthetic)" if about.synthetic else ""
    means = means[means.split == split]
    names = means.method + ", " + means.protocol + ", " + means.budget + f", {split}{mark}"
    write_csv(pd.DataFrame({"model": names, "f1": means.f1}), layout.RESULTS / "plots" / "f1.csv")
    confusion = ensemble.loc[ensemble.split == split, ["label", "predicted"]] + mark
    write_csv(confusion, layout.RESULTS / "plots" / "confusion.csv")
