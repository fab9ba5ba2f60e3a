"""Lists the cohort and fingerprints the code, so that DVC reruns just what has changed."""

import json
import shutil
from pathlib import Path

from histotailor.cohort.cohort import assemble
from histotailor.cohort.survey import Remembered, Survey, survey
from histotailor.config import PHANTOM
from histotailor.fingerprint import fingerprint
from histotailor.problems import Problems, refusal
from histotailor.stages import layout
from histotailor.stages.export import write_csv
from histotailor.stages.sources import places
from histotailor.stages.study import Study
from histotailor.store import digest, whole
from histotailor.terminal import console, report

LISTED = "listed.json"


def run(study: Study) -> None:
    params = study.params
    code = {stage: study.code(stage) for stage in ("tile", "stain", "label", "finetune", "evaluate")}
    code |= {f"pretrain-{method}": study.code("pretrain", method) for method in params.methods}
    # Checking the methods imports torch, so it is done once for each change to them.
    study.store("methods").resumable((params.methods, params.encoder, code), lambda _: _check_methods(study))
    if (params.cohort.slides or "").startswith(f"{PHANTOM}/"):
        _draw_phantom(study)

    problems = Problems()
    listed = {"slides": params.cohort.slides, "labels": params.cohort.labels}
    found = survey(places(study), _remembered(listed), problems)
    cohort = assemble(found, params.cohort, params.split, params.seed, params.tile.size_um, problems)
    report(problems)

    draft = layout.SCAN.with_name(".scan.draft")
    shutil.rmtree(draft, ignore_errors=True)
    for folder in (layout.CODE, layout.SURVEY):
        (draft / folder.name).mkdir(parents=True)
    for name, value in code.items():
        (draft / layout.CODE.name / name).write_text(value)
    found.save(draft / layout.SURVEY.name)
    (draft / layout.SURVEY.name / LISTED).write_text(json.dumps(listed))
    cohort.sources().to_parquet(draft / layout.SOURCES.name, index=False)
    cohort.pool().to_parquet(draft / layout.POOL.name, index=False)
    cohort.labels.to_parquet(draft / layout.MARKS.name, index=False)
    patients = cohort.files[["patient", "role"]].drop_duplicates()
    write_csv(patients, draft / "patients.csv")
    shutil.rmtree(layout.SCAN, ignore_errors=True)
    draft.rename(layout.SCAN)

    slides = cohort.files.is_slide.sum()
    roles = ", ".join(f"{count} {role}" for role, count in patients.role.value_counts().items())
    console.print(
        f"{slides} slides, {len(cohort.files) - slides} tile images and {len(cohort.labels)} labels, "
        f"of {len(patients)} patients ({roles})."
    )


def _check_methods(study: Study) -> None:
    from histotailor.stages.methods import check

    check(study.params)


def _remembered(listed: dict[str, str | None]) -> Remembered:
    if not (layout.SURVEY / LISTED).exists():
        return Remembered()
    then, last = json.loads((layout.SURVEY / LISTED).read_text()), Survey.load(layout.SURVEY)
    return Remembered(**{key: last for key, value in listed.items() if then[key] == value})


def _draw_phantom(study: Study) -> None:
    """Draws the built-in cohort, unless it is there already: then it is the user's to edit."""
    folder = study.resolve(PHANTOM)
    stamp = Path(f".drawn-{digest(study.params.phantom, fingerprint('histotailor.phantom.cohort'))}")
    if (folder / stamp).exists():
        return
    from histotailor.phantom.cohort import write_cohort

    console.print(f"Drawing {study.params.phantom.patients} synthetic slides in {PHANTOM}.")
    if any(folder.glob(".drawn-*")):
        shutil.rmtree(folder)
    elif folder.exists():
        raise refusal(
            folder, "holds files that are not the built-in cohort", "Move them, and set cohort.slides."
        )
    with whole(folder) as draft:
        write_cohort(draft, study.params.phantom, study.workers)
        (draft / stamp).touch()
