"""Augmentation of whole batches, on the device."""

import torch
from kornia.color import rgb_to_grayscale
from kornia.filters import gaussian_blur2d
from kornia.geometry.transform import get_affine_matrix2d, warp_affine
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from histotailor.models.variants import turn_hue
from histotailor.stain.settings import StainSettings
from histotailor.stain.vahadane import concentrations
from histotailor.training.device import full_precision
from histotailor.training.settings import Augmentation


def symmetries(count: int, device: torch.device) -> Tensor:
    """Random symmetries of the square, bool [N, 3]: flip left to right, flip top to bottom, transpose."""
    return torch.rand(count, 3, device=device) < 0.5


def mirror(images: Tensor, symmetry: Tensor) -> Tensor:
    """Applies symmetries [N, 3] to square images [N, ..., H, W], exactly."""
    across, down, transpose = symmetry.T.reshape(3, -1, *[1] * (images.ndim - 1))
    images = torch.where(across, images.flip(-1), images)
    images = torch.where(down, images.flip(-2), images)
    return torch.where(transpose, images.mT, images)


def cropped(images: Tensor, crops: Tensor, size_px: int) -> Tensor:
    """Parts of images [N, 3, H, W]. A crop [2, 3] maps a part's coordinates, from −1 to 1, to its image's."""
    with full_precision(images):
        grid = affine_grid(crops, [len(images), 3, size_px, size_px], align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)


def augment(tiles: Tensor, stains: Tensor, settings: Augmentation, stain: StainSettings) -> Tensor:
    """uint8 [N, 3, H, W] with stains [N, 3, 2] to images in [0, 1], each changed on its own."""
    count, device = len(tiles), tiles.device

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(count, *shape, device=device).uniform_(low, high)

    if settings.flips or settings.turns:
        symmetry = symmetries(count, device)
        if not settings.turns:
            symmetry[:, 2] = False
        if not settings.flips:  # an even number of reflections is a turn
            symmetry[:, 0] = symmetry[:, 1] ^ symmetry[:, 2]
        tiles = mirror(tiles, symmetry)
    images = tiles / 255

    with full_precision(tiles):
        if settings.stain:
            # Only the change in density is modelled, so what the two stains do not explain stays as it is.
            gains = uniform(-settings.stain, settings.stain, 1, 2).expm1()
            change = (stains * gains) @ concentrations(tiles, stains, stain).flatten(2)
            images = images * change.neg_().exp_().view(images.shape)
        if settings.brightness:
            images = images * uniform(1 - settings.brightness, 1 + settings.brightness, 1, 1, 1)
        if settings.contrast:
            level = rgb_to_grayscale(images).mean((2, 3), keepdim=True)
            images = level.lerp(images, uniform(1 - settings.contrast, 1 + settings.contrast, 1, 1, 1))
        if settings.saturation or settings.grey:
            colour = uniform(1 - settings.saturation, 1 + settings.saturation, 1, 1, 1)
            images = rgb_to_grayscale(images).lerp(images, colour * (uniform(0, 1, 1, 1, 1) >= settings.grey))
        if settings.hue:
            images = turn_hue(images, uniform(-settings.hue, settings.hue, 1, 1, 1))
        if any(settings.rotation) or settings.crop < 1:
            side = images.shape[-1]
            zoom = uniform(settings.crop, 1, 1).rsqrt().expand(-1, 2)
            shift = uniform(-1, 1, 2) * (zoom - 1) * (side - 1) / 2
            centre = torch.full_like(shift, (side - 1) / 2)
            matrix = get_affine_matrix2d(shift, centre, zoom, uniform(*settings.rotation))[:, :2]
            padding = "reflection" if settings.corners == "mirror" else "zeros"
            images = warp_affine(images, matrix, (side, side), padding_mode=padding)
        if settings.blur:
            # The papers' widths, of 0.1 to 2 pixels in 224.
            sigma = uniform(0.1, 2, 1).expand(-1, 2) * images.shape[-1] / 224
            blurred = gaussian_blur2d(images, images.shape[-1] // 48 * 2 + 3, sigma.clamp_min(0.1))
            images = torch.where(uniform(0, 1, 1, 1, 1) < settings.blur, blurred, images)
    return images.clamp_(0, 1)
