"""Vahadane's stain separation (IEEE TMI 35:1962), for a batch of tiles at once.

Per tile, minimise ½‖V − WC‖² + λ‖C‖₁ over W, C ≥ 0 with unit columns in W, where V is optical density.
With two stains the best C has a closed form, and the update of W needs only CCᵀ and VCᵀ. No step
branches on the data, so a GPU never waits for the host.
"""

from typing import NamedTuple

import numpy as np
import torch
from kornia.color import rgb_to_lab
from torch import Tensor
from torch.nn.functional import normalize

from histotailor.stain.settings import StainSettings

# Ruifrok and Johnston's haematoxylin and eosin, as columns.
REFERENCE = normalize(torch.tensor([[0.65, 0.07], [0.70, 0.99], [0.29, 0.11]]), dim=0)
DEFAULTS = StainSettings()

SAMPLED_PIXELS = 2048
ITERATIONS = 40
MOMENTUM = 0.8
GLASS_LIGHTNESS = 90
FEWEST_PIXELS = 16
# Vectors closer than this are one stain and its noise.
ONE_STAIN_COSINE = float(np.cos(np.radians(8)))
# On a CPU, work goes in pieces of about this many pixels, which stay in the cache.
CPU_PIXELS = 1 << 18


class Separation(NamedTuple):
    stains: Tensor  # [N, 3, 2] unit optical density vectors, haematoxylin first
    concentrations: Tensor  # [N, 2, H, W]


def separate(images: Tensor | np.ndarray, settings: StainSettings = DEFAULTS) -> Separation:
    """Separates uint8 RGB tiles [N, 3, H, W], on the device that holds them."""
    images = torch.as_tensor(images)
    if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1] != 3:
        raise ValueError(f"expected uint8 [N, 3, H, W], not {images.dtype} {list(images.shape)}")
    stains = estimate(images, settings)
    return Separation(stains, concentrations(images, stains, settings))


def estimate(images: Tensor, settings: StainSettings = DEFAULTS) -> Tensor:
    """The stain vectors [N, 3, 2] of uint8 tiles [N, 3, H, W]."""
    with torch.autocast(_autocast_device(images), enabled=False):
        return torch.cat([_fit_stains(part, settings) for part in _chunks(_sample_pixels(images))])


def concentrations(images: Tensor, stains: Tensor, settings: StainSettings = DEFAULTS) -> Tensor:
    """The amounts [N, 2, H, W] of given stains [N, 3, 2] in uint8 tiles [N, 3, H, W]."""
    pixels = images.flatten(2)
    white = _white_level(_sample_pixels(images), settings)
    amounts = stains.new_empty(len(images), 2, pixels.shape[2])
    start = 0
    with torch.autocast(_autocast_device(images), enabled=False):
        for part in _chunks(pixels):
            rows = slice(start, start := start + len(part))
            amounts[rows] = _lasso(_optical_density(part, white[rows]), stains[rows], settings.sparsity)
    return amounts.unflatten(2, images.shape[2:])


def _autocast_device(images: Tensor) -> str:
    """Mixed precision is too coarse for nearly parallel vectors, so callers' autocast is switched off."""
    return "cpu" if images.is_meta else images.device.type


def _chunks(pixels: Tensor) -> tuple[Tensor, ...]:
    return pixels.split(max(1, CPU_PIXELS // pixels.shape[2])) if pixels.is_cpu else (pixels,)


def _sample_pixels(images: Tensor) -> Tensor:
    """The same evenly scattered pixels [N, 3, P] of each tile, from the golden-ratio sequence."""
    pixels = images.flatten(2)
    count = pixels.shape[2]
    if count <= SAMPLED_PIXELS:
        return pixels
    positions = np.sort((np.arange(SAMPLED_PIXELS) * 0.6180339887498949 % 1 * count).astype(np.int64))
    return pixels[:, :, torch.from_numpy(positions).to(images.device, non_blocking=True)]


def _white_level(sample: Tensor, settings: StainSettings) -> Tensor:
    """The level [N, 1, 1] that counts as no stain."""
    if settings.white_percentile is None:
        return torch.full((len(sample), 1, 1), 255.0, device=sample.device)
    values = sample.flatten(1).long()
    counts = values.new_zeros(len(values), 256).scatter_add_(1, values, torch.ones_like(values))
    level = (counts.cumsum(1) < values.shape[1] * settings.white_percentile / 100).sum(1)
    return level.clamp_min(1).float()[:, None, None]


def _optical_density(pixels: Tensor, white: Tensor) -> Tensor:
    brightness = pixels.to(torch.float32, memory_format=torch.contiguous_format)
    return brightness.div_(white).clamp_(1 / 255, 1).log_().neg_()


def _lasso(density: Tensor, stains: Tensor, sparsity: float) -> Tensor:
    """The exact non-negative lasso [N, 2, P] of densities [N, 3, P] on two unit vectors [N, 3, 2].

    Solve for both stains and clip the first. The best second stain given that, and then the best
    first given the second, are the optimum whichever of the two is absent.
    """
    cosine = (stains[..., 0] * stains[..., 1]).sum(1, keepdim=True)
    first, second = torch.bmm(stains.mT, density).sub_(sparsity).unbind(1)
    unconstrained = torch.addcmul(first, cosine, second, value=-1).div_((1 - cosine**2).clamp_min(1e-6))
    second = torch.addcmul(second, cosine, unconstrained.clamp_min_(0), value=-1).clamp_min_(0)
    first = torch.addcmul(first, cosine, second, value=-1).clamp_min_(0)
    return torch.stack([first, second], 1)


def _fit_stains(sample: Tensor, settings: StainSettings) -> Tensor:
    white = _white_level(sample, settings)
    tissue = rgb_to_lab((sample / white).clamp_max(1)[..., None])[:, :1, :, 0] < GLASS_LIGHTNESS
    density = _optical_density(sample, white).mul_(tissue)  # a pixel of no density has no say in the fit
    reference = REFERENCE.to(sample.device).expand(len(sample), 3, 2)

    # Plain alternating minimisation is slow at small λ. Nesterov-style momentum is many times faster.
    stains = extrapolated = reference
    for _ in range(ITERATIONS):
        previous, stains = stains, _descent_step(density, extrapolated, settings.sparsity)
        extrapolated = normalize((stains + MOMENTUM * (stains - previous)).clamp_min(0), dim=1)

    stains = _order_stains(stains, normalize(density.sum(2, keepdim=True), dim=1), reference)
    return torch.where(tissue.sum(2, keepdim=True) >= FEWEST_PIXELS, stains, reference)


def _descent_step(density: Tensor, stains: Tensor, sparsity: float) -> Tensor:
    """One round of block coordinate descent: the concentrations, then each stain in turn."""
    amounts = _lasso(density, stains, sparsity)
    overlap = (amounts[:, 0] * amounts[:, 1]).sum(1, keepdim=True)
    correlation = torch.bmm(amounts, density.mT)
    columns = list(stains.unbind(2))
    for k in (0, 1):
        # The small term keeps an unused stain where it is.
        target = (correlation[:, k] - overlap * columns[1 - k]).clamp_min(0) + 1e-6 * columns[k]
        columns[k] = normalize(target, dim=1)
    return torch.stack(columns, 2)


def _order_stains(stains: Tensor, mean_density: Tensor, reference: Tensor) -> Tensor:
    """Puts haematoxylin first. A tile of one stain keeps the reference vector for the other."""
    towards_haematoxylin = reference[..., :1] - reference[..., 1:]
    blueness = (stains * towards_haematoxylin).sum(1, keepdim=True)
    stains = torch.where(blueness[..., :1] >= blueness[..., 1:], stains, stains.flip(2))

    is_haematoxylin = (mean_density * towards_haematoxylin).sum(1, keepdim=True) > 0
    single_stain = torch.where(torch.cat([is_haematoxylin, ~is_haematoxylin], 2), mean_density, reference)
    cosine = (stains[..., :1] * stains[..., 1:]).sum(1, keepdim=True)
    return torch.where(cosine > ONE_STAIN_COSINE, single_stain, stains)
