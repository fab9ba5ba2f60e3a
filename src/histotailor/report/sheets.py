"""Contact sheets: many slides to a page, each with its mask and annotations."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageOps

from histotailor.report.palette import COLOURS, font_of

COLUMNS, ROWS = 5, 4
PICTURE_PX, CAPTION_PX, GAP_PX = 384, 44, 12


class Card(NamedTuple):
    name: str
    doubts: str
    picture: Path
    outlines: list[tuple[str, bytes]]  # each one's class, and its WKB in level-0 pixels
    size: tuple[int, int]  # of the slide, in those pixels


def sheet(cards: list[Card], classes: list[str]) -> Image.Image:
    step = np.array([PICTURE_PX, PICTURE_PX + CAPTION_PX]) + GAP_PX
    rows = -(-len(cards) // COLUMNS)
    page = Image.new("RGB", (COLUMNS * step[0] + GAP_PX, rows * step[1] + CAPTION_PX), "white")
    draw, font = ImageDraw.Draw(page), font_of(14)
    colours = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(classes)}
    left = GAP_PX
    for name, colour in [
        ("Grey is not tissue.", "black"),
        *((f"■ {name}", colour) for name, colour in colours.items()),
    ]:
        draw.text((left, GAP_PX), name, colour, font)
        left += round(font.getlength(name)) + 2 * GAP_PX

    for number, card in enumerate(cards):
        x, y = (step * divmod(number, COLUMNS)[::-1] + (GAP_PX, CAPTION_PX)).tolist()
        with Image.open(card.picture) as stored:
            picture = ImageOps.contain(stored, (PICTURE_PX, PICTURE_PX))
        pen = ImageDraw.Draw(picture)
        for label, outline in card.outlines:
            shape = shapely.transform(shapely.from_wkb(outline), np.divide(picture.size, card.size).__mul__)
            for ring in shapely.get_rings(shapely.get_parts(shape if shape.area else shape.buffer(3))):
                pen.line(shapely.get_coordinates(ring).ravel().tolist(), colours[label], 2)
        page.paste(picture, (x, y))
        draw.text((x, y + picture.height + 2), card.name[-46:], "black", font)
        draw.text((x, y + picture.height + 20), card.doubts[:52], COLOURS[1], font)
    return page
