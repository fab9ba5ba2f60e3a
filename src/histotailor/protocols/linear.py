"""The linear probe: class-balanced logistic regression on frozen features."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy

from histotailor.features.whitening import Whitening
from histotailor.models.card import WHITENING
from histotailor.models.heads import LinearHead, save_head
from histotailor.protocols.base import HEAD, EvaluationProtocol, Labels
from histotailor.store import digest

ABSENT_LOGIT = -1e4  # of a class with no training tile


class LinearProbe(EvaluationProtocol):
    """The features are whitened if the encoder has learnt a whitening, and standardised if not."""

    def cache_key(self, labels: Labels) -> object:
        """Without the seed, so that the folds share a refit on all the labels."""
        features, targets = self.features[labels.train.index], labels.train.target.to_numpy()
        return digest(features.tobytes()), targets, self.inputs.finetune.linear_c, self._whitening_digest

    def fit(
        self, labels: Labels, folder: Path, checkpoint: Path, log: Callable[[dict[str, float]], None]
    ) -> None:
        rows, inputs = labels.train.index, self.inputs
        whitening = self._whitening or Whitening.standardising(self.features[rows])
        whitened = self._whitened_features[rows] if self._whitening else whitening.apply(self.features[rows])
        head = logistic_regression(
            whitened, labels.train.target.to_numpy(), inputs.class_count, inputs.finetune.linear_c
        )
        save_head(head._replace(weight=whitening.folded(head.weight)), folder / HEAD)

    @cached_property
    def _whitening_digest(self) -> str:
        file = self.inputs.encoder_folder / WHITENING
        return digest(file) if file.exists() else ""

    @cached_property
    def _whitening(self) -> Whitening | None:
        return Whitening.load(self.inputs.encoder_folder / WHITENING) if self._whitening_digest else None

    @cached_property
    def _whitened_features(self) -> np.ndarray:
        assert self._whitening
        return self._whitening.apply(self.features)


def logistic_regression(features: np.ndarray, targets: np.ndarray, classes: int, c: float) -> LinearHead:
    """scikit-learn's class-balanced multinomial model, whose import takes longer than this fit does."""
    present, targets, counts = np.unique(targets, return_inverse=True, return_counts=True)
    centre = features.mean(0, dtype=float)
    centred, truth = (features - centre).astype(np.float32), np.eye(len(present))[targets]
    tile_weights = 1 / (len(present) * counts[targets])  # they sum to one
    # With two classes scikit-learn fits one row, the difference of ours, which is half the penalty.
    penalty = (2 if len(present) == 2 else 1) / (c * len(targets))

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = np.split(flat.reshape(len(present), -1), [-1], axis=1)
        logs = scipy.special.log_softmax(centred @ weight.T.astype(np.float32) + bias.T, 1)
        errors = (np.exp(logs) - truth) * tile_weights[:, None]
        loss = penalty / 2 * np.square(weight).sum() - tile_weights @ (truth * logs).sum(1)
        return loss, np.c_[errors.T.astype(np.float32) @ centred + penalty * weight, errors.sum(0)].ravel()

    start, options = (
        np.zeros(len(present) * (len(centre) + 1)),
        {"maxiter": 2000, "gtol": 1e-4, "ftol": 1e-12},
    )
    fitted = scipy.optimize.minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options)
    rows = fitted.x.reshape(len(present), -1)
    weight, bias = np.zeros((classes, len(centre))), np.full(classes, ABSENT_LOGIT)
    weight[present], bias[present] = rows[:, :-1], rows[:, -1] - rows[:, :-1] @ centre
    return LinearHead(weight, bias)
