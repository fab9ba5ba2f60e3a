"""Lists the cohort and fingerprints the code, so that DVC reruns just what has changed."""

import json
import shutil
from pathlib import Path

from histotailor.cohort.cohort import assemble
from histotailor.cohort.survey import Remembered, Survey, survey
from histotailor.config import PHANTOM
from histotailor.fingerprint import fingerprint
from histotailor.problems import Problems, refusal
from histotailor.stages import layout, needs
from histotailor.stages.classes import named
from histotailor.stages.export import write_csv
from histotailor.stages.methods import checkpoint_contents, resolve
from histotailor.stages.sources import places
from histotailor.stages.study import Study
from histotailor.store import digest, whole
from histotailor.terminal import console, report

STAGES = ("tile", "stain", "label", "finetune", "evaluate", "report", "summary")
LISTED = "listed.json"


def run(study: Study) -> None:
    params = study.params
    code = {stage: study.code(stage) for stage in STAGES}
    for method in params.methods:
        weights = checkpoint_contents(study, resolve(params, method).encoder)
        code[f"pretrain-{method}"] = digest(study.code("pretrain", method), weights)
    tasks = needs.task_needs(study, code)
    if (params.cohort.slides or "").startswith(f"{PHANTOM}/"):
        _draw_phantom(study)

    problems = Problems()
    listed = {"slides": params.cohort.slides, "labels": params.cohort.labels}
    found = survey(places(study), _remembered(listed), problems)
    cohort = assemble(found, params.cohort, params.split, params.seed, params.tile.size_um, problems)
    wanted = needs.gather(study, cohort, tasks, problems)
    if len(cohort.labels):
        named(params, params.cohort.classes or sorted(set(cohort.labels.label)), problems)
    problems.stop_if_blocked()
    report(dict.fromkeys(problems))

    draft = layout.SCAN.with_name(".scan.draft")
    shutil.rmtree(draft, ignore_errors=True)
    for folder in (layout.CODE, layout.SURVEY, layout.SOURCES):
        (draft / folder.name).mkdir(parents=True)
    for name, value in code.items():
        (draft / layout.CODE.name / name).write_text(value)
    found.save(draft / layout.SURVEY.name)
    (draft / layout.SURVEY.name / LISTED).write_text(json.dumps(listed))
    for name, views in wanted.sets.items():
        sources = needs.with_views(cohort.sources(), views, params.tile.size_px)
        sources.to_parquet(draft / layout.SOURCES.name / f"{name}.parquet", index=False)
    cohort.pool().to_parquet(draft / layout.POOL.name, index=False)
    marks = needs.with_views(cohort.labels, wanted.labelled, params.tile.size_px)
    marks.assign(size_um=cohort.size_um).to_parquet(draft / layout.MARKS.name, index=False)
    cohort.groups.to_parquet(draft / layout.GROUPS.name, index=False)
    counts = {"patients": ("patient", "nunique"), "slides": ("is_slide", "sum"), "files": ("path", "size")}
    overview = cohort.files.groupby(["role", "site"]).agg(**counts, synthetic=("synthetic", "any"))
    write_csv(overview.reset_index(), draft / layout.COHORT.name)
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
