"""Builds the ensemble, scores and compares every method, and saves the models."""

import pandas as pd

from histotailor.evaluation import statistics
from histotailor.evaluation.calibration import calibrated
from histotailor.evaluation.ensemble import WeightedMember, combine, member_protocols
from histotailor.evaluation.scores import FIT, by_group, score
from histotailor.evaluation.settings import ENSEMBLE
from histotailor.models.settings import COLOUR
from histotailor.problems import Problems
from histotailor.spreadsheet import write_csv
from histotailor.store import link
from histotailor.study import paths, results
from histotailor.study.class_names import resolve_class_names
from histotailor.study.config import Params
from histotailor.study.gains import gain_table
from histotailor.study.labelled import SPLITS, LabelledInfo
from histotailor.study.methods import method_settings, methods_on_he
from histotailor.study.saved_models import save_models
from histotailor.study.study import Study


def run(study: Study) -> None:
    params, about = study.params, LabelledInfo.load()
    paths.PLOTS.mkdir(parents=True, exist_ok=True)
    for method in params.methods:
        if (history := paths.PRETRAIN / method / paths.HISTORY).exists():
            link(history, paths.PLOTS / "pretraining" / f"{method}.csv")
    if not about.classes:
        _write_nothing()
        return

    # From params, never from the folder, which keeps the outputs of removed methods.
    tables = {
        name: pd.read_parquet(paths.FINETUNE / name / paths.PREDICTIONS) for name in (COLOUR, *params.methods)
    }
    ensemble, shares = _ensembles(params, tables, about.classes)
    parts: list[pd.DataFrame] = []
    temperatures: dict[tuple, float] = {}
    for key, rows in pd.concat([*tables.values(), *ensemble], ignore_index=True).groupby(FIT[:3], sort=False):
        part, by_fold = calibrated(rows, about.classes)
        parts.append(part)
        temperatures |= {(*key, fold): found for fold, found in by_fold.items()}
    predictions = pd.concat(parts).sort_index().reset_index(drop=True)
    predictions = predictions[[*FIT, *predictions.columns.drop(FIT)]].assign(synthetic=about.synthetic)
    scores = score(predictions, about.classes)
    scores = scores.merge(predictions[[*FIT, "labels"]].drop_duplicates(FIT), on=FIT)
    scores["note"] = scores["class"].map(about.unscorable).astype("str")
    names = resolve_class_names(params, about.classes, Problems())
    samples = statistics.replicates(predictions, about.classes, names.headline)
    comparison = statistics.compare(samples, names.headline)
    refits = {name: method_settings(params, name).finetune.refit for name in tables}
    refits[ENSEMBLE] = any(refits[name] for name in params.ensemble.members or methods_on_he(params))
    comparison = comparison.assign(refit=comparison.method.map(refits), split_by=about.split_by)

    predictions.to_parquet(paths.RESULTS / paths.PREDICTIONS, index=False)
    for path, table in {
        paths.SCORES: scores,
        paths.COMPARISON: comparison,
        paths.GAINS: gain_table(params, samples, scores).assign(headline=names.headline),
        paths.T_TESTS: statistics.t_tests(scores),
        paths.SUBGROUPS: by_group(predictions, pd.read_parquet(paths.GROUPS), about.classes),
    }.items():
        write_csv(table.assign(synthetic=about.synthetic), path)
    write_csv(pd.read_parquet(SPLITS), paths.SPLITS)
    save_models(study, scores, shares, temperatures, names.tumour_classes)

    split, mark = results.headline_split(scores.split), " (synthetic)" if about.synthetic else ""
    means = comparison[comparison.split == split]
    titles = means.method + ", " + means.protocol + ", " + means.budget + f", {split}{mark}"
    write_csv(pd.DataFrame({"model": titles, "f1": means.f1}), paths.PLOTS / "f1.csv")
    labels = means.budget.map(scores.groupby("budget").labels.mean())
    curves = {"model": means.method + ", " + means.protocol + f", {split}{mark}", "labels": labels}
    write_csv(pd.DataFrame(curves | {"f1": means.f1}).dropna(), paths.PLOTS / "labels.csv")


def _write_nothing() -> None:
    """DVC wants every output to exist, labels or not."""
    for path in (paths.SCORES, paths.SPLITS, paths.COMPARISON):
        write_csv(pd.DataFrame(columns=["split"]), path)
    pd.DataFrame().to_parquet(paths.RESULTS / paths.PREDICTIONS)
    paths.write_placeholder(paths.MODELS, "There are no models until there are labels.")


def _ensembles(
    params: Params, tables: dict[str, pd.DataFrame], classes: list[str]
) -> tuple[list[pd.DataFrame], dict[tuple, list[WeightedMember]]]:
    """Their predictions, and their members for each method, protocol, budget and fold."""
    names = params.ensemble.members or methods_on_he(params)
    fits = {fit: rows for name in names for fit, rows in tables[name].groupby(FIT, sort=False)}
    predictions, shares = [], {}
    for protocol, line_up in member_protocols(
        {name: method_settings(params, name).protocols for name in names}
    ).items():
        for budget, fold in dict.fromkeys(fit[2:] for fit in fits):
            members = [fits[*member, budget, fold] for member in line_up.items()]
            table, weights = combine(members, classes, params.ensemble.weights == "equal")
            predictions.append(table.assign(method=ENSEMBLE, protocol=protocol))
            shares[ENSEMBLE, protocol, budget, fold] = [
                WeightedMember(*member, float(weight))
                for member, weight in zip(line_up.items(), weights, strict=True)
                if weight
            ]
    return predictions, shares
