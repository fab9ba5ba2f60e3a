"""The tables of `predict`: a row for each slide, and one for each patient."""

from collections.abc import Mapping

import pandas as pd
from pydantic import BaseModel

from histotailor.cohort.names import patient_key, respell
from histotailor.cohort.settings import UNFAMILIAR
from histotailor.inference import patients
from histotailor.models.card import ModelCard


class SlideSummary(BaseModel):
    """What the tables need to know of one slide's map."""

    slide: str  # its path
    source: str  # its fingerprint; empty if it could not be read
    patient: str
    key: str  # of the model and the options
    error: str = ""
    areas: dict[str, float] = {}
    doubts: list[str] = []  # warnings about its tissue mask
    counts: bool = True  # towards its patient


def summaries(records: Mapping[str, SlideSummary], card: ModelCard, key: str) -> dict[str, pd.DataFrame]:
    """The tables `slides` and `patients`. A record with another key is left out, and so is its grade."""
    slides = pd.DataFrame(
        {"slide": name, "patient": record.patient * record.counts}
        | (
            {"error": record.error}
            if record.error
            else _areas(record.areas) | {"doubts": ", ".join(record.doubts)}
        )
        for name, record in records.items()
        if record.key == key
    )
    counted = pd.Series(
        {name: record.patient for name, record in records.items() if record.counts}, dtype="str"
    )
    rows = []
    for patient, names in counted.index.groupby(respell(counted, patient_key)).items():
        of_patient = [records[name] for name in names]
        if any(record.key == key for record in of_patient):
            rows.append({"patient": patient} | _patient(of_patient, card, key))
    rows.sort(key=lambda row: str(row["patient"]))
    table = pd.DataFrame(rows, columns=None if rows else ["patient", "slides", "pattern", "grade", "note"])
    tables = {"slides": slides, "patients": table.astype({"grade": "Int64", "pattern": "str"})}
    return {name: table.assign(use=card.notice) for name, table in tables.items()}


def _patient(records: list[SlideSummary], card: ModelCard, key: str) -> dict[str, object]:
    # A copy counts once.
    every = {record.source or record.slide for record in records}
    mapped = {record.source: record for record in records if record.key == key and not record.error}
    areas = {
        name: sum(record.areas[name] for record in mapped.values()) for name in (*card.classes, UNFAMILIAR)
    }
    if not (lacking := [record for record in records if record.source not in mapped]):
        result = patients.assess(areas, card.tumour_classes)
        if any(areas.values()) and any(record.doubts for record in mapped.values()):
            result["note"] = "; ".join(
                filter(None, [str(result["note"]), "a slide's tissue mask is in doubt"])
            )
    elif all(record.key != key for record in lacking):
        result = patients.no_grade("a slide was mapped with another model, stride or release: map it again")
    else:
        result = patients.no_grade("a slide could not be mapped")
    return {"slides": len(every)} | result | _areas(areas)


def _areas(areas: dict[str, float]) -> dict[str, object]:
    shares = {f"share_{name}": share for name, share in patients.shares(areas).items()}
    return {**{f"mm2_{name}": round(area, 4) for name, area in areas.items()}, **shares}
