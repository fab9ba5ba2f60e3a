import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histotailor.features.whitening import Whitening
from histotailor.protocols.cluster import majority_vote
from histotailor.protocols.linear import logistic_regression


@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2], [0, 0, 0, 1, 2]])
@pytest.mark.parametrize(("width", "c"), [(6, 1), (300, 0.004), (300, 1)])
def test_the_linear_head_equals_scikit_learns_pipeline(present, width, c):
    rng, targets = np.random.default_rng(0), np.resize(present, 120)
    features = (
        (rng.normal(size=(120, width)) + targets[:, None] / 4) * rng.uniform(0.1, 9, width) + 5
    ).astype("f4")
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=c, class_weight="balanced", tol=1e-8))
    scaling = Whitening.standardising(features[:60])
    head = logistic_regression(scaling.apply(features[:60]), targets[:60], 3, c)
    found = head._replace(weight=scaling.folded(head.weight)).probabilities(features)
    expected = reference.fit(features[:60].astype(float), targets[:60]).predict_proba(features)
    np.testing.assert_allclose(found[:, np.unique(present)], expected, atol=0.01 if c * width > 9 else 1e-3)


def test_one_class_alone_is_always_predicted():
    head = logistic_regression(np.eye(4), np.ones(4, int), 3, 1)
    assert head.probabilities(np.ones((1, 4))).tolist() == [[0, 1, 0]]


def test_a_cluster_takes_its_majority_and_an_empty_one_the_named_class():
    centres, features = np.array([[0.0], [10], [20]]), np.array([[1], [2], [-1], [9.0]])
    head = majority_vote(centres, features, np.array([2, 2, 1, 0]), classes=3, empty_class=1)
    assert head.probabilities(np.array([[4.9], [5.1], [30]])).argmax(1).tolist() == [2, 0, 1]
