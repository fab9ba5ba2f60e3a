"""Reads a cohort as `scan` does."""

from histotailor.cohort.cohort import assemble
from histotailor.cohort.places import Places
from histotailor.cohort.settings import CohortSettings, SplitSettings
from histotailor.cohort.survey import Remembered, survey
from histotailor.problems import Problems


def read(slides=None, labels=None, change=lambda found: None, problems=None, **settings):
    problems, settings = Problems() if problems is None else problems, CohortSettings(**settings)
    found = survey(Places(slides, labels), Remembered(), problems, settings.mask_values)
    problems.extend(found.noted())
    change(found)
    cohort = assemble(found, settings, SplitSettings(test=0, folds=2), 0, 128, problems)
    problems.stop_if_blocked()
    return cohort


def notes(*arguments, **settings):
    read(*arguments, problems=(problems := Problems()), **settings)
    return "\n".join(map(str, problems))


def table(folder, *lines):
    (folder / "table.csv").write_text("\n".join(lines))
    return folder / "table.csv"
