"""Where a tile speaks for a class, and where against it."""

import math

import numpy as np
from PIL import Image

from histotailor.features.embedding import embed
from histotailor.features.frozen import FrozenEncoder
from histotailor.features.places import PlacesToEmbed
from histotailor.features.store import FeatureStore
from histotailor.inference.predictor import TilePredictor
from histotailor.models.heads import LinearHead
from histotailor.models.settings import COLOUR
from histotailor.store import digest

FOR, AGAINST = np.array([213, 94, 0]) / 255, np.array([0, 114, 178]) / 255


def explained(predictor: TilePredictor, tiles: dict[int, np.ndarray], target: int) -> dict[str, np.ndarray]:
    """The tile, and each member's map over it, as [3, H, W] in [0, 1]. `tiles` has it as uint8 [H, W, 3]."""
    model, shown = predictor.model, tiles[max(tiles)].transpose(2, 0, 1) / 255
    pictures = {"tile": shown}
    for member, encoder, head in zip(model.card.members, predictor.encoders, model.heads, strict=True):
        if member.method == COLOUR or not isinstance(head, LinearHead):
            continue
        has_map = "mean" in (encoder.settings.pooling or "") and not encoder.settings.mpp
        tile = tiles[member.size_px]
        if has_map:
            evidence = class_activation_map(encoder, head, tile, target, predictor.store)
        else:
            evidence = _grad_cam(encoder, head, tile, target)
        signed = np.asarray(Image.fromarray(evidence).resize(shown.shape[1:], Image.Resampling.BILINEAR))
        strength = 0.7 * np.abs(signed) / max(np.abs(signed).max(), 1e-12)
        colour = np.where(signed > 0, FOR[:, None, None], AGAINST[:, None, None])
        pictures[member.method] = shown.mean(0) * (1 - strength) + colour * strength
    return pictures


def class_activation_map(
    encoder: FrozenEncoder, head: LinearHead, tile: np.ndarray, target: int, store: FeatureStore
) -> np.ndarray:
    """Each token's part in the logit (Zhou et al. 2016), as [side, side], less the mean of the parts.

    The tokens are stored, so a new head needs no network.
    """
    extractor, places = (
        encoder.token_extractor(),
        PlacesToEmbed.by_content([digest(tile.tobytes())], lambda *_: tile),
    )
    embed([extractor], [places], store, encoder.hardware)
    tokens = store.table(extractor.key, places).read(places.ids).reshape(-1, head.weight.shape[1])
    # A logit means something only beside the others.
    parts = tokens @ (head.weight[target] - head.weight[head.bias > -1e3].mean(0))
    return (parts - parts.mean()).reshape(math.isqrt(len(parts)), -1)


def _grad_cam(encoder: FrozenEncoder, head: LinearHead, tile: np.ndarray, target: int) -> np.ndarray:
    from histotailor.inference.grad_cam import grad_cam  # imports torch
    from histotailor.models.classifier import Classifier

    pixels = encoder.hardware.device.send(tile.transpose(2, 0, 1).copy())
    return grad_cam(Classifier.with_head(encoder.network, head), pixels, target).numpy()
