"""A method's settings, once its own are laid over the study's."""

from dataclasses import dataclass

from histotailor.models.settings import COLOUR, EncoderSettings
from histotailor.protocols.registry import PROTOCOLS
from histotailor.protocols.settings import FinetuneSettings, ProtocolName
from histotailor.study.config import Params
from histotailor.training.settings import Recipe


@dataclass(frozen=True)
class MethodSettings:
    encoder: EncoderSettings
    has_task: bool
    pretrain: Recipe
    finetune: FinetuneSettings
    protocols: list[ProtocolName]

    @property
    def trains_encoder(self) -> bool:
        """Whether one of its protocols needs the labelled tiles' pixels."""
        return any(PROTOCOLS[name].trains_encoder for name in self.protocols)

    @property
    def has_frozen_protocol(self) -> bool:
        return not all(PROTOCOLS[name].trains_encoder for name in self.protocols)

    @property
    def fits_on_unlabelled(self) -> bool:
        """Whether one of its protocols needs the features of unlabelled patches."""
        return any(PROTOCOLS[name].needs_unlabelled for name in self.protocols)

    def learns_unlabelled(self, protocol: str) -> bool:
        return self.has_task or self.encoder.is_whitened or PROTOCOLS[protocol].needs_unlabelled


def method_settings(params: Params, name: str) -> MethodSettings:
    if name == COLOUR:  # the baseline is the same in every study, but learns from as many labels as the rest
        finetune = FinetuneSettings(refit=params.finetune.refit)
        return MethodSettings(EncoderSettings(name=COLOUR), False, Recipe(), finetune, ["linear"])
    method = params.method(name)
    return MethodSettings(
        params.starting_encoder(name),
        bool(method.task),
        params.pretraining_recipe(name),
        FinetuneSettings.model_validate(params.finetune.model_dump() | method.finetune),
        list(dict.fromkeys(method.protocols or params.protocols)),
    )


def methods_on_he(params: Params) -> list[str]:
    return [name for name in params.methods if params.encoder_of(name).stain == "he"]
