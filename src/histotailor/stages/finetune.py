"""Fits one method's classifier for every protocol, budget and fold, and predicts the held-out tiles."""

from pathlib import Path

import pandas as pd

from histotailor.cohort.names import plain
from histotailor.evaluation.budgets import LEARNING, subsets
from histotailor.evaluation.scores import numbers, with_probabilities
from histotailor.models.card import WEIGHTS, Member
from histotailor.models.settings import COLOUR
from histotailor.problems import Problem, refusal
from histotailor.stages import layout
from histotailor.stages.labelled import PATIENTS, SPLITS, Labelled
from histotailor.stages.study import Study
from histotailor.store import link, seeded
from histotailor.terminal import console, report
from histotailor.tiles.tiles import Tiles

TILE = ["split", "path", "x", "y", "patient", "site", "label"]


def run(study: Study, method: str) -> None:
    params, classes, out = study.params, Labelled.load().classes, layout.FINETUNE / method
    out.mkdir(parents=True, exist_ok=True)
    if not classes:
        pd.DataFrame().to_parquet(out / layout.PREDICTIONS)
        return
    from histotailor.stages.fitter import Fitter  # imports torch, which a study without labels is spared

    tiles = Tiles.open(layout.shards(layout.LABELLED), layout.LABELLED / "stains")
    index = tiles.index.merge(pd.read_parquet(PATIENTS), on="source")
    tiles = tiles.having(index.assign(target=numbers(index.label, classes)))
    splits = pd.read_parquet(SPLITS)
    refuse_seen(layout.PRETRAIN / method, index[index.role.isin(["test", "external"])])

    fitter, undersample = Fitter(study, method, tiles, len(classes)), _undersampling(study, classes)
    tables = []
    for fold, patients in splits.groupby("fold"):
        index = tiles.index.assign(split=tiles.index.patient.map(patients.set_index("patient").split))
        seed = int(seeded(params.seed, fold).integers(2**31))
        chosen = subsets(index, params.budgets, undersample, params.seed)
        for protocol in ["linear"] if method == COLOUR else params.protocols:
            for budget, learning in chosen.items():
                console.print(f"{method}: {protocol}, fold {fold}, budget {budget} ({len(learning)} labels)")
                held = pd.concat(
                    [learning[learning.split == "validation"], index[~index.split.isin(LEARNING)]]
                )
                weights = fitter.fit(protocol, learning, seed)
                table = held[TILE].assign(method=method, protocol=protocol, budget=budget, fold=fold)
                tables.append(with_probabilities(table, fitter.predict(protocol, weights, held), classes))
            # Budgets rise, so these are the weights of the largest.
            link(weights, out / f"{protocol}-{fold}" / WEIGHTS)
            member = Member(
                method=method, weight=1, encoder=fitter.settings, test_views=fitter.views(protocol)
            )
            (out / f"{protocol}-{fold}" / layout.MEMBER).write_text(
                member.model_dump_json(), encoding="utf-8"
            )
    pd.concat(tables).to_parquet(out / layout.PREDICTIONS, index=False)


def refuse_seen(encoder: Path, scored: pd.DataFrame) -> None:
    """Refuses to score an encoder on a patient, or a file, that it was pretrained on."""
    if (encoder / layout.SEEN).exists():
        seen = pd.read_parquet(encoder / layout.SEEN)
        if len(both := scored.patient[scored.patient.isin(seen.patient) | scored.source.isin(seen.source)]):
            cause = f"was pretrained on '{both.iloc[0]}', who is now a test patient"
            raise refusal(encoder, cause, "Pretrain it again with `dvc repro`.")


def _undersampling(study: Study, classes: list[str]) -> dict[str, str]:
    known, pairs = {plain(name): name for name in classes}, {}
    for name, like in study.params.finetune.undersample.items():
        if plain(name) in known and plain(like) in known:
            pairs[known[plain(name)]] = known[plain(like)]
        else:
            cause = f"'{name}' and '{like}' are not both classes of this cohort, so this has no effect"
            report([Problem("finetune.undersample", cause, blocks=False)])
    return pairs
