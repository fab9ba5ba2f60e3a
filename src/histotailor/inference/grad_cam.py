"""Signed Grad-CAM (Selvaraju et al. 2017), for any network."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from histotailor.models.classifier import Classifier


def grad_cam(classifier: Classifier, tile: Tensor, target: int) -> Tensor:
    """[H, W] for uint8 [3, H, W]. The layer is the last one that has places and a say in the answer.

    For a ResNet that is its last feature map, and for a transformer the tokens that enter its last attention.
    """
    outputs: list[Tensor] = []
    leaves = [module for module in classifier.encoder.network.modules() if not list(module.children())]
    hooks = [leaf.register_forward_hook(lambda _, __, output: outputs.append(output)) for leaf in leaves]
    images = (tile[None] / 255).requires_grad_()
    try:
        with torch.enable_grad():
            logits = classifier(images)[0]
            # A logit means something only beside the others.
            score = logits[target] - logits[logits > -1e3].mean()
    finally:
        for hook in hooks:
            hook.remove()
    del outputs[len(outputs) // classifier.encoder.settings.variants :]  # the first is the tile as it is
    prefix = getattr(classifier.encoder.network, "num_prefix_tokens", 0)
    for output in reversed([each for each in outputs if isinstance(each, Tensor) and each.requires_grad]):
        if (features := _as_map(output.detach(), prefix)) is None:
            continue
        (gradient,) = torch.autograd.grad(score, output, retain_graph=True, allow_unused=True)
        weights = None if gradient is None else _as_map(gradient, prefix)
        if weights is not None and weights.any():
            return _pasted(
                classifier, (weights.mean((2, 3), keepdim=True) * features).sum(1, keepdim=True), tile
            )
    return torch.zeros(tile.shape[1:])


def _as_map(output: Tensor, prefix: int) -> Tensor | None:
    """As [parts, channels, H, W], if it has several places."""
    if (
        output.ndim == 3
        and (side := math.isqrt(max(0, output.shape[1] - prefix))) ** 2 == output.shape[1] - prefix
    ):
        output = output[:, prefix:].mT.unflatten(2, (side, side))
    elif output.ndim == 4 and output.shape[1] == output.shape[2] != output.shape[3]:
        output = output.movedim(3, 1)
    return output if output.ndim == 4 and output.shape[2] == output.shape[3] > 1 else None


def _pasted(classifier: Classifier, maps: Tensor, tile: Tensor) -> Tensor:
    canvas = torch.zeros(2, *tile.shape[1:], device=tile.device)
    for part, part_map in zip(classifier.encoder.parts(canvas), maps, strict=True):
        part[0] += interpolate(part_map[None].float(), part.shape[1:], mode="bilinear")[0, 0]
        part[1] += 1
    return (canvas[0] / canvas[1]).cpu()
