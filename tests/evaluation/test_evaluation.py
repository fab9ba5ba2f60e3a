from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_recall_fscore_support

from histotailor.evaluation import ensemble
from histotailor.evaluation.budgets import budget_subsets, held_out_rows
from histotailor.evaluation.scores import class_scores
from histotailor.evaluation.settings import SamplingSettings
from histotailor.problems import InputError


def fold(**sizes):
    labels = [name for name, size in sizes.items() for _ in range(size)]
    split = np.resize(["train", "train", "validation", "train", "test"], len(labels))
    return pd.DataFrame({"label": labels, "split": split, "source": "s", "x": range(len(labels)), "y": 0})


@given(
    st.lists(st.sampled_from([10, 30, 77, 160, "10%", "33.3%", "50%", "100%"]), min_size=2, unique=True),
    st.integers(0, 9),
)
def test_budgets_are_nested_and_count_validation_labels(budgets, seed):
    chosen = budget_subsets(fold(a=150, b=40, c=10), budgets, SamplingSettings(), seed)
    for small, large in pairwise(chosen.values()):
        assert set(small.index) <= set(large.index)
    for budget, tiles in chosen.items():
        assert len(tiles) == (round(1.6 * float(budget[:-1])) if "%" in budget else int(budget))
        assert set(tiles.split) == {"train", "validation"}


def test_counts_are_even_and_shares_are_proportional():
    tiles = fold(a=150, b=40, c=10)
    assert budget_subsets(tiles, [48], SamplingSettings(), 0)["48"].label.value_counts().to_dict() == {
        "a": 20,
        "b": 20,
        "c": 8,
    }
    half = budget_subsets(tiles, ["50%"], SamplingSettings(), 0)["50%"]
    assert half.label.value_counts().to_dict() == {"a": 60, "b": 16, "c": 4}
    assert half.split.value_counts().to_dict() == {"train": 60, "validation": 20}


def test_undersampling_matches_a_class_in_training_and_in_validation():
    tiles = budget_subsets(fold(a=150, b=40, c=10), ["100%"], SamplingSettings(undersample={"a": "b"}), 0)[
        "100%"
    ]
    assert pd.crosstab(tiles.label, tiles.split).to_numpy().tolist() == [[24, 8], [24, 8], [6, 2]]


@pytest.mark.parametrize(("budget", "message"), [(161, "more than the 160"), (3, "too few labels")])
def test_impossible_budgets_are_refused(budget, message):
    with pytest.raises(InputError, match=message):
        budget_subsets(fold(a=150, b=40, c=10), [budget], SamplingSettings(), 0)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_scores_match_scikit_learn_and_an_absent_class_is_missing(pairs):
    truth, predicted = np.array(pairs).T
    present, scores = np.unique(truth), class_scores(truth, np.eye(5)[predicted])
    expected = precision_recall_fscore_support(truth, predicted, labels=present, zero_division=0)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        np.testing.assert_allclose(scores[name][present], values)
        assert np.isnan(np.delete(scores[name], present)).all()


def test_the_search_finds_the_best_of_66_weightings():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=200)
    probabilities = rng.dirichlet(np.ones(3), (3, 200)) + np.eye(3)[truth] * [[[0.1]], [[0.3]], [[0.2]]]
    grid = [np.array(tenths) / 10 for tenths in product(range(11), repeat=3) if sum(tenths) == 10]

    def f1(weights):
        return f1_score(truth, np.average(probabilities, 0, weights).argmax(1), average="macro")

    assert len(list(ensemble.weightings(3))) == len(grid) == 66
    assert f1(ensemble.search(probabilities, truth)) == pytest.approx(max(map(f1, grid)))


def test_test_labels_have_no_say_in_the_ensembles_weights():
    tiles = pd.DataFrame({"split": ["validation"] * 2 + ["test"] * 20, "label": ["a", "b"] * 11})
    right = np.where((tiles.label == "a") == (tiles.split == "validation"), 0.9, 0.1)
    members = [tiles.assign(p_a=right, p_b=1 - right), tiles.assign(p_a=1 - right, p_b=right)]
    assert ensemble.combine(members, ["a", "b"])[1].tolist() == [1, 0]


def test_a_ratio_sets_counts_and_test_tiles():
    tiles, sampling = fold(a=150, b=100, c=100), SamplingSettings(ratio={"a": 25, "b": 25, "c": 50})
    assert budget_subsets(tiles, [100], sampling, 0)["100"].label.value_counts().to_dict() == {
        "a": 25,
        "b": 25,
        "c": 50,
    }
    assert held_out_rows(tiles, sampling, 0).label.value_counts().to_dict() == {"a": 10, "b": 10, "c": 20}
    assert len(held_out_rows(tiles, SamplingSettings(test_tiles=7), 0)) == 7
    assert len(held_out_rows(tiles, SamplingSettings(), 0)) == 70


def test_among_many_members_the_useful_ones_get_the_weight():
    rng = np.random.default_rng(0)
    truth, probabilities = rng.integers(3, size=300), rng.dirichlet(np.ones(3), (12, 300))
    probabilities[[3, 9]] = (probabilities[[3, 9]] + 0.5 * np.eye(3)[truth]) / 1.5
    weights = ensemble.search(probabilities, truth)
    assert weights.sum() == pytest.approx(1) and weights[[3, 9]].min() >= 0.3
