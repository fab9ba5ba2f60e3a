import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from slide_files import pixels_of

from histotailor.phantom.cohort import write_slide
from histotailor.phantom.fields import mosaic
from histotailor.slides import Slide
from histotailor.slides.quality import blurred_share
from histotailor.slides.tissue import Tissue

GLASS = (243, 242, 245)


def tissue_of(image, tmp_path, mpp=2):
    write_slide(tmp_path / "a.tif", np.asarray(image), mpp)
    with Slide(tmp_path / "a.tif") as slide:
        return Tissue.of(slide)


def share(tissue, box):
    """Of a box in the pixels of a slide at 2 µm."""
    return tissue.mask[box[1] // 4 : box[3] // 4, box[0] // 4 : box[2] // 4].mean()


@pytest.fixture(scope="module")
def section(phantom):
    return Image.fromarray(pixels_of(phantom / "slides/synthetic-000.tif")[150:850, 150:850])


@pytest.mark.parametrize(
    "ink", [(40, 80, 190), (120, 150, 215), (30, 140, 100), (45, 40, 50), (215, 45, 60), (0, 0, 0)]
)
def test_pen_marks_and_black_fill_are_left_out(section, tmp_path, ink):
    image = Image.new("RGB", (1400, 900), GLASS)
    image.paste(section, (100, 100))
    ImageDraw.Draw(image).line([(1100, 100), (1150, 800)], ink, 120)
    tissue = tissue_of(image, tmp_path)
    assert share(tissue, (900, 0, 1400, 900)) == 0 and share(tissue, (130, 130, 770, 770)) > 0.9
    assert tissue.ink[112, 281]


def test_a_small_core_stays_and_a_coverslips_edge_goes(section, tmp_path):
    image = Image.new("RGB", (1600, 600), GLASS)
    image.paste(section.crop((0, 300, 700, 400)), (100, 100))
    image.paste(section.crop((300, 300, 380, 380)), (1200, 100))
    ImageDraw.Draw(image).line([(0, 450), (1600, 470)], (170, 150, 175), 16)
    tissue = tissue_of(image, tmp_path)
    assert share(tissue, (110, 110, 790, 190)) > 0.7 and share(tissue, (1210, 110, 1270, 170)) > 0.6
    assert share(tissue, (0, 300, 1600, 600)) == 0


def test_fat_is_tissue(tmp_path):
    walls, _ = mosaic(np.random.default_rng(0), (600, 600), 90)
    pixels = np.full((900, 900, 3), GLASS, np.uint8)
    pixels[150:750, 150:750][walls < 1.5] = (225, 150, 200)
    assert share(tissue_of(pixels, tmp_path), (220, 220, 680, 680)) > 0.97


def test_real_images_with_no_glass_are_all_tissue(real_data):
    for file in sorted((real_data / "colon/adenocarcinoma").iterdir())[::40]:
        with Slide(file, 4) as slide:
            tissue = Tissue.of(slide)
        assert tissue.mask.mean() > 0.85 and tissue.ink.mean() < 0.02


@pytest.mark.parametrize("name", ["lung-2-20x.tif", "lung-3-40x.tif", "CMU-1-Small-Region.svs"])
def test_blur_is_reported_and_real_slides_are_sharp(real_data, tmp_path, name):
    with Slide(real_data / "slides" / name) as slide:
        tissue = Tissue.of(slide)
        assert blurred_share(slide, tissue) < 0.15
        x, y = tissue.points(np.random.default_rng(0), 1, slide.room(800))[0] - slide.side(400)
        soft = Image.fromarray(slide.read(x, y, 800, 800)).filter(ImageFilter.GaussianBlur(2.5))
    write_slide(tmp_path / "soft.tif", np.asarray(soft), 1)
    with Slide(tmp_path / "soft.tif") as slide:
        assert blurred_share(slide, Tissue.of(slide)) > 0.7
