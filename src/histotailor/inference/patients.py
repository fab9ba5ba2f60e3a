"""From the areas on a patient's slides to shares, a predominant pattern, and a grade."""

from histotailor.cohort.names import plain

UNFAMILIAR = "unfamiliar"
NOT_TUMOUR = {"nontumour", "nontumor", "normal", "benign", "stroma", "necrosis", "background", "other"}
# Moreira et al. 2020, J Thorac Oncol 15:1599.
GRADES = {"lepidic": 1, "acinar": 2, "papillary": 2}
HIGH_GRADE = {"solid", "micropapillary", "complexglandular", "cribriform"}
HIGH_GRADE_SHARE = 0.2
MOST_UNFAMILIAR, LEAST_TUMOUR = 0.3, 0.02


def shares(areas: dict[str, float]) -> dict[str, float | None]:
    """Of the familiar tissue."""
    total = sum(areas.values()) - areas[UNFAMILIAR]
    return {
        name: round(area / total, 4) if total > 1e-9 else None
        for name, area in areas.items()
        if name != UNFAMILIAR
    }


def assess(areas: dict[str, float]) -> dict[str, object]:
    """`pattern`, `grade` and `note`, and each tumour class's share of the tumour."""
    is_lung = {*GRADES, "solid", "micropapillary"} <= set(map(plain, areas))
    tumours = {
        name: area
        for name, area in areas.items()
        if (
            plain(name) in {*GRADES, *HIGH_GRADE} if is_lung else plain(name) not in {*NOT_TUMOUR, UNFAMILIAR}
        )
    }
    tissue, tumour = sum(areas.values()), sum(tumours.values())
    nothing: dict[str, object] = {"pattern": None, "grade": None}
    if not tissue:
        return nothing | {"note": "no tissue was found"}
    if (left_out := areas[UNFAMILIAR] / tissue) > MOST_UNFAMILIAR:
        return nothing | {"note": f"{left_out:.0%} of the tissue is unfamiliar"}
    if tumour < LEAST_TUMOUR * tissue:
        return nothing | {"note": f"no tumour: under {LEAST_TUMOUR:.0%} of the tissue"}

    pattern, grade, note = max(tumours, key=tumours.__getitem__), None, ""
    if is_lung:
        high = sum(area for name, area in tumours.items() if plain(name) in HIGH_GRADE) / tumour
        grade = 3 if round(high, 9) >= HIGH_GRADE_SHARE else GRADES[plain(pattern)]
        if grade < 3 and not {"complexglandular", "cribriform"} & set(map(plain, areas)):
            note = "the model has no complex glandular class, so the grade may be too low"
    of_tumour = {f"tumour_share_{name}": round(area / tumour, 4) for name, area in tumours.items()}
    return {"pattern": pattern, "grade": grade, "note": note, **of_tumour}
