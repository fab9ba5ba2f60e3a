"""Saves each method's and fold's model with its card, and one of them as `best`."""

from importlib.metadata import version

import pandas as pd

from histotailor.evaluation.budgets import LEARNING
from histotailor.evaluation.ensemble import WeightedMember
from histotailor.evaluation.scores import MACRO
from histotailor.evaluation.settings import ENSEMBLE
from histotailor.evaluation.statistics import ENTRY
from histotailor.models.card import Member, ModelCard, TrainingFiles
from histotailor.models.settings import COLOUR
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.labelled import SOURCES, SPLITS, LabelledInfo
from histotailor.study.methods import method_settings, methods_on_he
from histotailor.study.study import Study


def save_models(
    study: Study,
    scores: pd.DataFrame,
    ensembles: dict[tuple, list[WeightedMember]],
    temperatures: dict[tuple, float],
    tumour_classes: list[str] | None,
) -> None:
    """At the largest budget. The two mappings go by method, protocol, budget and fold."""
    params, about = study.params, LabelledInfo.load()
    deployable = [*methods_on_he(params), COLOUR, ENSEMBLE]
    if params.ensemble.weights == "equal" and ensembles:  # a few validation labels would choose badly
        deployable = [ENSEMBLE]
    scores = scores[scores.split == "validation"]
    # Each fold's last budget is its largest.
    fits = scores[scores["class"] == MACRO].drop_duplicates([*ENTRY, "fold"], keep="last")
    ranked = fits.assign(mean=fits.groupby(ENTRY).f1.transform("mean"), plain=fits.method != ENSEMBLE)
    ranked = ranked[ranked.method.isin(deployable)]
    best = ranked.sort_values(["mean", "plain", "f1"], ascending=[False, True, False], kind="stable").index[0]
    # One fold validates on few patients, and the best fold is the luckiest, so a card speaks for all of them.
    means = scores.groupby([*ENTRY, "budget", "class"], sort=False).f1.mean().round(4)
    by_budget = {key: f1.droplevel([0, 1, 2]).to_dict() for key, f1 in means.groupby(level=[0, 1, 2])}
    splits, pool = pd.read_parquet(SPLITS), pd.read_parquet(paths.POOL)
    files = pd.concat([pd.read_parquet(SOURCES)[list(pool)], pool])

    for fit in fits.itertuples():
        key = (fit.method, fit.protocol, fit.budget, fit.fold)
        shares = ensembles.get(key, [WeightedMember(fit.method, fit.protocol, 1.0)])
        folder, members = paths.MODELS / f"{fit.method}-{fit.protocol}-fold{fit.fold}", []
        for share in shares:
            fitted = paths.FINETUNE / share.method / f"{share.protocol}-{fit.fold}"
            member = Member.model_validate_json((fitted / paths.MEMBER).read_bytes())
            for source, target in zip(member.files(fitted), member.files(folder), strict=True):
                link(source, target)
            members.append(member.model_copy(update={"weight": share.weight}))
        ModelCard(
            **about.model_dump(
                include={"classes", "size_um", "size_px", "synthetic", "familiar", "labelling"}
            ),
            tumour_classes=tumour_classes,
            protocol=fit.protocol,
            budget=fit.budget,
            fold=fit.fold,
            members=members,
            temperature=temperatures[key],
            validation=by_budget[key[:3]],
            provenance={
                "histotailor": version("histotailor"),
                "method": fit.method,
                "code": (paths.CODE / "evaluate").read_text(),
                "seed": params.seed,
                "labels": fit.labels,
                "validation_patients": splits.patient[splits.split == "validation"].nunique(),
                "split_by": about.split_by,
            },
        ).save(folder)
        with_pool = any(
            method_settings(params, share.method).learns_unlabelled(share.protocol) for share in shares
        )
        # The patients whose labels this fold learnt from, and those whom pretraining saw.
        learning = splits.patient[(splits.fold == fit.fold) & splits.split.isin(LEARNING)]
        seen = files.patient.isin(learning) | (with_pool & files.patient.isin(pool.patient))
        TrainingFiles(sources=sorted(set(files.source[seen]))).save(folder)
        if fit.Index == best:
            link(folder, paths.MODELS / "best")
