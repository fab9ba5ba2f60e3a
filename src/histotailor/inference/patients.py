"""From the areas on a patient's slides to shares, a predominant pattern, and a grade."""

from collections.abc import Collection

from histotailor.cohort.names import name_key
from histotailor.cohort.settings import UNFAMILIAR
from histotailor.problems import some_of

# Moreira et al. 2020, J Thorac Oncol 15:1599.
GRADES = {"lepidic": 1, "acinar": 2, "papillary": 2}
HIGH_GRADE = {"solid", "micropapillary", "complexglandular", "cribriform"}
HIGH_GRADE_SHARE = 0.2
MOST_UNFAMILIAR, LEAST_TUMOUR = 0.3, 0.02
# The names that need no cohort.tumour_classes.
TUMOUR = {*GRADES, *HIGH_GRADE, "tumour", "tumor", "cancer", "carcinoma", "adenocarcinoma", "malignant"}
NOT_TUMOUR = {"nontumour", "nontumor", "normal", "benign", "stroma", "necrosis", "background", "other"}


def shares(areas: dict[str, float]) -> dict[str, float | None]:
    """Of the familiar tissue."""
    total = sum(areas.values()) - areas[UNFAMILIAR]
    return {
        name: round(area / total, 4) if total > 1e-9 else None
        for name, area in areas.items()
        if name != UNFAMILIAR
    }


def no_grade(note: str) -> dict[str, object]:
    return {"pattern": None, "grade": None, "note": note}


def assess(areas: dict[str, float], tumour_classes: Collection[str] | None = None) -> dict[str, object]:
    """`pattern`, `grade` and `note`, and each tumour class's share of the tumour."""
    if not (tissue := sum(areas.values())):
        return no_grade("no tissue was found")
    if tumour_classes is None:
        if unknown := [name for name in areas if name_key(name) not in {*TUMOUR, *NOT_TUMOUR, UNFAMILIAR}]:
            fix = "set cohort.tumour_classes in the model's study, and run it again"
            return no_grade(f"the model does not say whether {some_of(unknown)} is tumour: {fix}")
        tumour_classes = [name for name in areas if name_key(name) in TUMOUR]
    tumours = {name: areas[name] for name in tumour_classes}
    tumour, kinds = sum(tumours.values()), set(map(name_key, tumours))
    if (left_out := areas[UNFAMILIAR] / tissue) > MOST_UNFAMILIAR:
        return no_grade(f"{left_out:.0%} of the tissue is unfamiliar")
    if tumour < LEAST_TUMOUR * tissue:
        return no_grade(f"no tumour: under {LEAST_TUMOUR:.0%} of the tissue")

    pattern, grade, note = max(tumours, key=tumours.__getitem__), None, ""
    if {*GRADES, "solid", "micropapillary"} <= kinds:
        high = sum(area for name, area in tumours.items() if name_key(name) in HIGH_GRADE) / tumour
        if name_key(pattern) not in {*GRADES, *HIGH_GRADE}:
            note = f"the IASLC grade does not cover a tumour that is mostly {pattern}"
        else:
            grade = 3 if round(high, 9) >= HIGH_GRADE_SHARE else GRADES.get(name_key(pattern), 3)
        if grade in (1, 2) and not {"complexglandular", "cribriform"} & kinds:
            note = "the model has no complex glandular class, so the grade may be too low"
    of_tumour = {f"tumour_share_{name}": round(area / tumour, 4) for name, area in tumours.items()}
    return {"pattern": pattern, "grade": grade, "note": note, **of_tumour}
