"""Finds which places have which label, cuts them, and deals their patients into folds."""

import json
from functools import partial

import pandas as pd

from histotailor.cohort import agreement, splits
from histotailor.cohort.marks import MARK_COLUMNS, TILING_COLUMNS
from histotailor.problems import Problems, refusal
from histotailor.slides.appearance import familiar_ranges
from histotailor.store import link
from histotailor.study import paths
from histotailor.study.label_tiling import TALLY, VOTE, cut_labelled, latest_shard
from histotailor.study.labelled import SOURCES, SPLITS, STAINS, LabelledInfo
from histotailor.study.sharding import SHARD, build_shards, shard_names
from histotailor.study.sources import mask_store
from histotailor.study.stains import separate_shards
from histotailor.study.study import Study
from histotailor.terminal import console, report
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View


def run(study: Study) -> None:
    params, marks = study.params, pd.read_parquet(paths.LABELS)
    if marks.empty:
        LabelledInfo(size_px=params.tile.size_px).save()
        return

    settings = (params.tile.size_um, params.label, params.seed if params.label.centres else 0)
    rows = marks[["source", "is_slide", "path", *TILING_COLUMNS, "views", *MARK_COLUMNS, "trust"]]
    store, rows = study.store("label"), rows.assign(shard=shard_names(rows))
    cut = partial(cut_labelled, store, mask_store(study), *settings)
    entries = build_shards(study, store, rows, settings, cut)
    for row in rows.drop_duplicates("shard").itertuples():
        link(entries[row.shard] / SHARD, paths.LABELLED / "shards" / f"{row.shard}.arrow")
        link(entries[row.shard] / SHARD, latest_shard(store, row, params.tile.size_um))
    files = paths.shards(paths.LABELLED)
    patients = marks[
        ["source", "patient", "site", "role", "is_slide", "mpp", "ihc_source", "ihc_mpp"]
    ].drop_duplicates("source")
    tiles = Tiles.open(files).only_views(View("he", params.tile.size_px)).index.merge(patients, on="source")

    fix = "Annotate larger areas of tissue, or lower label.min_share or tile.size_um."
    if tiles.empty:
        raise refusal("cohort.labels", "no annotation covers enough of any tile that is not disputed", fix)
    tallies = [json.loads((entry / TALLY).read_bytes()) for entry in entries.values()]
    votes = pd.DataFrame([vote for tally in tallies for vote in tally["votes"]], columns=VOTE)
    problems = Problems(agreement.notes(votes.merge(patients, on="source")) if len(votes) else ())
    for path, count in sorted(item for tally in tallies for item in tally["without_tiles"].items()):
        problems.note(path, f"{count} of its annotations give no tile", fix)
    notes = [str(problem) for problem in problems]
    classes = params.cohort.classes or sorted(set(marks.label))
    unscorable = splits.shortfalls(tiles, classes, params.split)
    for name, note in unscorable.items():
        problems.note(f"class '{name}'", note)
    report(problems)

    splits.folds(tiles, params.split, params.seed).to_parquet(SPLITS, index=False)
    patients.to_parquet(SOURCES, index=False)
    if marks.needs_stains.any():
        separate_shards(study, files, STAINS)
    LabelledInfo(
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
