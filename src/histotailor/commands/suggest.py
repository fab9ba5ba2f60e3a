"""`histotailor suggest`: the tiles to label next, for QuPath or as a list."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort import splits
from histotailor.cohort.annotations import qupath
from histotailor.cohort.cohort import Cohort
from histotailor.commands.output.folder import RECORDS, OutputFolder
from histotailor.fingerprint import fingerprint
from histotailor.inference import suggestion
from histotailor.inference.feed import cells_of
from histotailor.models.card import EncoderCard
from histotailor.problems import Problems, refusal
from histotailor.slides.slide import Slide
from histotailor.slides.tissue import Tissue
from histotailor.spreadsheet import read_csv, write_csv
from histotailor.store import Store, digest, seeded_rng
from histotailor.study import paths, scanning
from histotailor.study.features import frozen_features
from histotailor.study.labelled import Labelled
from histotailor.study.methods import method_settings
from histotailor.study.sources import SHARD, build_shards, files_of, open_image, open_section
from histotailor.study.study import Study
from histotailor.terminal import console
from histotailor.tiles import shard
from histotailor.tiles.tiles import Tiles
from histotailor.tiles.view import View
from histotailor.training.device import Device

CANDIDATES = 4096
LEAST_TISSUE = 0.5
PLACE = ["source", "x", "y"]


def suggest(study: Study, count: int, out: Path, method: str | None) -> None:
    if out.exists() and (
        out.is_file() or any(own.name not in (RECORDS, ".gitignore") for own in out.iterdir())
    ):
        raise refusal(out, "is not empty, and may hold labels", "Give another --out.")
    cohort = scanning.examine(study, problems := Problems()).cohort
    problems.stop_if_blocked()
    folder = paths.PRETRAIN / (method := method or _best_method(study))
    if not folder.exists() or not set(cohort.files.source) <= set(files_of(study)) or _labels_changed(cohort):
        raise refusal(f"method '{method}'", "has not run on these files and labels", "Run `dvc repro` first.")
    about, device = Labelled.load(), Device.choose(study.local.device, study.workers)
    view = EncoderCard.load(folder).encoder.view(cohort.size_um, study.params.tile.size_px)
    labelled = about.tiles(view) if about.classes else None
    candidates = _candidates(study, cohort, view, labelled)

    learning = candidates.with_index(candidates.index[candidates.index.role.isin(splits.LEARNING)])
    unseen = candidates.index[candidates.index.role == "test"]
    # Test tiles are drawn at random, so that scores stay those of ordinary tissue.
    share = (cohort.files.drop_duplicates("patient").role == "test").mean()
    picks = unseen.sample(
        min(len(unseen), round(count * share)), random_state=seeded_rng("test", study.params.seed)
    ).assign(guess="")
    if len(learning):
        parts = [
            learning,
            *(
                [labelled.with_index(labelled.index[labelled.index.role.isin(splits.LEARNING)])]
                if labelled
                else []
            ),
        ]
        index = pd.concat([part.index for part in parts], ignore_index=True)
        features = np.concatenate([frozen_features(study, folder, part, device) for part in parts])
        targets = index.target.fillna(-1).to_numpy(int)
        rows, guesses = suggestion.suggest(
            suggestion.reduced(features), targets, index[["site", "patient"]], count - len(picks)
        )
        names = np.array([*about.classes, ""])[guesses[rows]]
        # Where the test patients rotate, each is one.
        picks = pd.concat(
            [index.iloc[rows].assign(guess=np.where(index.role.iloc[rows] == "train", names, "")), picks]
        )
    if picks.empty:
        raise refusal("cohort", "has no unlabelled tile to suggest")
    _write(study, cohort, picks, OutputFolder(out))
    console.print(
        f"{len(picks)} tiles of {picks.patient.nunique()} patients are in {out}, picked by {method}."
    )


def _labels_changed(cohort: Cohort) -> bool:
    columns = ["source", "label", "x", "y", "outline"]
    return digest(pd.read_parquet(paths.LABELS)[columns]) != digest(cohort.labels[columns])


def _best_method(study: Study) -> str:
    """The best on validation tiles, or with no labels the one with the most pretraining."""
    methods = {name: method_settings(study.params, name).encoder for name in study.params.methods}
    names = [name for name, encoder in methods.items() if encoder.stain == "he"]
    if paths.COMPARISON.exists() and len(scores := read_csv(paths.COMPARISON)):
        scores = scores[(scores.split == "validation") & scores.method.isin(names)]
        if len(scores):
            return scores.method[scores.f1.idxmax()]
    return max(
        names,
        key=lambda name: (
            methods[name].pretrained or bool(methods[name].checkpoint),
            bool(study.params.methods[name].task),
        ),
    )


def _candidates(study: Study, cohort: Cohort, view: View, labelled: Tiles | None) -> Tiles:
    """Unlabelled tile images, or random tiles of each slide's grid that touch no label."""
    files = cohort.files[
        (cohort.files.is_slide == cohort.files.is_slide.any()) & (cohort.files.role != "external")
    ]
    files = files[files.is_slide | ~files.source.isin(cohort.labels.source)].drop_duplicates("source")
    files = files.sort_values("source")[:CANDIDATES]
    if files.empty:
        raise refusal("cohort", "has no unlabelled tile to suggest")
    # A power of two, so that a few more slides cut none of the others again.
    settings = (
        study.params.tile.size_um,
        view,
        2 ** int(np.log2(CANDIDATES / len(files))),
        study.params.seed,
    )
    rows = files[["source", "is_slide", "mpp", "mask"]].assign(ihc_source="", ihc_mpp=np.nan)
    store = Store(study.resolve(study.local.store) / "suggest", fingerprint(__name__))
    tiles = Tiles.open(
        [
            entry / SHARD
            for entry in build_shards(study, store, rows, settings, partial(_cut, *settings)).values()
        ]
    )
    index = tiles.index.drop(columns="path").merge(
        files[["source", "path", "is_slide", "mpp", "patient", "site", "role"]]
    )
    taken = np.zeros(len(index), bool)
    for source, own in labelled.index.groupby("source") if labelled else ():
        rows = np.flatnonzero(index.source == source)
        apart = np.abs(index[["x", "y"]].to_numpy()[rows, None] - own[["x", "y"]].to_numpy()).max(2).min(1)
        taken[rows] = apart < 0.5 * study.params.tile.size_um / index.mpp.iloc[rows]
    return tiles.with_index(index[~taken].assign(target=-1))


def _cut(
    size_um: float, view: View, count: int, seed: int, folder: Path, sources: pd.DataFrame, threads: int
) -> None:
    rows = []
    for source in sources.itertuples():
        if source.is_slide:
            with open_section(source) as section:
                cells = cells_of(section.he, Tissue.find(section.he, source.mask), size_um, 1)
                cells = cells[cells.tissue >= LEAST_TISSUE].sample(
                    frac=1, random_state=seeded_rng(seed, source.source)
                )[:count]
                cut = [
                    (x, y, section.read(x, y, size_um, view)) for x, y in zip(cells.x, cells.y, strict=True)
                ]
        else:
            cut = [(0, 0, open_image(source).read(view.size_px))]
        rows += [
            {"source": source.source, "x": x, "y": y} | shard.image_columns(image, lossless=True)
            for x, y, image in cut
        ]
    shard.write_tiles(folder / SHARD, rows, shard.LABELLED)


def _write(study: Study, cohort: Cohort, picks: pd.DataFrame, out: OutputFolder) -> None:
    if not cohort.files.is_slide.any():
        with out.writing("tiles.csv") as draft:
            write_csv(picks.assign(label="")[["path", "label", "patient", "site", "guess"]], draft)
        return
    files = files_of(study)
    for (source, path, mpp), own in picks.groupby(["source", "path", "mpp"]):
        with Slide(files[source], mpp) as slide:
            corners = own[["x", "y"]].to_numpy()
            boxes = shapely.box(*corners.T, *(corners + slide.square_px(study.params.tile.size_um)).T)
            # With no class, a box is no label until somebody gives it one.
            names = [f"suggested: {guess}?" if guess else "suggested" for guess in own.guess]
            features = [
                qupath.feature(box, slide.origin, name=name) for box, name in zip(boxes, names, strict=True)
            ]
            within = Path(*(part for part in Path(path).parts if part not in ("..", "/")))
            with out.writing(f"{within}.geojson") as draft:
                qupath.write(draft, features, slide.path.name, slide.origin)
