"""Cuts the labelled tiles of one slide, or of one bucket of tile images, into a shard."""

import json
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from histotailor.cohort import agreement, labelling
from histotailor.cohort.settings import LabelSettings
from histotailor.slides.appearance import measure_appearance
from histotailor.slides.masks import MaskStore
from histotailor.store import Store, seeded_rng
from histotailor.study.sharding import SHARD
from histotailor.study.sources import open_image, open_slide, views_of
from histotailor.tiles import shard
from histotailor.tiles.view import View

TALLY = "tally.json"  # the labels of tiles that have several, and the counts of areas that gave none
VOTE = [*agreement.TILE, "label", "reader"]


def latest_shard(store: Store, row: Any, size_um: float) -> Path:
    """Where the store keeps the last shard that was cut from the same pixels as this row's."""
    return store.entry((row.shard, row.views, row.mpp, row.ihc_source, row.ihc_mpp, size_um)).with_suffix(
        ".arrow"
    )


def _cut_before(file: Path) -> Callable[[str, int, int, View], shard.Row | None]:
    """Finds a tile's row in that shard, so that a new label reads no old tile from its slide again."""
    table = shard.read(file) if file.exists() else shard.LABELLED.empty_table()
    keys = zip(*(table[column].to_pylist() for column in ("source", "x", "y", "view")), strict=True)
    numbers = {key: number for number, key in enumerate(keys)}

    def find(source: str, x: int, y: int, view: View) -> shard.Row | None:
        number = numbers.get((source, x, y, str(view)))
        return None if number is None else table.slice(number, 1).to_pylist()[0]

    return find


def cut_labelled(
    store: Store,
    masks: MaskStore,
    size_um: float,
    settings: LabelSettings,
    seed: int,
    folder: Path,
    marks: pd.DataFrame,
    files: dict[str, Path],
    threads: int,
) -> None:
    tally: dict[str, Any] = {"votes": [], "without_tiles": {}}
    cut_before = _cut_before(latest_shard(store, next(marks.itertuples()), size_um))

    def rows(group: pd.DataFrame) -> Iterator[shard.Row]:
        """Of one source, which may have several names."""
        first = group.iloc[0]
        with open_slide(files, first) if first.is_slide else nullcontext(None) as slides:
            if slides:
                rng = seeded_rng("label", seed, first.source)
                load_mask = partial(masks.mask, slides.he, first.source, first["mask"])
                votes, without_tiles = labelling.votes(slides.he, load_mask, group, size_um, settings, rng)
                tally["without_tiles"] |= {first.path: without_tiles} if without_tiles else {}
            else:
                image = open_image(files, first.source)
                votes = group.assign(x=image.x, y=image.y)
            if len(votes) > 1:
                votes = votes.assign(source=first.source)[VOTE].drop_duplicates()
                tally["votes"] += votes[votes.duplicated(agreement.TILE, keep=False)].to_numpy().tolist()
                votes = agreement.agreed(votes)
            for x, y, label in zip(votes.x, votes.y, votes.label, strict=True):
                place = {"source": first.source, "path": first.path, "x": x, "y": y, "label": label}
                for view in (views := views_of(first)):
                    if row := cut_before(first.source, x, y, view):
                        yield row | place
                        continue
                    pixels = slides.read(x, y, size_um, view) if slides else image.read(view.size_px)
                    yield (
                        place
                        | shard.image_columns(pixels, True, view.stain)
                        | (measure_appearance(pixels) if view == views[0] else {})
                    )

    every = (row for _, group in marks.groupby("source") for row in rows(group))
    shard.write_tiles(folder / SHARD, every, shard.LABELLED)
    (folder / TALLY).write_text(json.dumps(tally))
