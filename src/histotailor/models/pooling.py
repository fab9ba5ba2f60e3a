"""From a network's tokens or feature map to one vector for each image."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from histotailor.models.settings import EncoderSettings
from histotailor.problems import refusal


def pooled(network: Any, images: Tensor, pooling: str, layers: Sequence[int] | None = None) -> Tensor:
    """The class token, and the mean and spread of the other tokens or of the feature map: those named.

    With `layers`, those of each layer are joined.
    """
    return pooled_with_tokens(network, images, pooling, layers)[0]


def pooled_with_tokens(
    network: Any, images: Tensor, pooling: str, layers: Sequence[int] | None = None
) -> tuple[Tensor, list[Tensor]]:
    """`pooled`, and each layer's tokens [N, tokens, width] that stand for places, row by row."""
    vectors, every_tokens = [], []
    for class_token, tokens in _outputs(network, images, layers):
        spread, mean = torch.std_mean(tokens, 1, correction=0)
        parts = {"class": class_token, "mean": mean, "spread": spread}
        vectors += [parts[name] for name in pooling.split("+")]
        every_tokens.append(tokens)
    return torch.cat(vectors, 1), every_tokens


def unpooled(network: Any, images: Tensor, pooling: str, layers: Sequence[int] | None = None) -> Tensor:
    """Each token's part in the pooled features, as [N, tokens, features]. Their mean is `pooled`."""
    vectors = []
    for class_token, tokens in _outputs(network, images, layers):
        spread, mean = torch.std_mean(tokens, 1, correction=0, keepdim=True)
        parts = {
            "class": class_token[:, None].expand_as(tokens),
            "mean": tokens,
            "spread": (tokens - mean).square() / spread.clamp_min(1e-12),
        }
        vectors += [parts[name] for name in pooling.split("+")]
    return torch.cat(vectors, 2)


def _outputs(network: Any, images: Tensor, layers: Sequence[int] | None) -> Iterator[tuple[Tensor, Tensor]]:
    """For each layer, the first token [N, width] and those that stand for places [N, tokens, width]."""
    for output in layer_tokens(network, images, layers) if layers else [network.forward_features(images)]:
        if output.ndim == 4:
            channels_last = getattr(network, "output_fmt", "") == "NHWC"
            output = output.flatten(1, 2) if channels_last else output.flatten(2).mT
        yield output[:, 0].float(), output[:, getattr(network, "num_prefix_tokens", 0) :].float()


def layer_tokens(network: Any, images: Tensor, layers: Sequence[int]) -> list[Tensor]:
    """A transformer's tokens [N, tokens, width] after each of `layers`, under its last normalisation."""
    if hasattr(network, "tokens_after"):
        return network.tokens_after(images, layers)
    outputs = network.forward_intermediates(
        images,
        [layer - 1 for layer in layers],
        return_prefix_tokens=True,
        norm=True,
        stop_early=True,
        output_fmt="NLC",
        intermediates_only=True,
    )
    return [torch.cat(output[::-1], 1) if isinstance(output, tuple) else output for output in outputs]


def require_layers(network: Any, settings: EncoderSettings) -> None:
    is_timms_transformer = hasattr(network, "blocks") and hasattr(network, "num_prefix_tokens")
    depth = len(network.blocks) if is_timms_transformer else getattr(network, "depth", 0)
    if not isinstance(depth, int) or max(settings.layers or [0]) > depth:
        cause = f"has only {depth} layers" if depth else "is no plain vision transformer"
        raise refusal(f"encoder '{settings.name}'", cause, "Correct or remove its `layers`.")
