"""The commands. Each imports what it needs when it runs, so that the help is instant."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from histotailor.problems import InputError

app = typer.Typer(
    help="Learn from pathology slides with few labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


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
) -> None:
    """Run one stage of the pipeline. `dvc repro` calls this."""
    from histotailor.stages.study import Study

    if (name in ("tile", "stain", "pretrain", "finetune")) != (key is not None):
        raise typer.BadParameter(
            "tile and stain take a set, pretrain and finetune a method, and the rest nothing"
        )
    study, keys = Study.open(), [key] if key else []
    with study.tracker.stage("@".join([name, *keys])):
        import_module(f"histotailor.stages.{name}").run(study, *keys)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app()
    except InputError as error:
        from histotailor.terminal import report

        report(error.problems)
        sys.exit(1)
