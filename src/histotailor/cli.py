"""The commands. Each imports what it needs when it runs, so that the help is instant."""

import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from histotailor.cluster import commands as cluster
from histotailor.problems import InputError

app = typer.Typer(
    help="Learn from pathology slides with few labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(cluster.app, name="cluster")


@app.command()
def preset(
    name: Annotated[str, typer.Argument(help="A file of pipelines/, such as laptop.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE, or ~KEY to remove one.")] = None,
) -> None:
    """Write a preset into params.yaml, keeping its comments and your cohort."""
    from histotailor.presets import write_preset

    write_preset(name, overrides or [])
    typer.echo(f"params.yaml now holds the preset '{name}'. Run it with `dvc repro`.")


@app.command()
def results() -> None:
    """Print the scores of the last run, and where its results are."""
    from histotailor.stages.results import show

    show()


@app.command()
def compare(
    name: Annotated[str, typer.Argument(help="Put before each row's name, to keep older rows.")] = "",
) -> None:
    """Leave a row for each method in `dvc exp show`. Nothing is trained."""
    from histotailor.compare import compare
    from histotailor.stages.study import Study

    compare(Study.open(), name)


@app.command()
def fetch(folder: Annotated[Path, typer.Argument(help="Where to put them.")] = Path("weights")) -> None:
    """Download the methods' pretrained weights, for a machine with no network."""
    from histotailor.stages.fetch import fetch
    from histotailor.stages.study import Study

    fetch(Study.open(), folder)


@app.command()
def stage(
    name: Literal["scan", "tile", "stain", "label", "pretrain", "finetune", "evaluate", "report", "summary"],
    key: Annotated[str | None, typer.Argument(help="The set of tiles, or the method.")] = None,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="Instead of local.yaml's.")] = None,
    parts: Annotated[int, typer.Option(min=1, help="Split tile or stain, and only fill the store.")] = 1,
    part: Annotated[int, typer.Option(min=0, envvar="JOB_COMPLETION_INDEX", help="Which of the parts.")] = 0,
) -> None:
    """Run one stage of the pipeline. `dvc repro` calls this."""
    from histotailor.stages.study import Study

    if (name in ("tile", "stain", "pretrain", "finetune")) != (key is not None):
        raise typer.BadParameter(
            "tile and stain take a set, pretrain and finetune a method, the rest nothing"
        )
    if parts > 1 and name not in ("tile", "stain"):
        raise typer.BadParameter("only tile and stain can be split")
    if device == "cuda":  # fail now, though the work may be in the store or need no GPU
        from histotailor.training.device import Device

        Device.choose(device)
    study, keys = Study.open(device, slice(part, None, parts) if parts > 1 else None), [key] if key else []
    with study.tracker.stage("@".join([name, *keys])):
        import_module(f"histotailor.stages.{name}").run(study, *keys)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Unwinding removes drafts. A container's first process would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        from histotailor.terminal import report

        report(error.problems)
        sys.exit(1)
