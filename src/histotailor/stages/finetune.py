"""Fits one method's classifier for every protocol, budget and fold, and predicts the held-out tiles."""

from pathlib import Path

import pandas as pd

from histotailor.evaluation.budgets import budget_subsets, held_out_rows
from histotailor.evaluation.scores import with_probabilities
from histotailor.problems import Problems, refusal
from histotailor.store import seeded_rng
from histotailor.study import paths
from histotailor.study.class_names import resolve_class_names
from histotailor.study.fitter import Fitter
from histotailor.study.labelled import SPLITS, LabelledInfo
from histotailor.study.study import Study
from histotailor.terminal import console

TILE = ["split", "path", "x", "y", "patient", "site", "label"]


def run(study: Study, method: str) -> None:
    params, about, out = study.params, LabelledInfo.load(), paths.FINETUNE / method
    out.mkdir(parents=True, exist_ok=True)
    if not about.classes:
        pd.DataFrame().to_parquet(out / paths.PREDICTIONS)
        return
    names = resolve_class_names(params, about.classes, Problems())
    fitter = Fitter(study, method, about, names.empty)
    index = fitter.tiles.index
    refuse_seen(paths.PRETRAIN / method, index[index.role.isin(["test", "external"])])

    tables = []
    for fold, patients in pd.read_parquet(SPLITS).groupby("fold"):
        index = index.assign(split=index.patient.map(patients.set_index("patient").split))
        seed = int(seeded_rng(params.seed, fold).integers(2**31))
        # Each fold draws its own labels, and all are scored on the same tiles.
        chosen = budget_subsets(index, params.budgets, names.sampling, seed)
        unseen = held_out_rows(index, names.sampling, params.seed)
        for protocol in fitter.method.protocols:
            for budget, learning in chosen.items():
                console.print(f"{method}: {protocol}, fold {fold}, budget {budget} ({len(learning)} labels)")
                title, validation = (
                    f"{protocol}/{budget}/fold{fold}",
                    learning[learning.split == "validation"],
                )
                first = fitted = fitter.fit(protocol, learning, seed, title)
                if fitter.method.finetune.refit:
                    fitted = fitter.fit(protocol, learning.assign(split="train"), seed, f"{title}/refit")
                for fit, held in ((first, validation), (fitted, unseen)):
                    if len(held):
                        table = held[TILE].assign(method=method, protocol=protocol, budget=budget, fold=fold)
                        table = with_probabilities(
                            table, fitter.protocols[protocol].predict(fit, held), about.classes
                        )
                        tables.append(table.assign(labels=len(learning)))
            # Budgets rise, so this is the fit of the largest.
            fitter.save_member(protocol, fitted, out / f"{protocol}-{fold}")
    pd.concat(tables).to_parquet(out / paths.PREDICTIONS, index=False)


def refuse_seen(encoder: Path, scored: pd.DataFrame) -> None:
    """Refuses to score an encoder on a patient, or a file, that it was pretrained on."""
    if (encoder / paths.SEEN).exists():
        seen = pd.read_parquet(encoder / paths.SEEN)
        if len(both := scored.patient[scored.patient.isin(seen.patient) | scored.source.isin(seen.source)]):
            cause = f"was pretrained on '{both.iloc[0]}', who is now a test patient"
            raise refusal(encoder, cause, "Pretrain it again with `dvc repro`.")
