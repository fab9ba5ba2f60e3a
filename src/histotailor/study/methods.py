"""A method's settings, once its own are laid over the study's."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from histotailor.evaluation.settings import FinetuneSettings, Protocol
from histotailor.models.settings import COLOUR, LOCAL_DIR, EncoderSettings
from histotailor.problems import Problems, refusal, some_of
from histotailor.store import digest
from histotailor.study.config import Params
from histotailor.study.study import Study
from histotailor.training.settings import Recipe


@dataclass(frozen=True)
class MethodSettings:
    encoder: EncoderSettings
    has_task: bool
    pretrain: Recipe
    finetune: FinetuneSettings
    protocols: list[Protocol]

    def needs_patches(self, protocol: str) -> bool:
        """For k-means, or for whitening."""
        return protocol == "cluster" or (protocol == "linear" and self.encoder.variants > 1)

    def learns_unlabelled(self, protocol: str) -> bool:
        return self.has_task or self.needs_patches(protocol)


class MethodFacts(NamedTuple):
    """What takes torch to find out."""

    tiles: str  # the set that its task learns from; empty with no task
    needs_ihc: bool
    weights: int


def method_settings(params: Params, name: str) -> MethodSettings:
    if name == COLOUR:  # the baseline is the same in every study, but learns from as many labels as the rest
        finetune = FinetuneSettings(refit=params.finetune.refit)
        return MethodSettings(EncoderSettings(name=COLOUR), False, Recipe(), finetune, ["linear"])
    method, encoder = params.methods[name], params.encoder_of(name)
    return MethodSettings(
        # A pretext task teaches the network the scale of the study's tiles.
        encoder.model_copy(update={"mpp": None}) if method.task else encoder,
        bool(method.task),
        Recipe.model_validate(params.pretrain.model_dump() | method.pretrain),
        FinetuneSettings.model_validate(params.finetune.model_dump() | method.finetune),
        list(dict.fromkeys(method.protocols or params.protocols)),
    )


def methods_on_he(params: Params) -> list[str]:
    return [name for name in params.methods if params.encoder_of(name).stain == "he"]


def note_unlike_controls(params: Params, problems: Problems) -> None:
    """A pretext task's gain is its score less that of the same network with no pretraining."""

    def network(name: str) -> object:
        return params.encoder_of(name).model_dump(include={"name", "library", "arguments"})

    from_random = [
        name
        for name in methods_on_he(params)
        if not (own := params.encoder_of(name)).pretrained and not own.weights_path
    ]
    controls = [name for name in from_random if not params.methods[name].task]
    for name in from_random if controls else ():
        if network(name) not in map(network, controls):
            cause = (
                f"has another network than {some_of(controls)}, so their gap is not what pretraining gained"
            )
            problems.note(
                f"methods.{name}", cause, "Remove the `encoder` of each, and they share the study's."
            )


def located(study: Study, encoder: EncoderSettings) -> EncoderSettings:
    """With the path of its weights on this machine."""
    if not encoder.weights_path:
        return encoder
    path = str(study.resolve(encoder.weights_path).absolute())
    return encoder.model_copy(
        update={"checkpoint": path} if encoder.checkpoint else {"name": LOCAL_DIR + path}
    )


def checkpoint_contents(study: Study, encoder: EncoderSettings) -> list[str]:
    """The hashes of the user's files that it starts from. They are read whole: one layer may differ."""
    if not encoder.weights_path:
        return []
    path = study.resolve(encoder.weights_path)
    try:
        return list(map(digest, sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]))
    except OSError as error:
        raise refusal(
            path, f"cannot be read ({error.strerror})", "Correct the encoder's checkpoint."
        ) from None
