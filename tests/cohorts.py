"""Reads a cohort as `scan` does."""

import numpy as np
from PIL import Image

from histotailor.cohort.cohort import assemble
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.locations import CohortLocations
from histotailor.cohort.settings import CohortSettings, SplitSettings
from histotailor.cohort.survey import PreviousSurvey, survey
from histotailor.problems import Problems
from histotailor.store import seeded_rng

NO_TEST = SplitSettings(test=0, folds=2)


def read(slides=None, labels=None, change=lambda found: None, problems=None, split=NO_TEST, **settings):
    problems, settings = Problems() if problems is None else problems, CohortSettings(**settings)
    found = survey(CohortLocations(slides, labels), PreviousSurvey(), problems, settings, Inventory())
    problems.extend(found.noted())
    change(found)
    cohort = assemble(found, settings, split, 0, 128, problems)
    problems.stop_if_blocked()
    return cohort


def notes(*arguments, **settings):
    read(*arguments, problems=(problems := Problems()), **settings)
    return "\n".join(map(str, problems))


def write_images(folder, *paths):
    """Each has noise of its own, so that none is taken for a copy."""
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(seeded_rng(path).integers(256, size=(32, 32, 3), dtype=np.uint8)).save(folder / path)


def table(folder, *lines):
    (folder / "table.csv").write_text("\n".join(lines))
    return folder / "table.csv"
