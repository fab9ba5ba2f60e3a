"""Downloads a run's results into the study, as if `dvc repro` had made them here."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dvc.repo import Repo
from dvc.repo.experiments.refs import ExpRefInfo
from ruamel.yaml import YAML

from histotailor.cluster import snapshot
from histotailor.cluster.porter import CACHE, RUNS
from histotailor.cluster.volume import Volume
from histotailor.problems import Problem, refusal
from histotailor.store import atomic_path
from histotailor.study import paths
from histotailor.study.git import git
from histotailor.study.ownership import foreign_files
from histotailor.study.study import Study
from histotailor.terminal import console, report, track

LOCK = Path("dvc.lock")
TISSUE = (paths.MASKS, paths.FEATURES, paths.TILES, paths.STAINS, paths.LABELLED)
FILES_AT_ONCE = 64


def fetch_results(volume: Volume, run: str, everything: bool) -> bool:
    """Makes the run an experiment, and says whether its results could be put in the workspace too."""
    if run not in snapshot.submitted():
        raise refusal(
            run, "was submitted from another clone", "Fetch it there, and share it with `dvc exp push`."
        )
    snapshot_ref = f"{snapshot.REFS}/{run}"
    with Repo() as repo, tempfile.TemporaryDirectory(dir=repo.tmp_dir) as scratch:
        folder, run_dir = Path(scratch), f"{RUNS.name}/{run}"
        volume.download(
            [f"{run_dir}/study/{name}" for name in (LOCK, paths.METRICS, "wandb")] + [f"{run_dir}/logs"],
            folder,
        )
        study = folder / run_dir / "study"
        stages = _stages((study / LOCK).read_text(encoding="utf-8"))
        wanted = [
            out
            for out in _outputs(stages)
            if everything or not any(map(Path(out["path"]).is_relative_to, TISSUE))
        ]
        _fill_cache(repo, volume, [out["md5"] for out in wanted], folder)
        for source, target in (
            (study / "wandb", Path("wandb")),
            (folder / run_dir / "logs", Path("logs", run)),
        ):
            if source.exists():
                shutil.copytree(source, target, dirs_exist_ok=True)

        files = {name.as_posix(): study / name for name in (LOCK, paths.METRICS)}
        parent = git("rev-parse", f"{snapshot_ref}^")
        git("update-ref", ExpRefInfo(parent, run), snapshot.commit_with(snapshot_ref, files, run, parent))
        console.print(f"{run} is a row of `dvc exp show`. Its logs are in logs/{run}.")

        submitted = (
            _stages(git("show", f"{snapshot_ref}:./{LOCK}")) if git("ls-tree", snapshot_ref, LOCK) else {}
        )
        if obstacle := _local_conflict(repo, submitted, stages):
            fix = f"To use the run's results instead, run `dvc exp apply {run}`."
            report(
                [
                    Problem(
                        obstacle, "has changed since the run was submitted, so it is left alone", fix, False
                    )
                ]
            )
            return False
        for name, file in files.items():
            with atomic_path(Path(name)) as draft:
                shutil.copyfile(file, draft)
    _check_out(submitted)
    return True


def _stages(lock: str) -> dict[str, Any]:
    return YAML(typ="safe").load(lock)["stages"]


def _outputs(stages: dict[str, Any]) -> Iterator[dict[str, str]]:
    return (
        out
        for stage in stages.values()
        for out in stage.get("outs", ())
        if Path(out["path"]) != paths.METRICS
    )


def _fill_cache(repo: Repo, volume: Volume, hashes: list[str], folder: Path) -> None:
    """Copies objects into DVC's cache, with the files of those that are folders. What is there is skipped."""

    def cached(md5: str) -> Path:
        return Path(repo.cache.local.oid_to_path(md5))

    def copy(wanted: Iterable[str]) -> None:
        missing = {
            md5: f"{CACHE.name}/files/md5/{md5[:2]}/{md5[2:]}" for md5 in wanted if not cached(md5).exists()
        }
        batches = [
            list(missing)[start : start + FILES_AT_ONCE] for start in range(0, len(missing), FILES_AT_ONCE)
        ]
        for batch in track(batches, "Bringing results home", len(batches), "batches"):
            volume.download(map(missing.__getitem__, batch), folder)
            for md5 in batch:
                if not (file := folder / missing[md5]).exists():
                    continue  # the output of a removed method, which dvc.lock still lists
                with file.open("rb") as contents:
                    if hashlib.file_digest(contents, "md5").hexdigest() != md5.removesuffix(".dir"):
                        raise refusal(
                            missing[md5],
                            "is damaged on the cluster's volume",
                            "Delete it there, and run again.",
                        )
                with atomic_path(cached(md5)) as draft:
                    shutil.move(file, draft)
                    draft.chmod(0o444)

    copy(hashes)
    listings = [cached(md5) for md5 in hashes if md5.endswith(".dir") and cached(md5).exists()]
    copy(entry["md5"] for listing in listings for entry in json.loads(listing.read_bytes()))


def _local_conflict(repo: Repo, submitted: dict[str, Any], run_stages: dict[str, Any]) -> str | None:
    """Local work that putting the results in place would overwrite."""
    local_stages = _stages(LOCK.read_text(encoding="utf-8")) if LOCK.exists() else {}
    if all(local_stages | {"scan": None} != other | {"scan": None} for other in (submitted, run_stages)):
        return str(LOCK)
    # DVC would not notice a user's file inside an output. Removed methods' outputs are deleted too.
    outputs = {*map(str, repo.index.outs), *(out["path"] for out in _outputs(submitted))}
    data_outputs = [Path(path) for path in sorted(outputs) if Path(path).is_relative_to(paths.DATA)]
    if foreign := foreign_files(Study.open().params, Path(), data_outputs):
        return str(next(iter(foreign)))
    with repo.lock:
        for out in repo.index.outs:
            if out.use_cache and out.stage.name != "scan" and out.exists and out.workspace_status():
                return str(out)
    return None


def _check_out(submitted: dict[str, Any]) -> None:
    """Replaces the workspace's outputs with the run's. The old ones stay in DVC's cache."""
    with Repo() as repo, repo.lock:
        for out in repo.index.outs:
            if out.use_cache:
                out.remove()
                if out.hash_info and not out.changed_cache():
                    out.checkout(force=True)
        # Stages that depend on all methods were hashed without the outputs of removed ones, so delete those.
        for path in {out["path"] for out in _outputs(submitted)} - {str(out) for out in repo.index.outs}:
            if Path(path).parent in (paths.PRETRAIN, paths.FINETUNE):
                shutil.rmtree(path, ignore_errors=True)
    git("add", LOCK, paths.METRICS)
