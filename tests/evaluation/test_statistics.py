import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import f1_score
from verdicts import rates

from histotailor.evaluation.gains import gains, labels_needed
from histotailor.evaluation.scores import by_group, score, with_probabilities
from histotailor.evaluation.statistics import compare, replicates, t_tests
from histotailor.report.verdict import verdict

CLASSES = ["a", "b", "c"]


def predictions(skills, patients=12, folds=4):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=patients * 15)
    names = [f"p{number % patients}" for number in range(len(truth))]
    tiles = pd.DataFrame(
        {"label": np.array(CLASSES)[truth], "patient": names, "path": names, "x": range(len(truth))}
    )
    tiles = tiles.assign(y=0, site="", split="test", protocol="linear", budget="100%")
    return pd.concat(
        [
            with_probabilities(
                tiles.assign(method=method, fold=fold),
                rng.random((len(truth), 3)) + skill * np.eye(3)[truth],
                CLASSES,
            )
            for method, skill in skills.items()
            for fold in range(folds)
        ],
        ignore_index=True,
    )


def test_t_tests_match_scipy_and_the_correction_its_definition():
    scores = score(predictions({"x": 0.3, "y": 0.35, "z": 0.5, "w": 0.2}), CLASSES)
    tests = t_tests(scores)
    assert len(tests) == 6 * 4
    for name, rows in tests.groupby("class"):
        folds = scores[scores["class"] == name].groupby("method").f1
        for row in rows.itertuples():
            expected = stats.ttest_rel(folds.get_group(row.method), folds.get_group(row.other_method))
            assert (row.t, row.p) == pytest.approx(tuple(expected))
            assert row.p_adjusted == pytest.approx(
                min(p * 6 / (rows.p <= p).sum() for p in rows.p if p >= row.p)
            )


def test_folds_that_are_all_one_fit_get_no_p_value():
    one = predictions({"x": 0.3, "y": 0.35}, folds=1)
    tests = t_tests(score(pd.concat([one.assign(fold=fold) for fold in range(3)]), CLASSES))
    assert (tests.difference != 0).any() and tests[["t", "p", "p_adjusted"]].isna().all(axis=None)


def test_the_interval_equals_a_plain_jackknife_with_the_folds_variance():
    table = predictions({"x": 0.3, "y": 0.5})

    def by_fold(rows):
        return np.array(
            [f1_score(own.label, own.predicted, average="macro") for _, own in rows.groupby("fold")]
        )

    own = table[table.method == "x"]
    without = np.array([by_fold(own[own.patient != name]).mean() for name in own.patient.unique()])
    patients, fits = (
        11 / 12 * ((without - without.mean()) ** 2).sum(),
        by_fold(own).var(ddof=1) * (1 / 4 + 1 / 3),
    )
    freedom = (patients + fits) ** 2 / (patients**2 / 11 + fits**2 / 3)
    expected = stats.t.interval(0.95, freedom, by_fold(own).mean(), np.sqrt(patients + fits))
    assert tuple(
        compare(replicates(table, CLASSES, "macro"), "macro").iloc[0][["low", "high"]]
    ) == pytest.approx(expected)


@pytest.mark.parametrize("methods", [2, 10])
@pytest.mark.parametrize("patients", [10, 100])
def test_equal_methods_rarely_have_a_winner(methods, patients):
    assert rates(1000, methods, patients)[0] <= 0.07


@pytest.mark.parametrize(("methods", "advantage", "stated"), [(2, 0.4, 0.07), (10, 0.5, 0.085)])
def test_the_stated_gap_is_found_with_100_patients(methods, advantage, stated):
    _, found, gap = rates(200, methods, 100, advantage)
    assert gap < stated and found >= 0.8


@pytest.mark.parametrize(
    ("skills", "folds", "words"),
    [
        ({"x": 0.1, "y": 0.6, "ensemble": 0.9}, 4, "y is the best method."),
        ({"x": 0.5, "y": 0.5, "z": 0}, 4, "It is clearly ahead of z."),
        ({"x": 9, "y": 9}, 4, "cannot tell"),
        ({"x": 0.1, "y": 0.6}, 1, "An interval takes two folds"),
    ],
)
def test_the_verdict_in_words(skills, folds, words):
    assert words in " ".join(
        verdict(compare(replicates(predictions(skills, folds=folds), CLASSES, "macro"), "macro"))
    )


def test_groups_are_scored_apart_and_a_class_that_one_lacks_is_missing():
    table = predictions({"x": 0.3}, folds=1)
    files = pd.DataFrame({"path": ["p0", "p1", "p2"], "value": ["old", "old", "new"], "column": "scanner"})
    tiles = table[table.label == "a"][["path", "x", "y"]].assign(column="kind", value="frozen")
    ids = table[["path", "x", "y"]].assign(column="id", value=table.x.astype("str"))
    found = (
        by_group(table, pd.concat([files, tiles, ids]), CLASSES).set_index(["column", "value", "class"]).f1
    )
    assert set(found.index.get_level_values(0)) == {"scanner", "kind"}
    old = table[table.path.isin(["p0", "p1"])]
    assert found["scanner", "old", "macro"] == pytest.approx(
        f1_score(old.label, old.predicted, average="macro")
    )
    assert np.isnan(found["kind", "frozen", "b"])
    assert found["kind", "frozen", "macro"] == found["kind", "frozen", "a"]


def test_a_gain_is_the_paired_gap_to_the_control():
    table = predictions({"own": 0.8, "other": 0.6})
    samples = replicates(table, CLASSES, "macro")
    (budget,) = set(table.budget)
    (protocol,) = set(table.protocol)
    row = gains(samples, {("other", protocol): "own"}, {budget: 100}).iloc[0]
    gap = compare(samples, "macro").set_index("method").loc["other"]
    assert (row.gain, row.low, row.high) == pytest.approx((gap.gap, gap.gap_low, gap.gap_high))
    assert row.gain < 0 and pd.isna(row.control_labels)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (0.55, (100, "about")),  # half way, in the logarithm
        (0.6, (200, "about")),
        (0.65, (400 * 2 ** (2 / 3), "about")),  # past a dip
        (0.4, (50, "at most")),
        (0.71, (800, "over")),
    ],
)
def test_the_labels_that_a_gain_is_worth_are_read_off_the_controls_curve(score, expected):
    count, bound = labels_needed({200: 0.6, 50: 0.5, 400: 0.55, 800: 0.7, 1600: np.nan}, score)
    assert (count, bound) == (pytest.approx(expected[0]), expected[1])
