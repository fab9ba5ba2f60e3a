"""`histotailor score`: a trained model on someone else's labels."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from histotailor.cohort import agreement, labelling
from histotailor.cohort.cohort import SCALE_TOLERANCE, Cohort, assemble
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.locations import CohortLocations
from histotailor.cohort.settings import CohortSettings
from histotailor.cohort.survey import PreviousSurvey, survey
from histotailor.commands.output.folder import OutputFolder
from histotailor.evaluation import statistics
from histotailor.evaluation.scores import by_group, probability_columns, score
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import temporary_store
from histotailor.inference.predictor import TilePredictor
from histotailor.inference.slide_places import require_scale, slide_places
from histotailor.models.card import TrainingFiles
from histotailor.models.model import Model
from histotailor.problems import Problems, refusal
from histotailor.slides.image import TileImage
from histotailor.slides.masks import MaskAndGrid
from histotailor.slides.slide import Slide
from histotailor.spreadsheet import write_csv
from histotailor.store import seeded_rng
from histotailor.terminal import console, report
from histotailor.training.hardware import Hardware

SCORES, SUBGROUPS, PREDICTIONS = "scores.csv", "subgroups.csv", "predictions.parquet"
# A model knows its training files, but not the other slides of their patients.
SEEN, UNKNOWN = "seen in training", "overlap unknown"


def score_model(
    folder: Path, places: CohortLocations, out: Path, hardware: Hardware, settings: CohortSettings
) -> None:
    model, problems = Model(folder), Problems()
    card = model.card
    (output := OutputFolder(out)).require_free([SCORES, SUBGROUPS, PREDICTIONS])
    if any(member.encoder.stain == "ihc" for member in card.members):
        raise refusal(folder, "takes IHC, and only H&E can be scored")
    settings = settings.model_copy(update={"classes": card.classes})
    found = survey(
        places, PreviousSurvey(), problems, settings, Inventory(out / name for name in (SCORES, SUBGROUPS))
    )
    cohort = assemble(found, settings, None, 0, card.size_um or np.nan, problems)
    labels, images = cohort.labels, cohort.files[~cohort.files.is_slide]
    for image in images[(images.size_um / (card.size_um or np.nan) - 1).abs() > SCALE_TOLERANCE][
        :1
    ].itertuples():
        problems.block(image.path, f"covers {image.size_um:.0f} µm, and the model's tiles {card.size_um:.0f}")
    if card.size_um and images.size_um.isna().any():
        problems.note(
            "--mpp", f"is not given, so each image is taken to cover the model's {card.size_um:.0f} µm"
        )
    problems.stop_if_blocked()
    files = {file.path: places.locate(file.location, file.is_slide) for file in cohort.files.itertuples()}

    with temporary_store() as store:
        votes, parts = _predict_labelled(TilePredictor(model, store, hardware), cohort, files, settings)
    if not sum(map(len, parts)):
        raise refusal(str(places.labels), "gives no labelled tile")

    keys = {
        "method": card.provenance["method"],
        "protocol": card.protocol,
        "budget": card.budget,
        "fold": card.fold,
    }
    columns = [
        "path",
        "x",
        "y",
        "patient",
        "site",
        "label",
        "predicted",
        *probability_columns(card.classes),
        "unfamiliar",
    ]
    table = pd.concat(filter(len, parts), ignore_index=True)[columns].assign(**keys)
    table["split"] = _overlap(table.patient, cohort.files, TrainingFiles.load(folder), problems)
    scores = score(table, card.classes)
    intervals = [
        statistics.interval_of_one(table[table.split == split], card.classes, name)
        for split, name in zip(scores.split, scores["class"], strict=True)
    ]
    scores = scores.join(pd.DataFrame(intervals, columns=["f1_low", "f1_high"]))
    with output.writing(SCORES) as draft:
        write_csv(scores.assign(synthetic=labels.synthetic.any(), use=card.notice), draft)
    with output.writing(SUBGROUPS) as draft:
        write_csv(by_group(table, cohort.groups, card.classes), draft)
    with output.writing(PREDICTIONS) as draft:
        table.to_parquet(draft, index=False)
    report([*found.noted(), *problems, *agreement.notes(pd.concat(filter(len, votes)))])
    shown = ["split", "class", "f1", "f1_low", "f1_high", "auc", "tiles", "patients"]
    console.print(scores[shown].round(3).to_string(index=False))
    console.print(f"{(table.unfamiliar != '').mean():.0%} of the tiles scored are unfamiliar. {card.notice}")


def _predict_labelled(
    predictor: TilePredictor, cohort: Cohort, files: dict[str, Path], settings: CohortSettings
) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    """Every reader's labels, and the predictions of the undisputed tiles, in a table for each slide."""
    labels, card = cohort.labels, predictor.model.card
    votes = [labels[~labels.is_slide].assign(x=0, y=0)]
    tiles = agreement.agreed(votes[0])
    images = [files[path] for path in tiles.path]
    places = PlacesToEmbed.by_content(
        tiles.source, lambda row, view: TileImage(images[row]).read(view.size_px)
    )
    parts = [predictor.predict(tiles, places, "Tile images")]
    for source, marks in labels[labels.is_slide].groupby("source"):
        first = marks.iloc[0]
        with Slide(files[first.path], first.mpp) as slide:
            size_um = require_scale(
                slide, card.size_um, max(predictor.model.sizes_px), settings.allow_enlarging
            )
            rng = seeded_rng("label", card.provenance["seed"], source)  # as in the model's study
            load_mask = partial(MaskAndGrid.find, slide, first["mask"], size_um)
            of_slide, _ = labelling.votes(slide, load_mask, marks, size_um, card.labelling, rng)
            votes.append(of_slide.assign(**first[["source", "path", "patient", "site"]]))
            tiles = agreement.agreed(votes[-1])
            places = slide_places(slide, source, size_um, tiles[["x", "y"]].to_numpy())
            parts.append(predictor.predict(tiles, places, slide.path.name))
    return votes, parts


def _overlap(
    patients: pd.Series, files: pd.DataFrame, training: TrainingFiles | None, problems: Problems
) -> np.ndarray:
    """SEEN for the tiles of each patient of whom the model learnt from any file, and UNKNOWN for the rest."""
    is_seen = patients.isin(files.patient[files.source.isin(training.sources if training else ())])
    if is_seen.any():
        cause = f"{patients[is_seen].nunique()} of the {patients.nunique()} patients were {SEEN}"
        problems.note("labels", f"{cause}, so their scores are too high", "They are scored apart.")
    if not is_seen.all():
        cause = (
            f"the overlap with the model's training is unknown for {patients[~is_seen].nunique()} patients"
        )
        why = "It may have learnt from their other files." if training else "It has no list of its files."
        problems.note("labels", cause, why)
    return np.where(is_seen, SEEN, UNKNOWN)
