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
def stage(
    name: Literal["scan", "tile", "stain", "label", "pretrain", "finetune", "evaluate"],
    method: Annotated[str | None, typer.Argument(help="For pretrain and finetune.")] = None,
) -> None:
    """Run one stage of the pipeline. `dvc repro` calls this."""
    from histotailor.stages.study import Study

    if (name in ("pretrain", "finetune")) != (method is not None):
        raise typer.BadParameter("pretrain and finetune take a method, and the other stages none")
    sys.path.append(str(Path.cwd()))  # for a _target_ in the study's own folder
    study = Study.open()
    import_module(f"histotailor.stages.{name}").run(study, *filter(None, [method]))


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app()
    except InputError as error:
        from histotailor.terminal import report

        report(error.problems)
        sys.exit(1)
