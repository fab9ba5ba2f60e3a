"""Fixed variants of a tile. Each lies another way and has other colours, and all show the same tissue."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def turn_hue(images: Tensor, turns: Tensor | float) -> Tensor:
    """Rotates colours about the grey axis: a third of a turn makes red green."""
    angle, grey = 2 * math.pi * torch.as_tensor(turns), images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return grey + (images - grey) * angle.cos() + across * angle.sin()


def restained(images: Tensor, density: float, hue: float) -> Tensor:
    return turn_hue(images.clamp_min(1e-4) ** density, hue).clamp(0, 1)


def greyed(images: Tensor) -> Tensor:
    """At the brightness and contrast of an ordinary photograph."""
    grey = images.mean(1, keepdim=True)
    spread, level = torch.std_mean(grey, (2, 3), keepdim=True)
    return ((grey - level) / (spread + 0.01) * 0.225 + 0.45).clamp(0, 1).expand_as(images)


# Of images [N, 3, H, W] in [0, 1]. Saved models rely on these, so they never change.
VARIANTS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda images: images,
    lambda images: restained(images.rot90(1, (2, 3)), 0.6, 0.08),
    lambda images: greyed(images.flip(2)),
    lambda images: restained(images.mT, 1.4, -0.08),
)
