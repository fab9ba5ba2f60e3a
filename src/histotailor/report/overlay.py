"""A slide's picture with coloured areas, a legend and a scale bar."""

import numpy as np
import shapely
from PIL import Image, ImageDraw

from histotailor.cohort.settings import UNFAMILIAR
from histotailor.report.palette import font_of

SIDE_PX, MARGIN, LINE = 1000, 16, 26
# Okabe and Ito's colours, and then Paul Tol's muted ones. Grey is kept for what is unfamiliar.
CLASS_COLOURS = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#f0e442",
    "#56b4e9",
    "#882255",
    "#e69f00",
    "#332288",
    "#cc79a7",
    "#999933",
]
GREY = "#555555"


def colours_of(classes: list[str]) -> dict[str, str]:
    return {name: CLASS_COLOURS[n % len(CLASS_COLOURS)] for n, name in enumerate(classes)} | {
        UNFAMILIAR: GREY
    }


def overlay(
    overview: np.ndarray,
    scale: np.ndarray,
    mm_px: float,
    outlines: list[tuple[str, shapely.Geometry]],
    legend: dict[str, str],
    colours: dict[str, str],
    footer: list[str],
    mask: np.ndarray | None = None,
) -> Image.Image:
    """Tints the outlines on a slide's overview, in their order, and only within `mask` if there is one.

    `scale` is the number of level-0 pixels in an overview pixel, and `mm_px` the number of overview pixels in
    a millimetre. `legend` has the text for each class.
    """
    zoom = SIDE_PX / max(overview.shape[:2])
    size = max(1, round(overview.shape[1] * zoom)), max(1, round(overview.shape[0] * zoom))
    plain = Image.fromarray(overview).resize(size, Image.Resampling.BICUBIC)
    grey = plain.convert("L").convert("RGB")
    tinted = plain.copy()
    for name, outline in outlines:
        shape, stencil = shapely.transform(outline, (zoom / scale).__mul__), Image.new("1", size)
        for part in shapely.get_parts(shape if shape.area else shape.buffer(4)):
            for number, ring in enumerate(shapely.get_rings(part)):
                ImageDraw.Draw(stencil).polygon(
                    shapely.get_coordinates(ring).ravel().tolist(), fill=number == 0
                )
        if box := stencil.getbbox():
            under = grey.crop(box)
            tinted.paste(
                Image.blend(under, Image.new("RGB", under.size, colours[name]), 0.55), box, stencil.crop(box)
            )
    picture = tinted if mask is None else Image.composite(tinted, plain, Image.fromarray(mask).resize(size))

    font = font_of(17)
    width = size[0] + 2 * MARGIN + LINE + round(max(map(font.getlength, legend.values()), default=0))
    width = max(width, 2 * MARGIN + round(max(map(font.getlength, footer))))
    height = max(size[1], LINE * len(legend) + MARGIN)
    page = Image.new("RGB", (width, height + LINE * (len(footer) + 1) + MARGIN), "white")
    page.paste(picture)
    draw = ImageDraw.Draw(page)
    for number, (name, text) in enumerate(legend.items()):
        x, y = size[0] + MARGIN, MARGIN + number * LINE
        draw.rectangle((x, y, x + 18, y + 18), colours[name])
        draw.text((x + LINE, y), text, "black", font)
    bar_mm = max(
        mm
        for mm in (0.001, 0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20)
        if mm == 0.001 or mm * mm_px * zoom <= SIDE_PX / 4
    )
    end = MARGIN + bar_mm * mm_px * zoom
    draw.rectangle((MARGIN, height + 14, end, height + 19), "black")
    draw.text((end + 8, height + 6), f"{bar_mm:g} mm", "black", font)
    for number, text in enumerate(footer, 1):
        draw.text((MARGIN, height + 6 + number * LINE), text, "#444444", font)
    return page
