"""How often does the verdict name a winner? python benchmarks/verdicts.py

Each simulated study has four classes, five folds and one set of test patients. Patients differ in size and in
their classes. Patients and tiles are hard or easy, for all methods and for each. Each fit has its own luck.
"""

import numpy as np
import typer

from histotailor.evaluation.statistics import Replicates, leader, tally

CLASSES, FOLDS = 4, 5
SKILL = 1.2  # macro F1 of about 0.7
# Standard deviations, on the logit of being right.
PATIENT, PATIENT_BY_METHOD, FIT = 0.8, 0.3, 0.08


def study(rng, methods, patients, advantage=0.0):
    """Each method's sample. The first has an advantage in skill."""
    patient = np.arange(patients).repeat(rng.integers(4, 30, patients))
    mixes = rng.dirichlet(np.full(CLASSES, 0.5), patients).cumsum(1)
    truth = (rng.random((len(patient), 1)) > mixes[patient, :-1]).sum(1)
    skill = (
        SKILL + advantage * (np.arange(methods) == 0)[:, None, None] + rng.normal(0, FIT, (methods, FOLDS, 1))
    )
    skill = skill + rng.normal(0, PATIENT, patients)[patient]
    skill = skill + rng.normal(0, PATIENT_BY_METHOD, (methods, 1, patients))[..., patient]
    hardness = rng.normal(0, 1.3, len(patient)) + rng.normal(0, 0.8, (methods, 1, len(patient)))
    right = skill > hardness + rng.normal(0, 0.8, skill.shape)
    predicted = np.where(right, truth, (truth + rng.integers(1, CLASSES, len(patient))) % CLASSES)
    cells, shape = (np.arange(FOLDS)[:, None] * patients + patient).ravel(), (FOLDS, patients, CLASSES)
    return {
        (str(number), ""): Replicates.of(tally(cells, np.tile(truth, FOLDS), own.ravel(), shape))
        for number, own in enumerate(predicted)
    }


def rates(studies, methods, patients, advantage=0.0):
    """The shares of studies that name any winner and that name the first method, and its mean gap in F1."""
    rng, outcomes = np.random.default_rng([methods, patients]), []
    for _ in range(studies):
        samples = study(rng, methods, patients, advantage)
        best, wins = leader(samples)
        first, *others = (sample.folds.mean() for sample in samples.values())
        outcomes.append((wins, wins and best[0] == "0", first - np.mean(others)))
    return np.mean(outcomes, 0)


def main(studies: int = 1000) -> None:
    for methods in (2, 10):
        for patients in (10, 100):
            named = rates(studies, methods, patients)[0]
            print(f"{methods} equal methods, {patients} patients: {named:.1%} name a winner")
        for advantage in (0.3, 0.4, 0.5):
            _, found, gap = rates(studies, methods, 100, advantage)
            print(f"{methods} methods, 100 patients: a gap of {gap:.3f} is found in {found:.1%}")


if __name__ == "__main__":
    typer.run(main)
