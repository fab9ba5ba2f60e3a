"""From a method in params.yaml to its pretext task."""

from inspect import isabstract

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from histotailor.models.encoder import Encoder
from histotailor.pretext.base import Context, Pretext
from histotailor.problems import Problems, refusal
from histotailor.settings import Settings
from histotailor.study.config import PARAMS, Params
from histotailor.study.methods import MethodFacts, located, method_settings
from histotailor.study.study import Study


def context(study: Study, name: str) -> Context:
    params = study.params
    encoder = located(study, method_settings(params, name).encoder)
    return Context(encoder, params.stain, params.tile.size_px, params.regions.cells, params.zooms.fields_um)


def task_of(params: Params, name: str) -> tuple[type[Pretext], Settings]:
    """The class and the options of a method that has a task."""
    options, where = dict(params.methods[name].task or {}), f"{PARAMS}: methods.{name}.task"
    target = options.pop("_target_")
    try:
        task = instantiate({"_target_": target, "_partial_": True}).func
    except InstantiationException as error:
        cause = f"{target} cannot be imported ({' '.join(str(error.__cause__ or error).split())})"
        raise refusal(where, cause, "Correct _target_.") from None
    if not (isinstance(task, type) and issubclass(task, Pretext)) or isabstract(task):
        raise refusal(where, f"{target} is not a Pretext with a forward")
    return task, task.Options.parse(options, PARAMS, "methods", name, "task")


def check(study: Study) -> dict[str, MethodFacts]:
    """Refuses a method that cannot be built."""
    problems, facts = Problems(), {}
    for name, method in study.params.methods.items():
        with problems.gathering():
            kind = task_of(study.params, name)[0] if method.task else None
            settings = context(study, name).encoder
            if settings.weights_path:  # the user's own weights may not fit
                encoder = Encoder(settings)
            else:
                with torch.device("meta"):  # nothing is fetched
                    encoder = Encoder(settings.model_copy(update={"pretrained": False}))
            weights = sum(map(torch.numel, encoder.parameters()))
            facts[name] = (
                MethodFacts(kind.tiles, kind.needs_ihc, weights) if kind else MethodFacts("", False, weights)
            )
    problems.stop_if_blocked()
    return facts
