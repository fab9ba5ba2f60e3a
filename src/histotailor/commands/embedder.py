"""What `embed` can be given: a model's folder, an encoder's folder, or the name of a published network."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from histotailor.features.embedding import Extractor
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import FeatureStore
from histotailor.features.whitening import Whitening
from histotailor.inference.predictor import member_encoders
from histotailor.models.card import WEIGHTS, WHITENING, EncoderCard, holds_encoder
from histotailor.models.foundation import FOUNDATION_MODELS
from histotailor.models.model import Model
from histotailor.models.settings import EncoderSettings
from histotailor.problems import refusal
from histotailor.store import digest
from histotailor.study.config import read_yaml
from histotailor.study.templates import TEMPLATE
from histotailor.terminal import console
from histotailor.training.hardware import Hardware

USUAL_TILE_UM, USUAL_TILE_PX = 256.0, 224
HUB_NAME = r"(hf-hub:)?(?P<owner>\w[\w.-]*)/\w[\w.-]*(@\w+)?"


@dataclass(frozen=True)
class Embedder:
    """The features of several encoders, joined."""

    encoders: list[FrozenEncoder]
    size_um: float | None
    whitening: Whitening | None = None

    @property
    def size_px(self) -> int:
        return max(encoder.view.size_px for encoder in self.encoders)

    def width(self) -> int:
        return sum(encoder.network.features for encoder in self.encoders)

    def extractors(self) -> list[Extractor]:
        return [extractor for encoder in self.encoders for extractor in encoder.extractors()]

    def key(self) -> str:
        whitening = [part.tobytes() for part in self.whitening or ()]
        return digest([extractor.key for extractor in self.extractors()], self.size_um, whitening)

    def read(self, store: FeatureStore, places: PlacesToEmbed, rows: slice) -> np.ndarray:
        features = np.concatenate([encoder.read(store, places, rows) for encoder in self.encoders], 1)
        return self.whitening.apply(features) if self.whitening else features


@contextmanager
def open_embedder(model: str, size_um: float | None, hardware: Hardware) -> Iterator[Embedder]:
    """`size_um` overrides the width of the tiles that it was made for."""
    if (folder := Path(model)).exists():
        yield (_of_encoder if holds_encoder(folder) else _of_model)(folder, size_um, hardware)
        return
    settings = _published(model)
    from histotailor.models.encoder import Encoder

    with tempfile.TemporaryDirectory() as temporary:
        Encoder(settings).save(Path(temporary))
        yield _of_encoder(Path(temporary), size_um, hardware)


def _of_model(folder: Path, size_um: float | None, hardware: Hardware) -> Embedder:
    model = Model(folder)
    # With no head to match, a fine-tuned member needs neither its test views nor mixed precision.
    encoders = [replace(encoder, turns=1, is_finetuned=False) for encoder in member_encoders(model, hardware)]
    if size_um:  # a member with a pixel size of its own then reads more pixels, or fewer
        encoders = [replace(each, view=each.settings.view(size_um, model.card.size_px)) for each in encoders]
    return Embedder(encoders, size_um or model.card.size_um)


def _of_encoder(folder: Path, size_um: float | None, hardware: Hardware) -> Embedder:
    card = EncoderCard.load(folder)
    is_whitened = card.encoder.is_whitened and card.format >= 3  # earlier encoders have no whitening
    needed = [WEIGHTS, *([WHITENING] if is_whitened else [])]
    if lacking := [name for name in needed if not (folder / name).is_file()]:
        raise refusal(folder, f"lacks {lacking[0]}", "Copy the encoder's whole folder.")
    if not (size_um := size_um or card.size_um):
        size_um = USUAL_TILE_UM
        console.print(
            f"The encoder states no scale, so tiles are {size_um:g} µm wide. --size-um changes that."
        )
    view = card.encoder.view(size_um, card.size_px or USUAL_TILE_PX)
    whitening = Whitening.load(folder / WHITENING) if (folder / WHITENING).exists() else None
    return Embedder([FrozenEncoder(card.encoder, folder / WEIGHTS, view, hardware)], size_um, whitening)


def _published(name: str) -> EncoderSettings:
    """A network that we know by name, or one of huggingface.co or timm. A mistyped path is sent nowhere."""
    if name in FOUNDATION_MODELS:
        return EncoderSettings.model_validate(FOUNDATION_MODELS[name])
    methods = {file.stem: file for file in (TEMPLATE / "pipelines/methods").glob("*.yaml")}
    if name in methods and (encoder := read_yaml(methods[name])[name].get("encoder", {})).get("pretrained"):
        return EncoderSettings.model_validate(encoder | {"whiten": False})
    if (match := re.fullmatch(HUB_NAME, name)) and not Path(match["owner"]).exists():
        if match[1] or match["owner"] == "timm":
            return EncoderSettings(name=f"hf-hub:{name.removeprefix('hf-hub:')}", pretrained=True)
        repository, _, revision = name.partition("@")
        return EncoderSettings(
            name=repository, library="transformers", pretrained=True, revision=revision or None
        )
    import timm

    if timm.is_model(name):
        return EncoderSettings(name=name, pretrained=True)
    fix = "Give a folder of data/models or data/pretrain, or a name such as dinov2 or facebook/dinov2-base."
    raise refusal(name, "is neither a folder nor the name of a published network", fix)
