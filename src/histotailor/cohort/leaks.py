"""Ways in which a score could come from something other than the tissue."""

import re

import numpy as np
import pandas as pd
import scipy

from histotailor.problems import Problems

BARCODE = re.compile(r"(TCGA-([0-9A-Z]{2})-[0-9A-Z]{4})(?![0-9A-Z])", re.I)
SIGNATURE_PX = 32
ALIKE = 0.95
# Projected on DIRECTIONS random directions, two pictures with a similarity over ALIKE lie within FARTHEST.
DIRECTIONS, FARTHEST = 12, 1.5
NEAREST = 4
MOST_VALUES = 50


def barcodes(paths: pd.Series) -> pd.DataFrame:
    """The `patient` and `site` in TCGA's file names, or empty text."""
    matches = paths.str.upper().str.extract(BARCODE).fillna("")
    return matches.set_axis(["patient", "site"], axis=1).astype("str")


def signature(image: np.ndarray) -> bytes:
    """The green channel of uint8 [SIGNATURE_PX, SIGNATURE_PX, 3], which survives resaving and resizing."""
    return image[..., 1].tobytes()


def lookalikes(signatures: pd.Series) -> list[tuple[int, int]]:
    """Pairs of positions whose pictures are near-duplicates, even if one is rotated or flipped.

    Pictures are compared by the cosine similarity of their high-pass detail. A blank one matches no other.
    """
    images = np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_PX, SIGNATURE_PX)

    def detail(rows: np.ndarray) -> np.ndarray:
        chosen = images[rows].astype(np.float32)
        high_pass = (chosen - scipy.ndimage.uniform_filter(chosen, (1, 5, 5))).reshape(len(rows), -1)
        # Detail in a few pixels alone is an edge or a speck, which many pictures share.
        has_detail = (np.abs(high_pass) > 3).sum(1, keepdims=True) > 60
        return high_pass / np.linalg.norm(high_pass, axis=1, keepdims=True).clip(1) * has_detail

    def symmetries(pictures: np.ndarray) -> list[np.ndarray]:
        """Pictures [N, SIGNATURE_PX²] as they are, and then in the square's seven other symmetries."""
        squares = pictures.reshape(-1, SIGNATURE_PX, SIGNATURE_PX)
        return [
            np.rot90(view, k, (1, 2)).reshape(len(view), -1)
            for view in (squares, squares.mT)
            for k in range(4)
        ]

    # A random projection keeps similar pictures close, so a k-d tree finds them without trying all pairs.
    # The directions are symmetric, so a picture lies at one place however it is turned.
    random = np.random.default_rng(0).normal(size=(DIRECTIONS, SIGNATURE_PX**2))
    directions = (np.sum(symmetries(random), 0).T / np.sqrt(8)).astype(np.float32)
    batches = np.array_split(np.arange(len(images)), len(images) // 4096 + 1)
    points = np.concatenate([detail(rows) @ directions for rows in batches])
    usable = np.flatnonzero(points.any(1))
    _, neighbours = scipy.spatial.KDTree(points[usable]).query(
        points[usable], NEAREST, distance_upper_bound=FARTHEST
    )
    query, rank = np.nonzero(neighbours < len(usable))
    pairs = np.unique(np.sort(usable[np.c_[query, neighbours[query, rank]]], 1), axis=0)

    def similarity(batch: np.ndarray) -> np.ndarray:
        first = detail(batch[:, 0])
        return np.max([(first * second).sum(1) for second in symmetries(detail(batch[:, 1]))], 0)

    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    batches = np.array_split(pairs, len(pairs) // 4096 + 1) if len(pairs) else []
    return [(a, b) for batch in batches for a, b in batch[similarity(batch) > ALIKE].tolist()]


def copies(files: pd.DataFrame) -> list[tuple[int, int, str]]:
    """For each duplicate: the original's position, its own, and "file" (same bytes) or "picture"."""
    first = (
        files.reset_index(drop=True).reset_index().groupby("source")["index"].transform("first").to_numpy()
    )
    distinct = np.flatnonzero(first == np.arange(len(files)))
    same = [(first[row], row, "file") for row in np.flatnonzero(first != np.arange(len(files)))]
    return same + [
        (distinct[a], distinct[b], "picture") for a, b in lookalikes(files.signature.iloc[distinct])
    ]


def note_confounds(labels: pd.DataFrame, column: str, name: str, problems: Problems) -> None:
    """Adds a note if a column predicts the label, by Cramér's V and Pearson's chi-squared test.

    A patient counts once for each class, since one patient's tiles are not independent.
    """
    rows = labels.loc[labels[column] != "", ["patient", "label", column]].drop_duplicates()
    if not 1 < rows[column].nunique() <= MOST_VALUES or rows.label.nunique() < 2:
        return
    counts = pd.crosstab(rows[column], rows.label)
    # scipy.stats takes over half a second to import, so it is first used only after the early return.
    strength = scipy.stats.contingency.association(counts, method="cramer", correction=False)
    if strength > 0.35 and scipy.stats.chi2_contingency(counts, correction=False).pvalue < 0.01:
        cause = f"the {name} predicts the label (Cramér's V {strength:.2f}), so a model can score by its look"
        problems.note("cohort.labels", cause, f"Compare with `colour`, and read the scores for each {name}.")
