"""How many suggested labels match 240 random ones? Run in a study of labelled tile images: suggest.py METHOD

For each seed a quarter of the patients are held out. The others' labels are hidden, and revealed 20 at a time
as they are asked for. The score is macro F1 of the linear protocol on the method's frozen features.
"""

import numpy as np
import pandas as pd
import typer
from scipy import stats

from histotailor.evaluation.scores import confusion, macro_f1
from histotailor.features.whitening import Whitening
from histotailor.inference.suggestion import principal_components, suggest
from histotailor.protocols.linear import logistic_regression
from histotailor.study import paths
from histotailor.study.features import MethodFeatures
from histotailor.study.labelled import LabelledInfo
from histotailor.study.study import Study

ROUND, RANDOM = 20, 240


def curves(features, index, classes, seed):
    """The scores after each round, with suggested labels and with random ones."""
    rng = np.random.default_rng(seed)
    patients = rng.permutation(index.patient.unique())
    held = index.patient.isin(patients[::4]).to_numpy()
    pool, truth, groups = (
        features[~held],
        index.target.to_numpy()[~held],
        index.loc[~held, ["site", "patient"]],
    )

    def score(rows):
        scaling = Whitening.standardising(pool[rows])
        head = logistic_regression(scaling.apply(pool[rows]), truth[rows], classes, c=1)
        predicted = head.probabilities(scaling.apply(features[held])).argmax(1)
        return macro_f1(confusion(index.target.to_numpy()[held], predicted, classes))

    revealed, small, orders = (
        np.full(len(pool), -1),
        principal_components(pool),
        [rng.permutation(len(pool)) for _ in range(3)],
    )
    for count in range(ROUND, RANDOM + 1, ROUND):
        rows, _ = suggest(small, revealed, groups, ROUND)
        revealed[rows] = truth[rows]
        yield count, score(revealed >= 0), np.mean([score(order[:count]) for order in orders])


def main(method: str, seeds: int = 10) -> None:
    study, about, folder = Study.open(), LabelledInfo.load(), paths.PRETRAIN / method
    tiles = about.tiles()
    features = MethodFeatures(study, method, folder, about.size_um).of_tiles(tiles.index)
    rows = [row for seed in range(seeds) for row in curves(features, tiles.index, len(about.classes), seed)]
    table = pd.DataFrame(rows, columns=["labels", "suggested", "random"]).groupby("labels")
    means, errors = table.mean(), table.sem() * stats.t.ppf(0.975, seeds - 1)
    print(means.join(errors.add_suffix(" ±95%")).round(3).to_string())
    enough = means.index[means.suggested >= means.random[RANDOM]]
    print(
        f"{RANDOM} random labels are first matched by {enough[0] if len(enough) else 'more'} suggested ones."
    )


if __name__ == "__main__":
    typer.run(main)
