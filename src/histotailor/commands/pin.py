"""`histotailor pin`: fixes the files that pretraining uses, so that new ones retrain nothing."""

import re
from dataclasses import replace

import pandas as pd

from histotailor import store
from histotailor.problems import Problems, refusal
from histotailor.study import paths, scanning
from histotailor.study.study import Study
from histotailor.terminal import console


def pin(study: Study, release: bool) -> None:
    file, problems = study.resolve(paths.PINNED), Problems()
    if file.exists() and not re.fullmatch(rb"\s*([0-9a-f]{32}\s*)*", file.read_bytes()):
        raise refusal(
            paths.PINNED, "holds more than the hashes that `pin` writes", "Give your file another name."
        )
    if release:
        file.unlink(missing_ok=True)
        console.print("Every slide now takes part in pretraining.")
        return
    tiled = {
        source
        for name in paths.SETS
        if (table := paths.SOURCES / f"{name}.parquet").exists()
        for source in pd.read_parquet(table).source
    }
    if file.exists() or not tiled:
        cohort = replace(scanning.examine(study, problems).cohort, pinned=None)
        Problems(problem for problem in problems if problem.where != paths.PINNED).stop_if_blocked()
        tiled = set(cohort.sources().source)
    with store.atomic_path(file) as draft:
        draft.write_text("".join(f"{source}\n" for source in sorted(tiled)))
    console.print(f"Pinned {len(tiled)} files in {paths.PINNED}, which holds only hashes and belongs in git.")
