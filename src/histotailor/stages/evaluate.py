"""Builds the ensemble, scores and compares every method, and saves the models."""

from importlib.metadata import version

import pandas as pd

from histotailor.config import Params
from histotailor.evaluation import statistics
from histotailor.evaluation.calibration import calibrated
from histotailor.evaluation.ensemble import combine
from histotailor.evaluation.scores import FIT, MACRO, by_group, score
from histotailor.evaluation.settings import ENSEMBLE
from histotailor.export import write_csv
from histotailor.models.card import Member, ModelCard
from histotailor.models.settings import COLOUR
from histotailor.problems import Problems
from histotailor.stages import layout, results
from histotailor.stages.classes import named
from histotailor.stages.labelled import SPLITS, Labelled
from histotailor.stages.methods import resolve
from histotailor.stages.study import Study
from histotailor.store import link

# The weight of each member, for each protocol, budget and fold.
Weights = dict[tuple[str, str, int], dict[str, float]]


def run(study: Study) -> None:
    params, about = study.params, Labelled.load()
    layout.PLOTS.mkdir(parents=True, exist_ok=True)
    for method in params.methods:
        if (history := layout.PRETRAIN / method / layout.HISTORY).exists():
            link(history, layout.PLOTS / "pretraining" / f"{method}.csv")
    if not about.classes:
        _write_nothing()
        return

    # From params, never from the folder, which keeps the outputs of removed methods.
    tables = {
        name: pd.read_parquet(layout.FINETUNE / name / layout.PREDICTIONS)
        for name in (COLOUR, *params.methods)
    }
    members = [tables[name] for name in params.ensemble.members or _on_he(params)]
    ensemble, weights = _ensemble(members, about.classes, params.ensemble.weights == "equal")
    fits = {
        fit: calibrated(rows, about.classes)
        for fit, rows in pd.concat([*tables.values(), *ensemble]).groupby(FIT, sort=False)
    }
    predictions = pd.concat([rows for rows, _ in fits.values()], ignore_index=True)
    predictions = predictions[[*FIT, *predictions.columns.drop(FIT)]].assign(synthetic=about.synthetic)
    scores = score(predictions, about.classes)
    scores = scores.merge(predictions[[*FIT, "labels"]].drop_duplicates(FIT), on=FIT)
    scores["note"] = scores["class"].map(about.unscorable).astype("str")
    headline = named(params, about.classes, Problems()).headline
    comparison = statistics.compare(predictions, about.classes, headline)

    predictions.to_parquet(layout.RESULTS / layout.PREDICTIONS, index=False)
    for path, table in {
        layout.SCORES: scores,
        layout.COMPARISON: comparison,
        layout.T_TESTS: statistics.t_tests(scores),
        layout.SUBGROUPS: by_group(predictions, pd.read_parquet(layout.GROUPS), about.classes),
    }.items():
        write_csv(table.assign(synthetic=about.synthetic), path)
    write_csv(pd.read_parquet(SPLITS), layout.SPLITS)
    _save_models(study, scores, weights, {fit: found for fit, (_, found) in fits.items()})

    split, mark = results.headline_split(scores.split), " (synthetic)" if about.synthetic else ""
    means = comparison[comparison.split == split]
    names = means.method + ", " + means.protocol + ", " + means.budget + f", {split}{mark}"
    write_csv(pd.DataFrame({"model": names, "f1": means.f1}), layout.PLOTS / "f1.csv")
    study.tracker.log({"fits": len(scores.drop_duplicates(FIT))})


def _write_nothing() -> None:
    """DVC wants every output to exist, labels or not."""
    for path in (layout.SCORES, layout.SPLITS, layout.COMPARISON):
        write_csv(pd.DataFrame(columns=["split"]), path)
    pd.DataFrame().to_parquet(layout.RESULTS / layout.PREDICTIONS)
    layout.MODELS.mkdir(exist_ok=True)
    (layout.MODELS / "none.txt").write_text("There are no models until there are labels.\n")


def _on_he(params: Params) -> list[str]:
    return [name for name in params.methods if resolve(params, name).encoder.stain == "he"]


def _ensemble(
    members: list[pd.DataFrame], classes: list[str], equal: bool
) -> tuple[list[pd.DataFrame], Weights]:
    """Under each protocol, the members that have it. A lone one counts only if no protocol has two."""
    tables, weights = [], {}
    fits = pd.concat(members).groupby(FIT[1:], sort=False) if members else ()
    fewest = min(2, max((rows.method.nunique() for _, rows in fits), default=0))
    for fit, rows in fits:
        parts = dict(iter(rows.groupby("method", sort=False)))
        if len(parts) < fewest:
            continue
        table, found = combine(list(parts.values()), classes, equal)
        tables.append(table.assign(method=ENSEMBLE))
        weights[fit] = {name: float(weight) for name, weight in zip(parts, found, strict=True) if weight}
    return tables, weights


def _save_models(
    study: Study, scores: pd.DataFrame, weights: Weights, temperatures: dict[tuple, float]
) -> None:
    """Saves each method's and fold's model at the largest budget, and one of them as `best`."""
    about, deployable = Labelled.load(), [*_on_he(study.params), COLOUR, ENSEMBLE]
    if study.params.ensemble.weights == "equal" and weights:  # a few validation labels would choose badly
        deployable = [ENSEMBLE]
    scores = scores[scores.split == "validation"]
    # Each fold's last budget is its largest.
    fits = scores[scores["class"] == MACRO].drop_duplicates(["method", "protocol", "fold"], keep="last")
    by_fit = scores.set_index("class").groupby(FIT).f1
    mean = fits.groupby(["method", "protocol"]).f1.transform("mean")
    ranked = fits.assign(mean=mean, plain=fits.method != ENSEMBLE)[fits.method.isin(deployable)]
    best = ranked.sort_values(["mean", "plain", "f1"], ascending=[False, True, False], kind="stable").index[0]

    for fit in fits.itertuples():
        shares = weights[fit.protocol, fit.budget, fit.fold] if fit.method == ENSEMBLE else {fit.method: 1.0}
        folder, members = layout.MODELS / f"{fit.method}-{fit.protocol}-fold{fit.fold}", []
        for method, share in shares.items():
            fitted = layout.FINETUNE / method / f"{fit.protocol}-{fit.fold}"
            member = Member.model_validate_json((fitted / layout.MEMBER).read_bytes())
            for source, target in zip(member.files(fitted), member.files(folder), strict=True):
                link(source, target)
            members.append(member.model_copy(update={"weight": share}))
        key = (fit.method, fit.protocol, fit.budget, fit.fold)
        ModelCard(
            **about.model_dump(include={"classes", "size_um", "size_px", "synthetic", "familiar"}),
            protocol=fit.protocol,
            budget=fit.budget,
            fold=fit.fold,
            members=members,
            temperature=temperatures[key],
            validation=by_fit.get_group(key).round(4).to_dict(),
            provenance={
                "histotailor": version("histotailor"),
                "method": fit.method,
                "code": (layout.CODE / "evaluate").read_text(),
                "seed": study.params.seed,
                "labels": fit.labels,
                "validation_patients": fit.patients,
            },
        ).save(folder)
        if fit.Index == best:
            link(folder, layout.MODELS / "best")
