"""Keeps the user's files out of the stages' outputs, which DVC empties before it runs a stage."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from histotailor.models.settings import COLOUR
from histotailor.problems import Problem, some_of
from histotailor.store import RECORDS
from histotailor.study import paths
from histotailor.study.config import Local, Params

DVC_LOCK = "dvc.lock"
# The one list of the files that stages write. A study has a copy as data/.dvcignore.
NOT_WRITTEN = Path(__file__).parents[1] / "template/data/_dvcignore"
# Half-written files of ours and DVC's, and what a file browser or a spreadsheet leaves behind.
LITTER = re.compile(
    r"\.[0-9a-f]{32}\.draft|\.[\w-]{16,}\.tmp|\.DS_Store|Thumbs\.db|desktop\.ini|(\._|\.nfs|~\$|\.~lock).*"
)
EMPTIED = "which DVC empties whenever its stage runs"


def outputs(params: Params, folder: Path) -> list[Path]:
    """Those that dvc.yaml declares, for the study in `folder`."""
    return [
        folder / output
        for output in (
            *paths.OUTPUTS,
            *(parent / name for parent in (paths.TILES, paths.STAINS) for name in paths.SETS),
            *(parent / name for parent in (paths.PRETRAIN, paths.FEATURES) for name in params.methods),
            *(paths.FINETUNE / name for name in (*params.methods, COLOUR)),
        )
    ]


def endangered(params: Params, local: Local, folder: Path, root: Path) -> list[Problem]:
    """The user's files that a run in `folder` would delete. The paths in its settings start from `root`."""
    stage_outputs = outputs(params, folder)
    named = {
        "cohort.slides": params.cohort.slides,
        "cohort.labels": params.cohort.labels,
        **{f"local.yaml: {key}": getattr(local, key) for key in ("slides", "labels", "weights", "store")},
        **{f"methods.{name}": params.encoder_of(name).weights_path for name in params.methods},
    }
    problems = inputs_within(
        stage_outputs, ((key, root / Path(path).expanduser()) for key, path in named.items() if path)
    )
    # Before the first run nothing there is ours, whatever its name.
    traces = (folder / DVC_LOCK, folder / paths.CODES, root / Path(local.store).expanduser() / RECORDS)
    for output, files in foreign_files(params, folder, stage_outputs, any(map(Path.exists, traces))).items():
        cause = f"is an output, {EMPTIED}, and the pipeline did not write {some_of(files)}"
        problems.append(Problem(output, cause, "Move what is yours to another folder. Nothing was deleted."))
    return problems


def foreign_files(
    params: Params, folder: Path, stage_outputs: Iterable[Path], has_run: bool = True
) -> dict[Path, list[Path]]:
    """The outputs that hold files which no stage wrote, with those files."""
    is_written = _written_by_stages(params, folder) if has_run else lambda _: False
    found = {output: [file for file in _entries(output) if not is_written(file)] for output in stage_outputs}
    return {output: files for output, files in found.items() if files}


def inputs_within(stage_outputs: Iterable[Path], inputs: Iterable[tuple[str, Path]]) -> list[Problem]:
    """Of inputs, each with what names it: those that lie in an output, once symbolic links are followed."""
    prefixes = {os.path.realpath(output) + os.sep: output for output in stage_outputs}
    every_prefix, problems = tuple(prefixes), []
    for where, path in inputs:
        if (real := os.path.realpath(path) + os.sep).startswith(every_prefix):
            output = next(output for prefix, output in prefixes.items() if real.startswith(prefix))
            cause = f"{path} lies in the output {output}, {EMPTIED}"
            problems.append(Problem(where, cause, "Move or copy it to another folder, and name it there."))
    return problems


def _written_by_stages(params: Params, folder: Path) -> Callable[[Path], bool]:
    """Tells by a file's path whether a stage wrote it."""
    not_written = cache(GitIgnoreSpec.from_lines(NOT_WRITTEN.read_text().splitlines()).match_file)
    # The files of a removed method stay until the stages that follow it have run again.
    lock = (folder / DVC_LOCK).read_text(errors="replace") if (folder / DVC_LOCK).is_file() else ""
    methods = {*params.methods, COLOUR, *re.findall(r"finetune@([\w-]+)", lock)}
    methods |= {entry.name for entry in folder.glob(f"{paths.FINETUNE}/*")}
    folders = {output for output in outputs(params, folder) if not output.suffix}

    def is_written(file: Path) -> bool:
        within = file.relative_to(folder / paths.DATA)
        if file in folders or any(map(not_written, (within, *within.parents[:-1]))):
            return False
        is_member = file.suffix == ".safetensors" and file.is_relative_to(folder / paths.MODELS)
        return not is_member or file.name.partition(".")[0] in methods

    return is_written


def _entries(output: Path) -> Iterator[Path]:
    """The files and links within it, or itself if it is a file."""
    if output.is_file():
        yield output
    for parent, folders, names in os.walk(output):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(names + links) if not LITTER.fullmatch(name))
