"""The parameters that name classes, in the cohort's own spelling."""

from typing import NamedTuple

from histotailor.cohort.names import name_key
from histotailor.evaluation.scores import MACRO
from histotailor.evaluation.settings import SamplingSettings
from histotailor.problems import Problems, some_of
from histotailor.study.config import Params


class ClassNames(NamedTuple):
    sampling: SamplingSettings
    empty: str | None  # the class of a cluster with no label
    headline: str
    tumour_classes: list[str] | None


def resolve_class_names(params: Params, classes: list[str], problems: Problems) -> ClassNames:
    """A preset may name classes that a cohort lacks. That is noted, and has no effect."""
    known = {name_key(name): name for name in classes}

    def spelt(name: str, key: str) -> str:
        if name_key(name) not in known:
            problems.note(key, f"'{name}' is not a class of this cohort, so it has no effect there")
        return known.get(name_key(name), "")

    given = params.sampling
    pairs = [[spelt(name, "sampling.undersample") for name in pair] for pair in given.undersample.items()]
    ratio = {spelt(name, "sampling.ratio"): share for name, share in given.ratio.items()}
    if ratio and (left_out := [name for name in classes if name not in ratio]):
        problems.block(
            "sampling.ratio", f"gives no share to '{left_out[0]}'", "Add it, or set the ratio to {}."
        )
    sampling = given.model_copy(update={"undersample": dict(filter(all, pairs)), "ratio": ratio})
    empty = params.cluster.empty and spelt(params.cluster.empty, "cluster.empty")
    headline = known.get(name_key(params.headline), MACRO)
    if name_key(params.headline) not in (*known, MACRO):
        problems.block(
            "headline", f"'{params.headline}' is not a class of this cohort", "Name one, or macro."
        )
    tumours = params.cohort.tumour_classes
    for name in (name for name in tumours or () if name_key(name) not in known):
        fix = f"Choose among {some_of(classes, 10)}, or add it to cohort.classes."
        problems.block("cohort.tumour_classes", f"'{name}' is not a class of this cohort", fix)
    tumours = tumours and [name for name in classes if name_key(name) in map(name_key, tumours)]
    return ClassNames(sampling, empty or None, headline, tumours)
