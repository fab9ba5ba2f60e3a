"""Cuts the labelled tiles, separates their stains, and deals their patients into folds."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from histotailor.cohort import agreement, labelling, splits
from histotailor.cohort.marks import CUT, OWN
from histotailor.cohort.settings import LabelSettings
from histotailor.problems import Problems, refusal
from histotailor.slides.appearance import familiar_ranges, measure_appearance
from histotailor.stages.stain import separate_shards
from histotailor.store import link, seeded_rng
from histotailor.study import paths
from histotailor.study.labelled import PATIENTS, SPLITS, Labelled
from histotailor.study.sources import SHARD, build_shards, open_image, open_section, views_of
from histotailor.study.study import Study
from histotailor.terminal import console, report
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View

TALLY = "tally.json"  # the labels of tiles that have several, and the counts of areas that gave none
VOTE = [*agreement.TILE, "label", "reader"]


def run(study: Study) -> None:
    params, marks = study.params, pd.read_parquet(paths.LABELS)
    if marks.empty:
        Labelled(size_px=params.tile.size_px).save()
        return

    settings = (params.tile.size_um, params.label, params.seed if params.label.centres else 0)
    rows = marks[["source", "is_slide", "path", *CUT, "views", *OWN, "trust"]]
    entries = build_shards(study, study.store("label"), rows, settings, partial(_cut, *settings))
    for name, entry in entries.items():
        link(entry / SHARD, paths.LABELLED / "shards" / f"{name}.arrow")
    files = paths.shards(paths.LABELLED)
    patients = marks[["source", "patient", "site", "role"]].drop_duplicates("source")
    tiles = Tiles.open(files).in_views(View("he", params.tile.size_px)).index.merge(patients, on="source")

    fix = "Annotate larger areas of tissue, or lower label.min_share or tile.size_um."
    if tiles.empty:
        raise refusal("cohort.labels", "no annotation covers enough of any tile that is not disputed", fix)
    tallies = [json.loads((entry / TALLY).read_bytes()) for entry in entries.values()]
    votes = pd.DataFrame([vote for tally in tallies for vote in tally["votes"]], columns=VOTE)
    problems = Problems(agreement.notes(votes.merge(patients, on="source")) if len(votes) else ())
    for path, count in sorted(item for tally in tallies for item in tally["barren"].items()):
        problems.note(path, f"{count} of its annotations give no tile", fix)
    notes = [str(problem) for problem in problems]
    classes = params.cohort.classes or sorted(set(marks.label))
    unscorable = splits.shortfalls(tiles, classes, params.split)
    for name, note in unscorable.items():
        problems.note(f"class '{name}'", note)
    report(problems)

    splits.folds(tiles, params.split, params.seed).to_parquet(SPLITS, index=False)
    patients.to_parquet(PATIENTS, index=False)
    separate_shards(study, files, paths.LABELLED / "stains")
    Labelled(
        classes=classes,
        size_um=marks.size_um.iloc[0],
        size_px=params.tile.size_px,
        synthetic=marks.synthetic.any(),
        split_by=marks.split_by.iloc[0],
        labelling=params.label,
        unscorable=unscorable,
        notes=notes,
        familiar=familiar_ranges(tiles[tiles.role.isin(splits.LEARNING)]),
    ).save()
    console.print(
        "Labelled tiles: " + ", ".join(f"{(tiles.label == name).sum()} {name}" for name in classes) + "."
    )
    study.tracker.log({"tiles": len(tiles), "patients": tiles.patient.nunique(), "classes": len(classes)})


def _cut(
    size_um: float, settings: LabelSettings, seed: int, folder: Path, marks: pd.DataFrame, threads: int
) -> None:
    tally: dict[str, Any] = {"votes": [], "barren": {}}

    def rows(group: pd.DataFrame) -> Iterator[shard.Row]:
        """Of one source, which may have several names."""
        first = group.iloc[0]
        with open_section(first) if first.is_slide else nullcontext(None) as section:
            if section:
                rng = seeded_rng("label", seed, first.source)
                votes, barren = labelling.votes(section.he, group, size_um, settings, rng)
                tally["barren"] |= {first.path: barren} if barren else {}
            else:
                image = open_image(first)
                votes = group.assign(x=image.x, y=image.y)
            if len(votes) > 1:
                votes = votes.assign(source=first.source)[VOTE].drop_duplicates()
                tally["votes"] += votes[votes.duplicated(agreement.TILE, keep=False)].to_numpy().tolist()
                votes = agreement.agreed(votes)
            for x, y, label in zip(votes.x, votes.y, votes.label, strict=True):
                place = {"source": first.source, "path": first.path, "x": x, "y": y, "label": label}
                for view in (views := views_of(first)):
                    pixels = section.read(x, y, size_um, view) if section else image.read(view.size_px)
                    yield (
                        place
                        | shard.image_columns(pixels, True, view.stain)
                        | (measure_appearance(pixels) if view == views[0] else {})
                    )

    every = (row for _, group in marks.groupby("source") for row in rows(group))
    shard.write_tiles(folder / SHARD, every, shard.LABELLED)
    (folder / TALLY).write_text(json.dumps(tally))
