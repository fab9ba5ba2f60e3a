"""What pretraining gained: each method against its own control, on the same patients and labels."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from histotailor.evaluation.statistics import ENTRY, Entry, Replicates

COLUMNS = ["split", "budget", *ENTRY, "control", "gain", "low", "high", "labels", "control_labels", "bound"]


def gains(
    samples: Mapping[tuple[str, str], Mapping[Entry, Replicates]],
    controls: Mapping[Entry, str | None],
    labels: Mapping[str, float],
) -> pd.DataFrame:
    """A row for each split, budget and entry of `controls`. `labels` counts those of each budget."""
    records: list[tuple] = []
    for (split, budget), of_entry in samples.items():
        for (method, protocol), control in controls.items():
            if not control:
                records.append(
                    (split, budget, method, protocol, None, *[np.nan] * 3, labels[budget], np.nan, None)
                )
                continue
            sample = of_entry[method, protocol]
            gain = (sample - of_entry[control, protocol]).estimate()
            curve = {
                labels[other]: samples[split, other][control, protocol].estimate().value
                for other in labels
                if (split, other) in samples
            }
            worth = labels_needed(curve, sample.estimate().value)
            interval = np.clip(gain.interval(), -1, 1)
            records.append(
                (split, budget, method, protocol, control, gain.value, *interval, labels[budget], *worth)
            )
    return pd.DataFrame(records, columns=COLUMNS)


def labels_needed(
    curve: Mapping[float, float], score: float
) -> tuple[float, Literal["about", "over", "at most"] | None]:
    """How many labels it takes for a curve of scores against labels to first reach a score.

    Between two budgets the curve is straight in the logarithm of the labels. It is never extended past them.
    """
    points = pd.Series(curve, dtype=float).dropna().sort_index()
    if len(points) < 2 or np.isnan(score):
        return np.nan, None
    counts, scores = points.index.to_numpy(float), points.to_numpy()
    if score > scores.max():
        return counts[-1], "over"
    if (first := np.argmax(scores >= score)) == 0:
        return counts[0], "at most"
    around = slice(first - 1, first + 1)
    return float(np.exp(np.interp(score, scores[around], np.log(counts[around])))), "about"
