"""`histotailor suggest`: the tiles to label next, for QuPath or as a list."""

from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from histotailor.cohort import splits
from histotailor.cohort.annotations import qupath
from histotailor.cohort.cohort import Cohort
from histotailor.commands.output.folder import RECORDS, OutputFolder
from histotailor.inference import suggestion
from histotailor.problems import Problems, refusal
from histotailor.slides.masks import MaskAndGrid
from histotailor.slides.slide import Slide
from histotailor.spreadsheet import read_csv, write_csv
from histotailor.store import digest, seeded_rng
from histotailor.study import paths, scanning
from histotailor.study.features import MethodFeatures
from histotailor.study.labelled import LabelledInfo
from histotailor.study.methods import method_settings
from histotailor.study.sources import mask_store, source_files
from histotailor.study.study import Study
from histotailor.terminal import console

CANDIDATES = 4096
LEAST_TISSUE = 0.5


def suggest(study: Study, count: int, out: Path, method: str | None) -> None:
    if out.exists() and (
        out.is_file() or any(entry.name not in (RECORDS, ".gitignore") for entry in out.iterdir())
    ):
        raise refusal(out, "is not empty, and may hold labels", "Give another --out.")
    cohort = scanning.examine(study, problems := Problems()).cohort
    problems.stop_if_blocked()
    folder = paths.PRETRAIN / (method := method or _best_method(study))
    if (
        not folder.exists()
        or not set(cohort.files.source) <= set(source_files(study))
        or _labels_changed(cohort)
    ):
        raise refusal(f"method '{method}'", "has not run on these files and labels", "Run `dvc repro` first.")
    about = LabelledInfo.load()
    labelled = about.tiles().index if about.classes else pd.DataFrame(columns=["source", "x", "y", "role"])
    candidates = _candidates(study, cohort, labelled)
    learning, unseen = (
        candidates[candidates.role.isin(splits.LEARNING)],
        candidates[candidates.role == "test"],
    )

    # Test tiles are drawn at random, so that scores stay those of ordinary tissue.
    share = (cohort.files.drop_duplicates("patient").role == "test").mean()
    picks = unseen.sample(
        min(len(unseen), round(count * share)), random_state=seeded_rng("test", study.params.seed)
    ).assign(guess="")
    if len(learning):
        index = pd.concat(
            filter(len, [learning, labelled[labelled.role.isin(splits.LEARNING)]]), ignore_index=True
        )
        features = MethodFeatures(study, method, folder, cohort.size_um).of_tiles(index.assign(ihc_source=""))
        targets = index.target.to_numpy(int)
        rows, guesses = suggestion.suggest(
            suggestion.principal_components(features), targets, index[["site", "patient"]], count - len(picks)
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


def _candidates(study: Study, cohort: Cohort, labelled: pd.DataFrame) -> pd.DataFrame:
    """Unlabelled tile images, or random tiles of each slide's grid that touch no label."""
    files = cohort.files[
        (cohort.files.is_slide == cohort.files.is_slide.any()) & (cohort.files.role != "external")
    ]
    files = files[files.is_slide | ~files.source.isin(cohort.labels.source)].drop_duplicates("source")
    files = files.sort_values("source")[:CANDIDATES].assign(target=-1)
    if files.empty:
        raise refusal("cohort", "has no unlabelled tile to suggest")
    about = files[["source", "path", "is_slide", "mpp", "patient", "site", "role", "target"]]
    if not files.is_slide.any():
        return about.assign(x=0, y=0)
    masks, labelled_rows, parts = mask_store(study), labelled.groupby("source").indices, []
    for slide in files.itertuples():
        if not (file := masks.find_file(slide.source, slide.mpp, slide.mask)):
            raise refusal(slide.path, "has no tissue mask here", "Run `dvc repro` first.")
        grid, rng = MaskAndGrid.load(file).grid, seeded_rng(study.params.seed, slide.source)
        # The order is each slide's own, so that more slides only shorten the list and embed nothing again.
        cells = grid[grid.tissue >= LEAST_TISSUE].sample(frac=1, random_state=rng)[: CANDIDATES // len(files)]
        taken = labelled[["x", "y"]].iloc[labelled_rows.get(slide.source, [])].to_numpy(float)
        apart = np.abs(cells[["x", "y"]].to_numpy()[:, None] - taken).max(2).min(1, initial=np.inf)
        parts.append(
            cells.loc[apart >= 0.5 * study.params.tile.size_um / slide.mpp, ["x", "y"]].assign(
                source=slide.source
            )
        )
    return pd.concat(parts).merge(about)


def _write(study: Study, cohort: Cohort, picks: pd.DataFrame, out: OutputFolder) -> None:
    if not cohort.files.is_slide.any():
        with out.writing("tiles.csv") as draft:
            write_csv(picks.assign(label="")[["path", "label", "patient", "site", "guess"]], draft)
        return
    files = source_files(study)
    for (source, path, mpp), of_slide in picks.groupby(["source", "path", "mpp"]):
        with Slide(files[source], mpp) as slide:
            corners = of_slide[["x", "y"]].to_numpy()
            boxes = shapely.box(*corners.T, *(corners + slide.square_px(study.params.tile.size_um)).T)
            # With no class, a box is no label until somebody gives it one.
            names = [f"suggested: {guess}?" if guess else "suggested" for guess in of_slide.guess]
            features = [
                qupath.feature(box, slide.origin, name=name) for box, name in zip(boxes, names, strict=True)
            ]
            within = Path(*(part for part in Path(path).parts if part not in ("..", "/")))
            with out.writing(f"{within}.geojson") as draft:
                qupath.write(draft, features, slide.path.name, slide.origin)
