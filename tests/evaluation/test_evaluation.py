from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_fscore_support
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histotailor.evaluation import ensemble, protocols
from histotailor.evaluation.budgets import subsets
from histotailor.evaluation.scores import class_scores
from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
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
    chosen = subsets(fold(a=150, b=40, c=10), budgets, {}, seed)
    for small, large in pairwise(chosen.values()):
        assert set(small.index) <= set(large.index)
    for budget, tiles in chosen.items():
        assert len(tiles) == (round(1.6 * float(budget[:-1])) if "%" in budget else int(budget))
        assert set(tiles.split) == {"train", "validation"}


def test_counts_are_even_and_shares_are_proportional():
    tiles = fold(a=150, b=40, c=10)
    assert subsets(tiles, [48], {}, 0)["48"].label.value_counts().to_dict() == {"a": 20, "b": 20, "c": 8}
    half = subsets(tiles, ["50%"], {}, 0)["50%"]
    assert half.label.value_counts().to_dict() == {"a": 60, "b": 16, "c": 4}
    assert half.split.value_counts().to_dict() == {"train": 60, "validation": 20}


def test_undersampling_matches_a_class_in_training_and_in_validation():
    tiles = subsets(fold(a=150, b=40, c=10), ["100%"], {"a": "b"}, 0)["100%"]
    assert pd.crosstab(tiles.label, tiles.split).to_numpy().tolist() == [[24, 8], [24, 8], [6, 2]]


@pytest.mark.parametrize(("budget", "message"), [(161, "more than the 160"), (3, "too few labels")])
def test_impossible_budgets_are_refused(budget, message):
    with pytest.raises(InputError, match=message):
        subsets(fold(a=150, b=40, c=10), [budget], {}, 0)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_scores_match_scikit_learn_and_an_absent_class_is_missing(pairs):
    truth, predicted = np.array(pairs).T
    present, scores = np.unique(truth), class_scores(truth, predicted, 5)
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


@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2]])
def test_the_linear_head_equals_scikit_learns_pipeline(present):
    torch.manual_seed(0)
    encoder, targets = Encoder(EncoderSettings(name="colour")), np.resize(present, 60)
    images = torch.rand(60, 3, 8, 8) * 0.9 + torch.from_numpy(targets).view(-1, 1, 1, 1) / 40
    features = encoder(images).numpy()
    reference = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")).fit(
        features, targets
    )
    found = protocols.linear(encoder, 3, features, targets)(images).softmax(1).detach()
    np.testing.assert_allclose(found[:, present], reference.predict_proba(features), atol=1e-3)
