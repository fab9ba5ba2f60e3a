"""A method's settings, once its own are laid over the study's."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from histotailor.cohort.files import fingerprint
from histotailor.config import Params
from histotailor.evaluation.settings import FinetuneSettings, Protocol
from histotailor.models.settings import COLOUR, EncoderSettings
from histotailor.stages.study import Study
from histotailor.training.settings import Recipe


@dataclass(frozen=True)
class Resolved:
    encoder: EncoderSettings
    pretrain: Recipe
    finetune: FinetuneSettings
    protocols: list[Protocol]


class MethodFacts(NamedTuple):
    """What takes torch to find out."""

    tiles: str  # the set that its task learns from; empty with no task
    needs_ihc: bool
    weights: int


def resolve(params: Params, name: str) -> Resolved:
    if name == COLOUR:  # the baseline is the same in every study
        return Resolved(EncoderSettings(name=COLOUR), Recipe(), FinetuneSettings(), ["linear"])
    method = params.methods[name]
    encoder = method.encoder or params.encoder
    return Resolved(
        # A pretext task teaches the network the scale of the study's tiles.
        encoder.model_copy(update={"mpp": None}) if method.task else encoder,
        Recipe.model_validate(params.pretrain.model_dump() | method.pretrain),
        FinetuneSettings.model_validate(params.finetune.model_dump() | method.finetune),
        list(dict.fromkeys(method.protocols or params.protocols)),
    )


def located(study: Study, encoder: EncoderSettings) -> EncoderSettings:
    """With its checkpoint's path on this machine."""
    path = encoder.checkpoint and str(study.resolve(encoder.checkpoint).absolute())
    return encoder.model_copy(update={"checkpoint": path})


def checkpoint_contents(study: Study, encoder: EncoderSettings) -> list[str]:
    """The fingerprints of its checkpoint's files."""
    if not encoder.checkpoint:
        return []
    path = study.resolve(encoder.checkpoint)
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    return [fingerprint(file, is_slide=True) for file in files]
