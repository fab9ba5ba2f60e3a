"""Keeps the files that commands write out of git, since their names and contents identify patients."""

import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

HEADER = "# Written by histotailor, whose outputs name patients.\n"


def make_ignored_folder(folder: Path) -> None:
    """Makes a folder with a .gitignore that ignores all of it. A folder that exists is left as it is."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text(f"{HEADER}*\n")


def ignore(folder: Path, names: Iterable[str]) -> None:
    """Has git ignore these entries of a folder, and nothing else in it."""
    rules, prefix = folder / ".gitignore", ""
    if not rules.exists():
        rules.write_text(f"{HEADER}/.gitignore\n")
    elif not rules.read_bytes().startswith(HEADER.encode()):
        # The user's .gitignore may be committed, names and all. Git's info/exclude stays on this machine.
        command = ["git", "rev-parse", "--git-path", "info/exclude", "--show-prefix"]
        result = shutil.which("git") and subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if not result or result.returncode:
            return
        exclude, prefix = result.stdout.split("\n")[:2]
        (rules := folder / exclude).parent.mkdir(exist_ok=True)
    with rules.open("a+", encoding="utf-8", errors="surrogateescape") as file:
        file.seek(0)
        text = file.read()
        if not text.startswith(f"{HEADER}*\n"):
            wanted = {
                "/" + re.sub(r"([\\*?\[ ])", r"\\\1", prefix + name).replace("\n", "?") for name in names
            }
            missing = sorted(wanted - set(text.splitlines()))
            file.write("\n" * (text[-1:] not in ("", "\n")) + "".join(f"{rule}\n" for rule in missing))
