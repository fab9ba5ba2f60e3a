"""The few things that are asked of git."""

import os
import subprocess

from histotailor.problems import refusal


def environment() -> dict[str, str]:
    """This process's, with a stand-in author where the machine has no git identity."""
    if subprocess.run(["git", "config", "user.email"], capture_output=True).stdout:
        return dict(os.environ)
    names = [f"GIT_{who}_{what}" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")]
    return dict.fromkeys(names, "histotailor") | dict(os.environ)


def git(*arguments: object, **variables: str) -> str:
    result = subprocess.run(
        ["git", *map(str, arguments)], env=environment() | variables, capture_output=True, text=True
    )
    if result.returncode:
        raise refusal("git", f"failed ({' '.join(result.stderr.split())})")
    return result.stdout.strip()


def head() -> str:
    if subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True).returncode:
        raise refusal("git", "has no commit for experiments to start from", "Commit the study first.")
    return git("rev-parse", "HEAD")
