"""Reads a whole study without running it: the cohort, the code's fingerprints, and what the methods need."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from histotailor.cohort import rescans
from histotailor.cohort.cohort import Cohort, assemble
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.readings import slides_to_map
from histotailor.cohort.survey import PreviousSurvey, Survey, survey
from histotailor.fingerprint import fingerprint
from histotailor.models.foundation import FOUNDATION_MODELS
from histotailor.problems import InputError, Problem, Problems
from histotailor.spreadsheet import write_csv
from histotailor.store import digest
from histotailor.study import needs, ownership, paths, phantom, stage_fingerprints
from histotailor.study.class_names import resolve_class_names
from histotailor.study.config import PHANTOM
from histotailor.study.controls import note_unlike_controls
from histotailor.study.method_profiles import MethodProfile, stored_profiles
from histotailor.study.sources import cohort_locations
from histotailor.study.starting_weights import checkpoint_contents
from histotailor.study.study import Study

LISTED = "listed.json"


@dataclass(frozen=True)
class Scan:
    code: dict[str, str]
    profiles: dict[str, MethodProfile]
    survey: Survey
    scans: pd.DataFrame  # the marks that each scan of a slide has had
    cohort: Cohort
    needs: needs.CuttingPlan
    to_map: pd.DataFrame
    notes: list[Problem]  # those that are the same on every machine, for the report


def examine(study: Study, problems: Problems) -> Scan:
    """Reads the whole study, going on past each problem. Only a cohort that cannot be listed stops it."""
    params, profiles, of_cohort = study.params, {}, Problems()
    code: dict[str, str] = {}
    with problems.gathering():
        stage_fingerprints.require_accepted(study)
    with problems.gathering():
        code |= stage_fingerprints.current(study)
        for method in params.methods:
            weights = checkpoint_contents(study, params.encoder_of(method))
            # What a foundation model's name stands for is in no parameter that DVC watches.
            weights += [digest(FOUNDATION_MODELS[method])] if method in FOUNDATION_MODELS else []
            code[f"pretrain-{method}"] = digest(code.pop(f"pretrain@{method}"), weights)
        profiles = stored_profiles(study, code)
    problems.extend(ownership.endangered(params, study.local, Path(), study.root))
    outputs = ownership.outputs(params, Path())
    inventory = Inventory(skipped=[*outputs, study.root / "wandb"])

    try:
        study = _with_phantom(study)
        found = survey(cohort_locations(study), _remembered(study), problems, params.cohort, inventory)
    except InputError as error:
        raise InputError(*dict.fromkeys([*problems.blocking(), *error.problems])) from None
    if not problems.blocking():  # or else a folder in an output would be named again for each of its files
        problems.extend(ownership.inputs_within(outputs, (("cohort", Path(file)) for file in inventory.used)))
    earlier, scans = _earlier_scans(found), rescans.scans_of(found)
    rescans.refuse_stale_marks(earlier, scans, params.cohort.accepted_rescans, problems)
    of_cohort.extend([*problems.blocking(), *found.noted()])
    cohort = _pinned(
        study,
        assemble(found, params.cohort, params.split, params.seed, params.tile.size_um, of_cohort),
        of_cohort,
    )
    wanted = needs.gather(study, cohort, profiles, of_cohort)
    if len(cohort.labels):
        resolve_class_names(params, params.cohort.classes or sorted(set(cohort.labels.label)), of_cohort)
    for method in params.methods:
        if params.encoder_of(method).is_whitened and (name := f"pretrain-{method}") in code:
            code[name] = digest(code[name], study.code("whitening"), cohort.size_um)
    code |= _with_teachers(study, code, cohort.size_um)
    note_unlike_controls(params, of_cohort)
    to_map = slides_to_map(cohort, of_cohort)
    problems[:] = dict.fromkeys([*problems, *of_cohort])
    notes = [note for note in dict.fromkeys(of_cohort) if not note.blocks]
    return Scan(code, profiles, found, rescans.merge_history(earlier, scans), cohort, wanted, to_map, notes)


def write(study: Study, found: Scan, folder: Path) -> None:
    """What the other stages depend on, under the names that it has in paths.SCAN."""
    cohort, size_px = found.cohort, study.params.tile.size_px
    for part in (paths.CODE, paths.SURVEY, paths.SOURCES):
        (folder / part.name).mkdir(parents=True)
    for name, value in found.code.items():
        (folder / paths.CODE.name / name).write_text(value)
    (folder / paths.CODES.name).write_text(json.dumps(stage_fingerprints.current(study)))
    (folder / paths.TUMOUR_CLASSES.name).write_text(json.dumps(study.params.cohort.tumour_classes))
    (folder / paths.TILE_SIZE.name).write_text(json.dumps(cohort.size_um))
    found.survey.save(folder / paths.SURVEY.name)
    (folder / paths.SURVEY.name / LISTED).write_text(json.dumps(_listed(study)))
    tables = {
        paths.SOURCES / f"{name}.parquet": needs.with_views(cohort.sources(), views, size_px)
        for name, views in found.needs.sets.items()
    }
    tables[paths.POOL], tables[paths.GROUPS] = cohort.pool(), cohort.groups
    tables[paths.LABELS] = needs.with_views(
        cohort.labels, found.needs.labelled, size_px, keep_ihc=found.needs.takes_ihc
    ).assign(size_um=cohort.size_um, split_by=cohort.split_by, needs_stains=found.needs.needs_stains)
    slides = cohort.files[cohort.files.is_slide].drop_duplicates("source")
    tables[paths.SLIDES] = slides[["source", "is_slide", "path", "mpp", "mask", "width", "height"]]
    tables[paths.TO_MAP], tables[paths.SCANS] = found.to_map, found.scans
    for path, table in tables.items():
        table.to_parquet(folder / path.relative_to(paths.SCAN), index=False)
    counts = {"patients": ("patient", "nunique"), "slides": ("is_slide", "sum"), "files": ("path", "size")}
    overview = cohort.files.groupby(["role", "site"]).agg(**counts, synthetic=("synthetic", "any"))
    write_csv(overview.reset_index().assign(split_by=cohort.split_by), folder / paths.COHORT.name)
    write_csv(cohort.files[["patient", "role"]].drop_duplicates(), folder / "patients.csv")
    (folder / paths.NOTES.name).write_text("".join(f"{note}\n" for note in found.notes), encoding="utf-8")


def describe(cohort: Cohort) -> str:
    slides, patients = cohort.files.is_slide.sum(), cohort.files.drop_duplicates("patient").role
    roles = ", ".join(f"{count} {role}" for role, count in patients.value_counts().items())
    return (
        f"{slides} slides, {len(cohort.files) - slides} tile images and {len(cohort.labels)} labels, "
        f"of {len(patients)} {'cases' if cohort.split_by == 'cases' else 'patients'} ({roles})."
    )


def _with_teachers(study: Study, code: dict[str, str], size_um: float | None) -> dict[str, str]:
    """The fingerprint of a student's stage covers its teachers, whose parameters DVC watches elsewhere."""
    params, changed = study.params, {}
    for method in params.methods:
        if (teachers := params.teachers_of(method)) and (name := f"pretrain-{method}") in code:
            taught_by = [(params.method(teacher), code.get(f"pretrain-{teacher}")) for teacher in teachers]
            changed[name] = digest(code[name], taught_by, study.code("teaching"), size_um)
    return changed


def _pinned(study: Study, cohort: Cohort, problems: Problems) -> Cohort:
    if not (file := study.resolve(paths.PINNED)).exists():
        return cohort
    pinned, present = frozenset(file.read_text().split()), set(cohort.sources().source)
    if not pinned & present:
        problems.block(paths.PINNED, "pins no file of this cohort", "Run `histotailor pin` again.")
        return cohort
    if gone := len(pinned - present):
        problems.note(paths.PINNED, f"{gone} pinned files are gone, which may retrain the encoders")
    if new := len(present - pinned):
        problems.note(
            paths.PINNED, f"{new} newer files are left out of pretraining", "`histotailor pin` adds them."
        )
    return replace(cohort, pinned=pinned)


def _listed(study: Study) -> dict[str, str | None]:
    cohort = study.params.cohort
    return {"slides": cohort.slides, "labels": cohort.labels, "code": fingerprint("histotailor.cohort.files")}


def _remembered(study: Study) -> PreviousSurvey:
    if not (paths.SURVEY / LISTED).exists():
        return PreviousSurvey()
    then, last = json.loads((paths.SURVEY / LISTED).read_text()), Survey.load(paths.SURVEY)
    same = [then[key] == value for key, value in _listed(study).items()]
    return PreviousSurvey(
        last if same[0] else None, last if same[1] else None, last.facts if same[2] else None
    )


def _earlier_scans(now: Survey) -> pd.DataFrame:
    if paths.SCANS.exists():
        return pd.read_parquet(paths.SCANS)
    return rescans.scans_of(Survey.load(paths.SURVEY) if (paths.SURVEY / LISTED).exists() else now)


def _with_phantom(study: Study) -> Study:
    """Draws the built-in cohort if it is needed. A study that is only read gets a drawn copy."""
    cohort, settings, folder = study.params.cohort, study.params.phantom, study.resolve(PHANTOM)
    if not (cohort.slides or "").startswith(f"{PHANTOM}/") or phantom.is_drawn(folder, settings):
        return study
    if study.scratch:
        original, folder = folder, study.scratch / PHANTOM
        if original.exists():
            shutil.copytree(original, folder)
        moved = {
            key: str(study.scratch / path)
            for key, path in (("slides", cohort.slides), ("labels", cohort.labels))
            if path and path.startswith(f"{PHANTOM}/")
        }
        study = replace(study, local=study.local.model_copy(update=moved))
    phantom.draw(folder, settings, study.workers)
    return study
