"""Lists the cohort and fingerprints the code, so that DVC reruns just what has changed."""

import shutil

from histotailor.problems import Problems
from histotailor.study import paths
from histotailor.study.scanning import describe, examine, write
from histotailor.study.study import Study
from histotailor.terminal import console, report


def run(study: Study) -> None:
    problems = Problems()
    found = examine(study, problems)
    problems.stop_if_blocked()
    report(problems)
    draft = paths.SCAN.with_name(".scan.draft")
    shutil.rmtree(draft, ignore_errors=True)
    write(study, found, draft)
    shutil.rmtree(paths.SCAN, ignore_errors=True)
    draft.rename(paths.SCAN)
    console.print(describe(found.cohort))
