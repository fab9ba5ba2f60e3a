"""`predict`, `embed` and `score`. Each imports what it needs when it runs, so that the help is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from histotailor.problems import Problems, refusal

if TYPE_CHECKING:
    from histotailor.training.device import Device

app = typer.Typer()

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
Where = Annotated[Literal["auto", "cpu", "cuda"], typer.Option("--device")]


def _device(name: str) -> "Device":
    from joblib import cpu_count

    from histotailor.training.device import Device

    return Device.choose(name, cpu_count())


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
    explain: Annotated[bool, typer.Option("--explain", help="Add each member's signed Grad-CAM.")] = False,
    device: Where = "auto",
) -> None:
    """Map slides with a trained model: an overlay, a table and QuPath annotations for each."""
    from histotailor.use.predict import predict

    _end(predict(model, slides, out, _device(device), mpp, stride, enlarge, explain))


@app.command()
def embed(
    model: ModelFolder,
    slides: Slides,
    out: Out,
    mpp: Mpp = None,
    stride: Stride = 1,
    enlarge: Enlarge = False,
    device: Where = "auto",
) -> None:
    """Write each slide's features and coordinates as HDF5."""
    from histotailor.use.embed import embed

    _end(embed(model, slides, out, _device(device), mpp, stride, enlarge))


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
    device: Where = "auto",
) -> None:
    """Score a trained model on your own labels, with intervals."""
    from histotailor.cohort.places import Places
    from histotailor.cohort.settings import CohortSettings
    from histotailor.use.score import score_model

    if any("=" not in pair for pair in alias or ()):
        raise refusal("--alias", "takes YOURS=THEIRS")
    aliases = {name: to or None for name, _, to in (pair.rpartition("=") for pair in alias or ())}
    settings = CohortSettings(mpp=mpp, aliases=aliases, frame=frame, allow_enlarging=enlarge)
    score_model(model, Places(slides, labels), out, _device(device), settings)
