"""The files that `init` copies into a study, and `upgrade` brings up to date."""

import shutil
from importlib.metadata import version
from pathlib import Path

from histotailor.fingerprint import of_package
from histotailor.store import digest
from histotailor.study.release import Release

TEMPLATE = Path(__file__).parents[1] / "template"


def templates(folder: Path = TEMPLATE, prefix: str = "") -> dict[str, Path]:
    """Each file by its name in a study.

    A leading _ stands for a dot, since packaging skips hidden files. dvc.yaml ends in .template, or else DVC
    would run it as a second pipeline wherever the package lies within a study.
    """
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        name = prefix + ("." + path.name[1:] if path.name.startswith("_") else path.name)
        name = name.removesuffix(".template")
        found |= templates(path, f"{name}/") if path.is_dir() else {name: path}
    return found


def installed() -> Release:
    files = {name: digest(file) for name, file in templates().items()}
    return Release(version=version("histotailor"), package=of_package(), files=files)


def place(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
