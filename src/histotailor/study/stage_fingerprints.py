"""The fingerprints of a study's stages, and which of them a new release has changed."""

import json
from importlib.metadata import version

from histotailor.fingerprint import of_package
from histotailor.problems import refusal
from histotailor.study import paths
from histotailor.study.release import LOCK
from histotailor.study.study import Study


def current(study: Study) -> dict[str, str]:
    codes = {stage: study.code(stage) for stage in paths.STAGES if stage not in ("scan", "pretrain")}
    return codes | {f"pretrain@{method}": study.code("pretrain", method) for method in study.params.methods}


def last() -> dict[str, str]:
    """Those of the last scan."""
    return json.loads(paths.CODES.read_bytes()) if paths.CODES.exists() else {}


def changed(study: Study) -> list[str]:
    before = last()
    return [name for name, code in current(study).items() if before.get(name, code) != code]


def makes_encoders(name: str) -> bool:
    return name.partition("@")[0] in ("tile", "stain", "pretrain")


def require_accepted(study: Study) -> None:
    """A new release reruns nothing until the user has heard what it would."""
    if study.release and study.release.package != of_package() and (stale := changed(study)):
        cause = (
            f"the study ran on {study.release.version}, and the {version('histotailor')} that is installed"
        )
        fix = "Run `histotailor upgrade` to go on"
        if any(map(makes_encoders, stale)):
            fix += ", or `histotailor upgrade --keep-encoders` to tile and pretrain nothing again"
        raise refusal(LOCK, f"{cause} has other code for {', '.join(stale)}", f"{fix}.")
