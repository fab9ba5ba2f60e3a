"""`histotailor upgrade`: moves a study to the installed release."""

from dataclasses import replace
from pathlib import Path

from histotailor.problems import refusal
from histotailor.store import digest
from histotailor.study import stage_fingerprints
from histotailor.study.config import PARAMS
from histotailor.study.release import LOCK
from histotailor.study.study import Study
from histotailor.study.templates import installed, place, templates
from histotailor.terminal import console

USERS_OWN = (PARAMS, "README.md")


def upgrade(study: Study, keep_encoders: bool) -> None:
    if not (old := study.release):
        raise refusal(LOCK, "is not here, so this study follows its code as it changes", "Run `dvc repro`.")
    new, last = installed(), stage_fingerprints.last()
    if keep_encoders and not last:
        raise refusal("--keep-encoders", "no run is here to keep them from", "Run `dvc pull` first.")
    now = stage_fingerprints.current(replace(study, release=None))
    new.kept = {code: old.kept[code] for code in now.values() if code in old.kept}
    if keep_encoders:
        new.kept |= {
            code: last[name]
            for name, code in now.items()
            if stage_fingerprints.makes_encoders(name) and name in last
        }

    for name, template in templates().items():
        if name in USERS_OWN or new.files[name] == old.files.get(name):
            continue
        if not (file := Path(name)).exists() or digest(file) in (old.files.get(name), new.files[name]):
            place(template, file)
            console.print(f"Updated {name}.")
        else:
            console.print(f"Left {name} as you edited it. Its template has changed: see {template}")
    new.save()
    stale = stage_fingerprints.changed(replace(study, release=new))
    console.print(f"The study is on histotailor {new.version}. Commit {LOCK}.")
    console.print(
        f"`dvc repro` will rerun {', '.join(stale)}, and what follows."
        if stale
        else "No stage's code is new."
    )
