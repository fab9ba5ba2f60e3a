"""`histotailor init`: a study repository, from the templates in the package."""

import tempfile
from os.path import lexists
from pathlib import Path

from histotailor.problems import Problems, refusal, some_of
from histotailor.study.config import Local
from histotailor.study.git import git
from histotailor.study.ownership import endangered
from histotailor.study.presets import write_preset
from histotailor.study.templates import installed, place, templates


def init(folder: Path, preset: str, paths: dict[str, Path], overrides: list[str]) -> None:
    """`paths` are the cohort's `slides` and `labels`. Nothing is written unless all is in order."""
    for key, path in paths.items():
        if not path.exists():
            raise refusal(f"--{key}", f"{path} does not exist")
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary)
        for name, file in templates().items():
            place(file, draft / name)
        params = write_preset(
            preset, [*(f"cohort.{key}={path.absolute()}" for key, path in paths.items()), *overrides], draft
        )
        installed().save(draft)
        names = sorted(str(file.relative_to(draft)) for file in draft.rglob("*") if file.is_file())
        if taken := [name for name in names if lexists(folder / name)]:
            raise refusal(
                folder, f"already has {some_of(taken)}, so nothing was written", "Name another folder."
            )
        Problems(endangered(params, Local.load(folder), folder, folder)).stop_if_blocked()
        try:
            for parent in sorted({(folder / name).parent for name in names}):
                parent.mkdir(parents=True, exist_ok=True)
            for name in names:
                place(draft / name, folder / name)
        except OSError as error:
            raise refusal(
                error.filename, f"cannot be written ({error.strerror})", "Name another folder."
            ) from None
    # Experiments and cluster runs start from a commit. Only these files go in: others may name patients.
    git("-C", folder, "init")
    git("-C", folder, "add", "--force", *names)
    git("-C", folder, "commit", "--no-gpg-sign", "--message", "Start the study", *names)
