"""The schema of params.yaml and local.yaml, gathered from each part's own."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
from ruamel.yaml import YAML, YAMLError

from histotailor.cohort.settings import CohortSettings, LabelSettings, SplitSettings
from histotailor.evaluation.settings import (
    ENSEMBLE,
    Budget,
    EnsembleSettings,
    SamplingSettings,
    SummarySettings,
)
from histotailor.models.foundation import FOUNDATION_MODELS
from histotailor.models.settings import COLOUR, EncoderSettings
from histotailor.phantom.settings import PhantomSettings
from histotailor.problems import refusal
from histotailor.protocols.settings import FinetuneSettings, KMeansSettings, ProtocolName
from histotailor.settings import Settings
from histotailor.slides.settings import PatchSettings, RegionSettings, TileSettings, ZoomSettings
from histotailor.stain.settings import StainSettings
from histotailor.training.settings import Recipe

PARAMS = "params.yaml"
LOCAL = "local.yaml"
PHANTOM = "data/phantom"
FOUNDATION_LINEAR_C = 0.004  # what suited DINOv2-small on colon tiles


class Method(Settings):
    """An encoder, and perhaps a task that pretrains it."""

    task: dict[str, Any] | None = None
    teacher: str | None = None  # the method or foundation model that its task learns from
    # What differs from the study's:
    encoder: dict[str, Any] | None = None
    pretrain: dict[str, Any] = Field(default={})
    finetune: dict[str, Any] = Field(default={})
    protocols: list[ProtocolName] | None = Field(default=None, min_length=1)

    @field_validator("task")
    @classmethod
    def _has_target(cls, task: dict[str, Any] | None) -> dict[str, Any] | None:
        if task is not None and not re.fullmatch(r"(\w+\.)+\w+", str(task.get("_target_"))):
            raise ValueError("name the task's class in _target_, such as histotailor.pretext.grid.Grid")
        return task

    @model_validator(mode="after")
    def _has_task_if_taught(self) -> Self:
        if self.teacher and not self.task:
            raise ValueError("with a teacher, give the task too: histotailor.pretext.distil.Distil")
        return self

    def on_foundation_model(self, name: str) -> "Method":
        """With that model's encoder and a linear probe, under whatever the method sets itself."""
        changes = {
            "encoder": FOUNDATION_MODELS[name] | (self.encoder or {}),
            "finetune": {"linear_c": FOUNDATION_LINEAR_C} | self.finetune,
            "protocols": self.protocols or ["linear"],
        }
        return self.model_copy(update=changes)


class Params(Settings):
    """All that changes a result."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    """Seeds the splits, budgets, region caps and training."""
    cohort: CohortSettings = CohortSettings()
    """Your files: see [Your own data](your-data.md)."""
    phantom: PhantomSettings = PhantomSettings()
    """The built-in cohort, which is drawn when `cohort.slides` is `data/phantom/slides.csv`."""
    split: SplitSettings = SplitSettings()
    """Splits, always by patient."""
    tile: TileSettings = TileSettings()
    """What gets a label."""
    regions: RegionSettings = RegionSettings()
    """The unlabelled tiles that most pretext tasks see."""
    zooms: ZoomSettings = ZoomSettings()
    """Concentric views, for `magnification` and `jigmag`."""
    patches: PatchSettings = PatchSettings()
    """Random unlabelled tiles, for whitening, distillation, the autoencoders and the `cluster` protocol."""
    label: LabelSettings = LabelSettings()
    """How annotations become tiles."""
    stain: StainSettings = StainSettings()
    """Stain separation."""
    encoder: EncoderSettings = EncoderSettings()
    """The methods' network. A method's own keys are laid over these, unless it names its own network."""
    pretrain: Recipe = Recipe()
    """How pretext tasks train."""
    finetune: FinetuneSettings = FinetuneSettings()
    """How labels are fitted."""
    cluster: KMeansSettings = KMeansSettings()
    """The `cluster` protocol."""
    protocols: list[ProtocolName] = Field(default=["finetune"], min_length=1)
    """`finetune` trains end to end. `linear` fits logistic regression on frozen features. `cluster` gives
    each k-means cluster of frozen features its labels' majority."""
    budgets: list[Budget] = Field(default=["100%"], min_length=1)
    """Shares (`50%`) or counts (`100`) of each fold's labels, validation included."""
    sampling: SamplingSettings = SamplingSettings()
    """Which labels are drawn."""
    headline: str = "macro"
    """`macro`, or the class whose F1 decides the verdict."""
    summary: SummarySettings = SummarySettings()
    """The [row of `dvc exp show`](comparing.md#experiments)."""
    ensemble: EnsembleSettings = EnsembleSettings()
    """The method `ensemble`."""
    methods: dict[str, Method] = Field(min_length=1)
    """A name for each [method](#methods-and-tasks) to compare."""

    @field_validator("methods")
    @classmethod
    def _usable_names(cls, methods: dict[str, Method]) -> dict[str, Method]:
        # A method's name becomes part of a command and of a path.
        for name in methods:
            if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name in (COLOUR, ENSEMBLE, "best"):
                raise ValueError(
                    f"'{name}' cannot name a method: use lower-case letters, digits, - and _, "
                    f"and none of {COLOUR}, {ENSEMBLE} and best"
                )
        return methods

    @field_validator("methods")
    @classmethod
    def _with_foundation_models(cls, methods: dict[str, Method], info: ValidationInfo) -> dict[str, Method]:
        """A method with the name of one is that model, unless the user has set it up another way."""
        encoder = info.data.get("encoder") or EncoderSettings()

        def is_by_name(name: str, method: Method) -> bool:
            is_the_studys = re.search(
                rf"(?<![a-z]){name}(?![a-z])", f"{encoder.name} {encoder.checkpoint}", re.I
            )
            is_the_methods = {"name", "library"} & set(method.encoder or {})
            return name in FOUNDATION_MODELS and not is_the_studys and not is_the_methods

        return {
            name: method.on_foundation_model(name) if is_by_name(name, method) else method
            for name, method in methods.items()
        }

    @field_validator("protocols", "budgets")
    @classmethod
    def _each_once(cls, values: list[Any]) -> list[Any]:
        if len(set(values)) < len(values):
            raise ValueError("list each once")
        return values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        members = self.ensemble.members or []
        if unknown := [name for name in members if name not in self.methods]:
            raise ValueError(f"ensemble.members names '{unknown[0]}', which is not in methods")
        if len(set(members)) < len(members):
            raise ValueError("name each of ensemble.members once")
        if self.summary.method not in (*self.methods, COLOUR, ENSEMBLE):
            raise ValueError(f"summary.method names '{self.summary.method}', which is not in methods")
        if self.summary.budget not in (*self.budgets, None):
            raise ValueError(f"summary.budget is {self.summary.budget}, which is not in budgets")
        for name, method in self.methods.items():
            self.encoder_of(name)
            self._refuse_misspelt_model(name)
            self.teachers_of(name)
            Recipe.parse(method.pretrain, PARAMS, "methods", name, "pretrain")
            FinetuneSettings.parse(
                self.finetune.model_dump() | method.finetune, PARAMS, "methods", name, "finetune"
            )
        return self

    def _refuse_misspelt_model(self, name: str) -> None:
        """Or the study's random network would be scored under a foundation model's name."""
        is_random = self.methods[name] == Method() and self.encoder.starts_random
        if is_random and (near := get_close_matches(name, FOUNDATION_MODELS, cutoff=0.75)):
            cause = f"methods.{name} would be the study's encoder, with random weights"
            raise ValueError(f"{cause}. Did you mean {' or '.join(near)}? If not, rename it")

    def method(self, name: str) -> Method:
        """One of `methods`, or a foundation model that only teaches."""
        return self.methods.get(name) or Method().on_foundation_model(name)

    def teachers_of(self, method: str) -> list[str]:
        """Its teacher, that one's teacher, and so on."""
        line = [method]
        while teacher := self.method(line[-1]).teacher:
            if teacher not in self.methods and teacher not in FOUNDATION_MODELS:
                known = ", ".join(FOUNDATION_MODELS)
                raise ValueError(f"the teacher '{teacher}' is neither in methods nor one of {known}")
            if teacher in line:
                raise ValueError(f"'{teacher}' would be its own teacher")
            line.append(teacher)
        return line[1:]

    def with_teachers(self) -> list[str]:
        """The methods, and the foundation models that only teach."""
        teachers = (teacher for name in self.methods for teacher in self.teachers_of(name))
        return list(dict.fromkeys([*self.methods, *teachers]))

    def has_own_network(self, method: str) -> bool:
        overrides = self.method(method).encoder or {}
        return "name" in overrides or overrides.get("library", self.encoder.library) != self.encoder.library

    def encoder_of(self, method: str) -> EncoderSettings:
        """The study's arguments and weights would not fit another network, so that takes none of them."""
        values = {} if self.has_own_network(method) else self.encoder.model_dump()
        overrides = self.method(method).encoder or {}
        return EncoderSettings.parse(values | overrides, PARAMS, "methods", method, "encoder")

    def starting_encoder(self, method: str) -> EncoderSettings:
        """A pretext task teaches the network the scale of the study's tiles, so it has no mpp of its own."""
        encoder = self.encoder_of(method)
        return encoder.model_copy(update={"mpp": None}) if self.method(method).task else encoder

    def pretraining_recipe(self, method: str) -> Recipe:
        return Recipe.model_validate(self.pretrain.model_dump() | self.method(method).pretrain)


class WandbSettings(Settings):
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "histotailor"
    entity: str | None = None


class ClusterSettings(Settings):
    context: str | None = None  # None is kubeconfig's current one
    namespace: str = "histotailor"
    image: str | None = None
    # Paths in the pods:
    slides: str | None = None
    labels: str | None = None
    weights: str | None = None
    parallel: int = Field(default=4, ge=1)
    wait_seconds: float = Field(default=600, gt=0)
    queue_hours: float = Field(default=48, gt=0)
    push: bool = False
    jobs: dict[str, Any] = Field(default={})  # laid over k8s/jobs.yaml


class Local(Settings):
    """What belongs to a machine, and changes no result."""

    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one."""
    workers: int | None = Field(default=None, ge=1)
    """Processes for tiling, and threads for torch and decoding; null for all cores."""
    slides: str | None = None
    """Where `cohort.slides` is mounted here."""
    labels: str | None = None
    """Where `cohort.labels` is mounted here."""
    store: str = ".store"
    """Keep it on the study's file system, so that outputs are links and not copies."""
    weights: str | None = None
    """The folder that `histotailor fetch` filled. Nothing is then downloaded."""
    wandb: WandbSettings = WandbSettings()
    """See [Comparing methods](comparing.md#weights--biases)."""
    cluster: ClusterSettings = ClusterSettings()
    """See [On a Kubernetes cluster](cluster.md#cluster-in-localyaml)."""

    @classmethod
    def load(cls, study: Path) -> Self:
        return cls.parse(read_yaml(study / LOCAL) if (study / LOCAL).exists() else {}, LOCAL)


def read_yaml(path: Path) -> Any:
    try:
        return YAML(typ="safe").load(path) or {}
    except OSError as error:
        raise refusal(
            path, f"cannot be read ({error.strerror})", "Run this from the study's folder."
        ) from None
    except YAMLError as error:
        raise refusal(path, f"is not valid YAML ({' '.join(str(error).split())})") from None
