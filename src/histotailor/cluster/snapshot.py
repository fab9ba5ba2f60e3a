"""A study as it stood when it was submitted: a local git commit, and a folder on the cluster's volume."""

import io
import json
import os
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from histotailor.cluster.porter import CACHE, LOG, RUNS, STATE, VOLUME
from histotailor.cohort.annotations.files import SUFFIXES as ANNOTATION_SUFFIXES
from histotailor.cohort.files import IMAGE_SUFFIXES
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.tables import read_table
from histotailor.fingerprint import of_package
from histotailor.problems import refusal
from histotailor.slides.formats import SLIDE_SUFFIXES
from histotailor.study.config import PHANTOM, ClusterSettings
from histotailor.study.git import git, head
from histotailor.study.methods import method_settings
from histotailor.study.release import LOCK
from histotailor.study.sources import cohort_locations
from histotailor.study.study import Study

REFS = "refs/histotailor"
# Files that git does not track yet go along only if they are the study's own code. Others may name patients.
UNTRACKED = [":(glob)**/*.py", "dvc.lock", "dvc.yaml", "params.yaml", "pinned.txt", LOCK]
# These libraries write the files that DVC hashes, or the weights that are later opened locally.
LIBRARIES = ("dvc", "pandas", "pyarrow", "timm")
# DVC's database of hashes is SQLite, which a network file system would break.
DVC_CONFIG = f"""[core]
no_scm = true
site_cache_dir = /tmp/dvc
[cache]
dir = {CACHE}
"""


def identity() -> str:
    """The package's fingerprint and the libraries' versions, which the image must share with this machine."""
    return json.dumps({"histotailor": of_package()[:12]} | {name: version(name) for name in LIBRARIES})


def commit_with(base: str, files: dict[str, Path], message: str, parent: str) -> str:
    """A commit of `base` with other contents for some paths. The user's index is not touched."""
    with tempfile.TemporaryDirectory() as folder:
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        git("read-tree", base, **index)
        for name, file in files.items():
            if not file.exists():
                git("update-index", "--force-remove", name, **index)
                continue
            blob = git("hash-object", "-w", file.absolute())
            git(
                "update-index",
                "--add",
                "--cacheinfo",
                "100755" if os.access(file, os.X_OK) else "100644",
                blob,
                git("rev-parse", "--show-prefix") + name,
                **index,
            )
        return git("commit-tree", git("write-tree", **index), "-p", parent, "-m", message)


def take(run: str) -> str:
    """Commits the workspace, uncommitted edits included, under a reference of the run's own."""
    parent = head()
    edited = git("ls-files", "-z", "--modified").split("\0")
    new = filter(None, git("ls-files", "-z", "--others", "--exclude-standard", "--", *UNTRACKED).split("\0"))
    commit = commit_with(
        git("write-tree"), {name: Path(name) for name in filter(None, [*edited, *new])}, run, parent
    )
    git("update-ref", f"{REFS}/{run}", commit)
    return commit


def submitted() -> list[str]:
    """The runs of this clone, oldest first."""
    return git("for-each-ref", "--sort=committerdate", "--format=%(refname:lstrip=2)", REFS).split()


def pack(study: Study, settings: ClusterSettings, run: str, file: BinaryIO) -> None:
    """Writes the run's folder as a tar file."""
    inputs, uploads = _inputs(study, settings, run)
    local = inputs | {
        "store": str(VOLUME / "store"),
        "weights": settings.weights,
        "wandb": study.local.wandb.model_dump(),
        "cluster": settings.model_dump(),
    }
    texts = {
        "study/local.yaml": json.dumps(local),
        "study/.dvc/config.local": DVC_CONFIG,
        STATE: json.dumps({"state": "running", "started": time.strftime("%Y-%m-%d %H:%M"), "done": []}),
        LOG: "",
    }
    with tempfile.TemporaryDirectory() as folder:
        git("archive", "--prefix=study/", f"--output={folder}/study.tar", take(run))
        with (
            tarfile.open(fileobj=file, mode="w", dereference=True) as archive,
            tarfile.open(f"{folder}/study.tar") as tracked,
        ):
            for member in tracked:
                archive.addfile(member, tracked.extractfile(member) if member.isfile() else None)
            for name, path in uploads.items():
                archive.add(path, name)
            for name, text in texts.items():
                member = tarfile.TarInfo(name)
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))


def _inputs(
    study: Study, settings: ClusterSettings, run: str
) -> tuple[dict[str, str | None], dict[str, Path]]:
    """Where the pods find the slides and labels, and what must be sent for that. Slides are never sent."""
    on_cluster: dict[str, str | None] = {"slides": settings.slides, "labels": settings.labels}
    uploads: dict[str, Path] = {}
    slides = cohort_locations(study).slides
    for key, here in cohort_locations(study)._asdict().items():
        given = getattr(study.params.cohort, key)
        if not here or on_cluster[key]:
            continue
        if given.startswith(f"{PHANTOM}/"):  # drawn there, unless it is here and may have been edited
            uploads |= {f"study/{PHANTOM}": Path(PHANTOM)} if Path(PHANTOM).exists() else {}
        elif here.is_file() or (key == "labels" and here.is_dir()):
            uploads |= {
                f"inputs/{key}/{name}": file for name, file in _files_to_upload(key, here, slides).items()
            }
            on_cluster[key] = str(RUNS / run / "inputs" / key / (here.name if here.is_file() else ""))
        elif not PurePosixPath(given).is_absolute():
            raise refusal(
                f"local.yaml: cluster.{key}", "is not set", f"Give the path at which the pods see {given}."
            )
    for name in study.params.methods:
        checkpoint = method_settings(study.params, name).encoder.checkpoint
        if checkpoint and not PurePosixPath(checkpoint).is_absolute():
            if ".." in PurePosixPath(checkpoint).parts or checkpoint.startswith("~"):
                fix = "Move it into weights/, or give a path that the pods have too."
                raise refusal(f"methods.{name}", "its checkpoint is outside the study", fix)
            uploads[f"study/{checkpoint}"] = study.resolve(checkpoint)
    return on_cluster, uploads


def _files_to_upload(key: str, listed: Path, slides: Path | None) -> dict[str, Path]:
    """A folder's labels, or a table and the tile images that it lists from its own folder."""
    if listed.is_dir():
        # Beside slides, a TIFF may be one of them.
        kinds = set(IMAGE_SUFFIXES) - set(SLIDE_SUFFIXES if slides and slides.is_relative_to(listed) else ())
        return {path: listed / path for path in Inventory().find(listed, (*kinds, *ANNOTATION_SUFFIXES))}
    rows = read_table(listed, ("path",), ("x", "mask"))
    relative = [
        path
        for path in rows.path[rows.x.isna() | (not slides)].unique()
        if not PurePosixPath(path).is_absolute()
    ]
    if relative and (key == "slides" or any(".." in PurePosixPath(path).parts for path in relative)):
        fix = f"Put the table beside its files on the cluster, and name it in cluster.{key}."
        raise refusal(listed, "lists files by paths that the pods do not have", fix)
    relative = [
        path
        for paths in Inventory().candidate_paths(listed.parent, relative, IMAGE_SUFFIXES)
        for path in paths
    ]
    relative += [path for path in rows["mask"] if path and not PurePosixPath(path).is_absolute()]
    return {listed.name: listed} | {
        path: listed.parent / path for path in relative if (listed.parent / path).is_file()
    }
