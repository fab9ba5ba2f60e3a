"""From a layout to a picture: cells take up stain, and light passes through by Beer and Lambert's law."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from histotailor.phantom.fields import LAYOUT_MPP, depth_um, noise, scatter, stretch
from histotailor.phantom.patterns import Layout

GLASS = 252
DAB = (0.27, 0.57, 0.78)
SATURATION = 2.2  # tissue binds only so much stain, so even lymphocytes are not black


def concentrations(rng: Generator, layout: Layout, mpp: float) -> np.ndarray:
    """Haematoxylin and eosin, float32 [H, W, 2], at a scanner's pixel size."""
    layout_shape = layout.air.shape
    shape = (round(layout_shape[0] * LAYOUT_MPP / mpp),) * 2
    stroma = ~layout.air & ~layout.epithelium

    # Fibres and flat nuclei run along the nearest surface, and tall nuclei stand across it.
    contour = ndimage.gaussian_filter(depth_um(stroma) - depth_um(~stroma), 2).astype(np.float32)
    normal_angles = np.arctan2(*np.gradient(contour))
    fibres = np.sin(stretch(contour + 3 * noise(rng, layout_shape, 22), shape) * 0.9)
    grain = noise(rng, shape, 2.5, mpp)

    nuclei, blood = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    tumour_nuclei = scatter(rng, depth_um(layout.epithelium) >= 4, 8)
    stromal_nuclei = scatter(rng, stroma, 22)
    # Lymphocytes gather where tumour cells are few, so that a count of nuclei does not give the class.
    tumour_scarcity = (1 - 6 * _local_mean(layout.epithelium, LAYOUT_MPP)).clip(0)
    inflamed = noise(rng, layout_shape, 200) + rng.uniform(-0.8, 0.4) + 2.5 * tumour_scarcity
    lymphocytes = scatter(rng, stroma & (rng.random(layout_shape) < 0.02 * inflamed), 6)
    red_cells = scatter(rng, stroma & (noise(rng, layout_shape, 16) > 1.7), 6)
    _draw_ellipses(rng, nuclei, tumour_nuclei, normal_angles, (4.4, 3.2), 1.25, mpp)
    _draw_ellipses(rng, nuclei, stromal_nuclei, normal_angles, (1.6, 4.8), 1.3, mpp)
    _draw_ellipses(rng, nuclei, lymphocytes, normal_angles, (2.7, 2.6), 1.8, mpp)
    _draw_ellipses(rng, blood, red_cells, normal_angles, (2.8, 2.4), 0.7, mpp)

    cytoplasm = stretch(layout.epithelium, shape).clip(0, 1) * (1 + 0.12 * grain)
    collagen = stretch(stroma, shape).clip(0, 1) * (
        1 + 0.25 * fibres + 0.25 * grain + 0.2 * noise(rng, shape, 14, mpp)
    ).clip(0)
    haematoxylin = nuclei * (1 + 0.2 * grain) + 0.17 * cytoplasm + 0.02 * collagen
    eosin = (0.4 * cytoplasm + 0.42 * collagen + blood) * (1 - nuclei.clip(0, 1))

    # Staining varies from slide to slide and within one, by more than the patterns differ in it.
    tissue_share = _local_mean(stretch(~layout.air, shape), mpp) + 1e-3
    amounts = []
    for amount, usual in ((haematoxylin, 0.46), (eosin, 0.3)):
        correction = (usual * tissue_share / (_local_mean(amount, mpp) + 1e-4)).clip(0.72, 1.6)
        amounts.append(
            amount * correction * rng.lognormal(0, 0.15) * np.exp(0.17 * noise(rng, shape, 420, mpp))
        )
    return (SATURATION * np.tanh(np.stack(amounts, -1).clip(0) / SATURATION)).astype(np.float32)


def immunostained(amounts: np.ndarray, layout: Layout) -> np.ndarray:
    """The same section with eosin washed out: pale haematoxylin, and DAB in epithelium and basal cells."""
    epithelium, basal = (stretch(np.asarray(part), amounts.shape).clip(0, 1) for part in layout[1:])
    return np.stack([0.6 * amounts[..., 0], 1.6 * amounts[..., 1] * epithelium + 0.9 * basal], -1)


def _local_mean(field: np.ndarray, mpp: float) -> np.ndarray:
    coarse = ndimage.gaussian_filter(field[::4, ::4].astype(np.float32), 70 / (4 * mpp))
    return stretch(coarse, field.shape).clip(0)


def transmitted(amounts: np.ndarray, stains: np.ndarray) -> np.ndarray:
    """uint8 [H, W, 3] from concentrations [H, W, 2] and unit stain vectors [3, 2]."""
    return (GLASS * np.exp(amounts @ -stains.T.astype(np.float32)) + 0.5).astype(np.uint8)


def _draw_ellipses(
    rng: Generator,
    canvas: np.ndarray,
    points: np.ndarray,
    angles: np.ndarray,
    radii_um: tuple[float, float],
    strength: float,
    mpp: float,
) -> None:
    """Draws soft ellipses of varied size and strength at layout pixels [N, 2]."""

    def varied(spread: float) -> np.ndarray:
        return rng.uniform(1 - spread, 1 + spread, (len(points), 1)).astype(np.float32)

    centres = ((points + rng.random(points.shape)) * LAYOUT_MPP / mpp).astype(np.float32)
    reach_px = int(1.3 * max(radii_um) / mpp) + 1
    offsets = np.indices((2 * reach_px + 1,) * 2).reshape(2, -1) - reach_px
    pixels = (centres.astype(int)[:, :, None] + offsets).clip(0, len(canvas) - 1)
    dy, dx = np.moveaxis((pixels.astype(np.float32) - centres[:, :, None]) * mpp, 1, 0)
    angle = angles[tuple(points.T)][:, None] + varied(0.4) - 1
    along = (dx * np.cos(angle) + dy * np.sin(angle)) / (radii_um[0] * varied(0.25))
    across = (dy * np.cos(angle) - dx * np.sin(angle)) / (radii_um[1] * varied(0.2))
    values = (4 * (1.1 - np.hypot(along, across))).clip(0, 1) * strength * varied(0.3)
    np.maximum.at(canvas.reshape(-1), (pixels[:, 0] * len(canvas) + pixels[:, 1]).ravel(), values.ravel())
