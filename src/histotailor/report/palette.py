"""The colours and the font of every picture."""

from importlib.metadata import distribution

from PIL import ImageFont

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999"]


def font_of(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans from matplotlib, which has accents and symbols and is the same on every machine."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size)
