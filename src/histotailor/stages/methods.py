"""From a method in params.yaml to its encoder, task and recipe."""

from inspect import isabstract
from typing import NamedTuple

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from histotailor.config import PARAMS, Params
from histotailor.models.encoder import Encoder
from histotailor.pretext.base import Context, Pretext
from histotailor.problems import Problems, refusal
from histotailor.settings import Settings
from histotailor.training.settings import Recipe


class Pretraining(NamedTuple):
    context: Context
    recipe: Recipe
    task: type[Pretext] | None = None
    options: Settings = Settings()


def resolve(params: Params, name: str) -> Pretraining:
    method = params.methods[name]
    context = Context(method.encoder or params.encoder, params.regions.cells, params.stain)
    recipe = Recipe.model_validate(params.pretrain.model_dump() | method.pretrain)
    if not method.task:
        return Pretraining(context, recipe)
    options = dict(method.task)
    target = options.pop("_target_")
    try:
        task = instantiate({"_target_": target, "_partial_": True}).func
    except InstantiationException as error:
        cause = f"{target} cannot be imported ({' '.join(str(error.__cause__ or error).split())})"
        raise refusal(f"{PARAMS}: methods.{name}.task", cause, "Correct _target_.") from None
    if not (isinstance(task, type) and issubclass(task, Pretext)) or isabstract(task):
        raise refusal(
            f"{PARAMS}: methods.{name}.task", f"{target} is not a Pretext with a plan and a forward"
        )
    return Pretraining(context, recipe, task, task.Options.parse(options, PARAMS, "methods", name, "task"))


def check(params: Params) -> None:
    """Refuses a method that cannot be built, before anything is tiled."""
    problems = Problems()
    for name in params.methods:
        with problems.gathering(), torch.device("meta"):
            Encoder.blank(resolve(params, name).context.encoder)
    problems.stop_if_blocked()
