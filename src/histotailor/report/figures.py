"""The figures. Each takes rows of the results, with an `entry` column that names the method."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from histotailor.evaluation.scores import class_indices, confusion, divide_or_nan
from histotailor.report.palette import COLOURS

STANDINGS = {"winner": COLOURS[1], "leader": COLOURS[1], "behind": COLOURS[7]}
MOST_PANELS = 12
MOST_ANNOTATED = 10
LEGEND: dict[str, Any] = {"loc": "outside lower center", "ncols": 5, "frameon": False}
STYLE = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a class's name is text, dollar signs and all
    "svg.hashsalt": "histotailor",
    "pdf.fonttype": 42,
}


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield


def save(figure: Figure, stem: Path, synthetic: bool) -> bytes:
    """Writes it as SVG and PDF, and returns the SVG."""
    if synthetic:
        figure.suptitle("Synthetic cohort", x=0.995, ha="right", fontsize=8, color=COLOURS[1])
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # or else each file would be laid out and drawn twice
    figure.savefig(stem.with_suffix(".svg"), metadata={"Date": None})
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    return stem.with_suffix(".svg").read_bytes()


def _shortened(name: str) -> str:
    return name if len(name) <= 28 else name[:27] + "…"


def _panels(
    count: int, columns: int, width: float, height: float, **shared: Any
) -> tuple[Figure, list[Axes]]:
    count, columns = min(count, MOST_PANELS), min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((1 + width * columns, 0.4 + height * rows))
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for spare in axes[count:]:
        spare.remove()
    return figure, list(axes[:count])


def intervals(comparison: pd.DataFrame, score: str) -> Figure:
    rows = comparison.sort_values("f1")
    figure, (axis,) = _panels(1, 1, 6.5, 0.4 + 0.24 * len(rows))
    colours = [STANDINGS.get(standing, COLOURS[0]) for standing in rows.standing]
    axis.hlines(range(len(rows)), rows.low, rows.high, colours)
    axis.scatter(rows.f1, range(len(rows)), c=colours, zorder=3)
    axis.set(yticks=range(len(rows)), yticklabels=rows.entry, xlabel=f"{score}, with its 95% interval")
    axis.set_ylim(-0.6, len(rows) - 0.4)
    axis.grid(axis="x", alpha=0.3)
    return figure


def against_labels(scores: pd.DataFrame, score: str) -> Figure:
    """F1 against the number of labels, in a panel for each protocol. A method has one style in all."""
    figure, axes = _panels(
        scores.protocol.nunique(), 3, 6.5 / min(scores.protocol.nunique(), 2.2), 3.4, sharey=True
    )
    methods = list(scores.method.unique())
    lines: dict[str, Any] = {}
    ticks = scores.groupby("budget").labels.mean()
    for axis, (protocol, panel) in zip(axes, scores.groupby("protocol", sort=False), strict=True):
        for method, rows in panel.groupby("method", sort=False):
            curve = rows.groupby("budget").f1.agg(["mean", "std"]).join(ticks).sort_values("labels")
            cycle, number = divmod(methods.index(method), len(COLOURS))
            line_style: dict[str, Any] = {
                "color": COLOURS[number],
                "marker": "os^D"[cycle % 4],
                "linestyle": ("-", "--")[cycle % 2],
            }
            lines[method] = axis.errorbar(
                curve.labels, curve["mean"], curve["std"], ms=4, elinewidth=0.6, **line_style
            )
        axis.set(xscale="log", title=protocol, xlabel="labels")
        axis.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
        axis.minorticks_off()
    axes[0].set_ylabel(f"{score}, mean ± SD")
    figure.legend(list(lines.values()), list(lines), **LEGEND)
    return figure


def boxes(scores: pd.DataFrame) -> Figure:
    """For each class, each entry's F1 over the folds."""
    names = list(scores.entry.unique())
    figure, axes = _panels(scores["class"].nunique(), 4, 2, 0.7 + 0.17 * len(names), sharey=True)
    for axis, (name, rows) in zip(axes, scores.groupby("class", sort=False), strict=False):
        folds = [rows.f1[rows.entry == entry].dropna() for entry in names]
        axis.boxplot(
            folds, orientation="horizontal", whis=(0, 100), widths=0.6, medianprops={"color": COLOURS[1]}
        )
        axis.set(title=_shortened(name), xlabel="F1", yticks=range(1, len(names) + 1), yticklabels=names)
        axis.set_ylim(len(names) + 0.6, 0.4)
    return figure


def confusions(predictions: dict[str, pd.DataFrame], classes: list[str]) -> Figure:
    figure, axes = _panels(
        len(predictions), 2 if len(predictions) == 4 else 3, 2.7, 2.8, sharex=True, sharey=True
    )
    for axis, (entry, rows) in zip(axes, predictions.items(), strict=False):
        counts = confusion(
            class_indices(rows.label, classes), class_indices(rows.predicted, classes), len(classes)
        )
        shares = divide_or_nan(counts, counts.sum(1, keepdims=True))
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        for (row, column), share in np.ndenumerate(shares) if len(classes) <= MOST_ANNOTATED else ():
            if share > 0:
                colour = "white" if share > 0.55 else "black"
                axis.text(column, row, f"{share:.0%}"[:-1], ha="center", va="center", color=colour, size=8)
        step = math.ceil(len(classes) / 20)
        ticks, labels = range(0, len(classes), step), [_shortened(name) for name in classes[::step]]
        axis.set(title=entry, yticks=ticks, yticklabels=labels)
        axis.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor")
    figure.supxlabel("predicted", size=9)
    figure.supylabel("label", size=9)
    return figure


def losses(histories: dict[str, pd.DataFrame]) -> Figure:
    figure, axes = _panels(len(histories), 4, 2, 1.8)
    for axis, (method, history) in zip(axes, histories.items(), strict=False):
        for column, label, colour in zip(
            ("loss", "validation_loss"), ("training", "validation"), COLOURS, strict=False
        ):
            if column in history:
                axis.plot(history.epoch, history[column], ".-", color=colour, label=label)
        axis.set(title=method, xlabel="epoch")
        axis.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes[0].set_ylabel("loss")
    axes[0].legend(frameon=False)
    return figure
