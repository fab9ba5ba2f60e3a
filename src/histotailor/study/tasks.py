"""From a method in params.yaml to its pretext task."""

from inspect import isabstract

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from histotailor.pretext.base import Context, Pretext
from histotailor.problems import refusal
from histotailor.settings import Settings
from histotailor.study.config import PARAMS, Params
from histotailor.study.starting_weights import with_local_path
from histotailor.study.study import Study


def context(study: Study, name: str) -> Context:
    params = study.params
    encoder = with_local_path(study, params.starting_encoder(name))
    return Context(encoder, params.stain, params.tile.size_px, params.regions.cells, params.zooms.fields_um)


def task_of(params: Params, name: str) -> tuple[type[Pretext], Settings]:
    """The class and the options of a method that has a task."""
    options, where = dict(params.method(name).task or {}), f"{PARAMS}: methods.{name}.task"
    target = options.pop("_target_")
    try:
        task = instantiate({"_target_": target, "_partial_": True}).func
    except InstantiationException as error:
        cause = f"{target} cannot be imported ({' '.join(str(error.__cause__ or error).split())})"
        raise refusal(where, cause, "Correct _target_.") from None
    if not (isinstance(task, type) and issubclass(task, Pretext)) or isabstract(task):
        raise refusal(where, f"{target} is not a Pretext with a forward")
    if task.needs_teacher != bool(params.method(name).teacher):
        cause = "needs a teacher" if task.needs_teacher else "learns from no teacher"
        raise refusal(where, f"{target} {cause}", f"Correct methods.{name}.teacher.")
    return task, task.Options.parse(options, PARAMS, "methods", name, "task")
