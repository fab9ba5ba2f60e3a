"""The `cluster` commands. Each imports what it needs when it runs, so that the help is instant."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from histotailor.cluster.client import Client

app = typer.Typer(help="Run the pipeline on Kubernetes.", no_args_is_help=True)

Run = Annotated[str | None, typer.Argument(help="A run's name. By default, the last one from this clone.")]
Everything = Annotated[bool, typer.Option("--all", help="Bring the tiles home too.")]


def _client() -> "Client":
    from histotailor.cluster.client import Client
    from histotailor.study.repair import repair_dvc
    from histotailor.study.study import Study

    repair_dvc()
    return Client(Study.open())


@app.command()
def train(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the manifests. Contact nothing.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the run is submitted.")] = False,
    everything: Everything = False,
) -> None:
    """Run what is out of date, each stage a Job, and bring the results home."""
    if dry_run:
        _client().print_manifests()
    else:
        _client().train(detach, everything)


@app.command()
def attach(run: Run = None, everything: Everything = False) -> None:
    """Show a run's log from its start, follow it, and bring its results home."""
    _client().attach(run, everything)


@app.command()
def fetch(run: Run = None, everything: Everything = False) -> None:
    """Bring a finished run's results home."""
    _client().fetch(run, everything)


@app.command("list")
def list_runs() -> None:
    """List the runs on the cluster's volume."""
    _client().list_runs()


@app.command()
def cancel(run: Run = None) -> None:
    """Stop a run. Its finished work is kept for the next."""
    _client().cancel(run)


@app.command()
def remove(run: Annotated[str, typer.Argument(help="A run's name.")]) -> None:
    """Delete an ended run's snapshot and logs from the volume. The store and DVC's cache keep its work."""
    _client().remove(run)


@app.command(hidden=True)
def drive(run: str) -> None:
    from histotailor.cluster.driver import drive

    drive(run)


@app.command(hidden=True)
def identity() -> None:
    from histotailor.cluster.snapshot import identity

    typer.echo(identity())
