"""The commands. Each imports what it needs when it runs, so that the help is instant."""

import errno
import os
import re
import shlex
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from histotailor.cluster import commands as cluster
from histotailor.problems import InputError, Problems, refusal
from histotailor.process import tune
from histotailor.study.paths import PER_METHOD, PER_SET, SPLITTABLE, Stage

if TYPE_CHECKING:
    from histotailor.training.hardware import Hardware

UNUSABLE_PATH = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)

app = typer.Typer(
    help="Learn from pathology slides with few labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(cluster.app, name="cluster")


ModelFolder = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model's folder, such as data/models/best.")
]
Slides = Annotated[list[Path], typer.Argument(help="Slides, folders of slides, or slide tables.")]
Out = Annotated[Path, typer.Option(help="The folder to write in.")]
Mpp = Annotated[float | None, typer.Option(min=0.001, help="µm per pixel of files that state none.")]
Stride = Annotated[float, typer.Option(help="The step between tiles, as a share of a tile: 0.5 is finer.")]
Enlarge = Annotated[
    bool, typer.Option("--enlarge", help="Allow slides that are coarser than the model's tiles.")
]
DeviceName = Annotated[Literal["auto", "cpu", "cuda"], typer.Option("--device")]


def _hardware(device: str) -> "Hardware":
    from histotailor.training.hardware import Hardware, usable_cores

    return Hardware(device, usable_cores())


def _end(problems: Problems) -> None:
    from histotailor.models.card import RESEARCH
    from histotailor.terminal import console, report

    report(problems, most=None)
    console.print(RESEARCH)
    raise typer.Exit(bool(problems.blocking()))


@app.command()
def predict(
    model: ModelFolder,
    slides: Slides,
    out: Out,
    mpp: Mpp = None,
    stride: Stride = 1,
    enlarge: Enlarge = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add pictures of what each member looks at.")
    ] = False,
    device: DeviceName = "auto",
) -> None:
    """Map slides with a trained model: an overlay, a table and QuPath annotations for each."""
    from histotailor.commands.predict import predict

    _end(predict(model, slides, out, _hardware(device), mpp, stride, enlarge, explain))


@app.command()
def embed(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A model's or an encoder's folder, or a name such as dinov2."),
    ],
    slides: Slides,
    out: Out,
    mpp: Mpp = None,
    stride: Stride = 1,
    enlarge: Enlarge = False,
    size_um: Annotated[
        float | None,
        typer.Option(min=1, max=10_000, help="A tile's width, instead of the one it was made for."),
    ] = None,
    device: DeviceName = "auto",
) -> None:
    """Write each slide's features and coordinates as HDF5."""
    from histotailor.commands.embed import embed

    _end(embed(model, slides, out, _hardware(device), mpp, stride, enlarge, size_um))


@app.command()
def score(
    model: ModelFolder,
    labels: Annotated[Path, typer.Argument(help="Annotation files, class folders or a table.")],
    out: Out,
    slides: Annotated[Path | None, typer.Option(help="The folder or table of the labelled slides.")] = None,
    alias: Annotated[
        list[str] | None, typer.Option(help="YOURS=THEIRS renames a class; YOURS= drops it.")
    ] = None,
    frame: Annotated[Literal["bounds", "slide"] | None, typer.Option(help="As cohort.frame.")] = None,
    mpp: Mpp = None,
    enlarge: Enlarge = False,
    device: DeviceName = "auto",
) -> None:
    """Score a trained model on your own labels, with intervals."""
    from histotailor.cohort.locations import CohortLocations
    from histotailor.cohort.settings import CohortSettings
    from histotailor.commands.score import score_model

    if any("=" not in pair for pair in alias or ()):
        raise refusal("--alias", "takes YOURS=THEIRS")
    aliases = {name: to or None for name, _, to in (pair.rpartition("=") for pair in alias or ())}
    settings = CohortSettings(mpp=mpp, aliases=aliases, frame=frame, allow_enlarging=enlarge)
    score_model(model, CohortLocations(slides, labels), out, _hardware(device), settings)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE, or ~KEY to remove one.")] = None,
    slides: Annotated[Path | None, typer.Option(help="A folder of slides, or a table.")] = None,
    labels: Annotated[Path | None, typer.Option(help="Annotation files, class folders or a table.")] = None,
    preset: Annotated[
        str | None, typer.Option(help="By default laptop, or with no files of yours, demo.")
    ] = None,
) -> None:
    """Start a study repository. No file is overwritten."""
    from histotailor.commands.init import init

    paths = {key: path for key, path in (("slides", slides), ("labels", labels)) if path}
    init(folder, name := preset or ("laptop" if paths else "demo"), paths, overrides or [])
    typer.echo(f"Made a study with the preset '{name}'. Next: cd {shlex.quote(str(folder))} && dvc repro")


@app.command()
def upgrade(
    keep_encoders: Annotated[
        bool, typer.Option("--keep-encoders", help="Tile and pretrain nothing again.")
    ] = False,
) -> None:
    """Move a study to the release that is installed, and say what will rerun."""
    from histotailor.commands.upgrade import upgrade
    from histotailor.study.study import Study

    upgrade(Study.open(), keep_encoders)


@app.command()
def preset(
    name: Annotated[str, typer.Argument(help="A file of pipelines/, such as laptop.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE, or ~KEY to remove one.")] = None,
) -> None:
    """Write a preset into params.yaml, keeping its comments and your cohort."""
    from histotailor.study.presets import write_preset

    write_preset(name, overrides or [])
    typer.echo(f"params.yaml now holds the preset '{name}'. Run it with `dvc repro`.")


@app.command()
def check(
    overrides: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE, to try a change.")] = None,
) -> None:
    """List every problem of the cohort and its labels, and what a run would do. Nothing is trained."""
    from histotailor.commands.check import check

    raise typer.Exit(not check(overrides or []))


@app.command()
def suggest(
    count: Annotated[int, typer.Option(min=1, max=1000, help="How many tiles.")] = 40,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")] = Path("suggestions"),
    method: Annotated[str | None, typer.Option(help="Whose features to use. By default, the best's.")] = None,
) -> None:
    """Pick the tiles that are most worth labelling next."""
    from histotailor.commands.suggest import suggest
    from histotailor.study.study import Study

    suggest(Study.open(), count, out, method)


@app.command()
def table(out: Annotated[Path, typer.Argument(help="A new CSV file.")]) -> None:
    """Write the folder of slides or tile images as a table, in which to name patients or exclude files."""
    from histotailor.commands.table import write_table
    from histotailor.study.study import Study

    write_table(Study.open(), out)


@app.command()
def pin(release: Annotated[bool, typer.Option("--release", help="Remove the pin.")] = False) -> None:
    """Pin the files that pretraining has used, so that new ones retrain nothing. Again, to add them."""
    from histotailor.commands.pin import pin
    from histotailor.study.study import Study

    pin(Study.open(), release)


@app.command()
def clean() -> None:
    """Clear the store of what the last run did not use, and mend DVC's half-written files."""
    from histotailor.commands.clean import clean
    from histotailor.study.study import Study

    repair()
    clean(Study.open())


@app.command()
def repair() -> None:
    """Mend DVC's half-written files after a kill. The `make` targets do this themselves."""
    from histotailor.study.repair import repair_dvc

    repair_dvc()


@app.command()
def results() -> None:
    """Print the scores of the last run, and where its results are."""
    from histotailor.study.score_table import show

    show()


@app.command()
def compare(
    name: Annotated[str, typer.Argument(help="Put before each row's name, to keep older rows.")] = "",
) -> None:
    """Leave a row for each method in `dvc exp show`. Nothing is trained."""
    from histotailor.commands.compare import compare
    from histotailor.study.study import Study

    repair()
    compare(Study.open(), name)


@app.command()
def fetch(folder: Annotated[Path, typer.Argument(help="Where to put them.")] = Path("weights")) -> None:
    """Download the methods' pretrained weights, for a machine with no network."""
    from histotailor.commands.fetch import fetch
    from histotailor.study.study import Study

    fetch(Study.open(), folder)


@app.command()
def stage(
    name: Stage,
    key: Annotated[str | None, typer.Argument(help="The set of tiles, or the method.")] = None,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="Instead of local.yaml's.")] = None,
    parts: Annotated[
        int, typer.Option(min=1, help="Split masks, tile or stain, and only fill the store.")
    ] = 1,
    part: Annotated[int, typer.Option(min=0, envvar="JOB_COMPLETION_INDEX", help="Which of the parts.")] = 0,
) -> None:
    """Run one stage of the pipeline. `dvc repro` calls this."""
    from histotailor.store import record_use
    from histotailor.study.study import Study

    if (name in (*PER_SET, *PER_METHOD)) != (key is not None):
        raise typer.BadParameter(
            "tile and stain take a set, pretrain, embed and finetune a method, the rest nothing"
        )
    if parts > 1 and name not in SPLITTABLE:
        raise typer.BadParameter("only masks, tile and stain can be split")
    if device == "cuda":  # fail now, though the work may be in the store or need no GPU
        from histotailor.training.device import Device

        Device.choose(device)
    study, keys = Study.open(device, slice(part, None, parts) if parts > 1 else None), [key] if key else []
    with study.tracker.stage("@".join([name, *keys])):
        import_module(f"histotailor.stages.{name}").run(study, *keys)
    if parts == 1:
        record_use(study.resolve(study.local.store), "@".join([name, *keys]))


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    tune()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]  # a terminal may lack µ and ±
    # Unwinding removes drafts. A container's first process would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        from histotailor.terminal import report

        report(error.problems)
        sys.exit(1)
    except Exception as error:
        # Each library has its own kind of error for this, and some wrap it in another.
        if any(re.search("No space left|quota exceeded", str(cause)) for cause in (error, error.__context__)):
            sys.exit(
                "error: the disk is full. Make room (try `histotailor clean`) and run again: no work is lost."
            )
        if isinstance(error, OSError) and error.errno in UNUSABLE_PATH:
            sys.exit(
                f"error: {error.filename}: {error.strerror}. Check the path, and that you may write there."
            )
        raise
