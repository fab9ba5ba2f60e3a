import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from slide_files import pixels_of

from histotailor.phantom.cohort import write_slide
from histotailor.phantom.fields import mosaic
from histotailor.phantom.staining import DAB
from histotailor.slides import Slide, filters
from histotailor.slides.appearance import measure_appearance
from histotailor.slides.glass import stained
from histotailor.slides.quality import blurred_share
from histotailor.slides.tissue import Tissue

GLASS = (243, 242, 245)


def tissue_of(image, tmp_path, mpp=2):
    write_slide(tmp_path / "a.tif", np.asarray(image), mpp)
    with Slide(tmp_path / "a.tif") as slide:
        return Tissue.find(slide)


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


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


def on_glass(section):
    """Floats [800, 1300, 3], and where in the mask the section lies."""
    image = Image.new("RGB", (1300, 800), GLASS)
    image.paste(Image.fromarray(np.minimum(section, GLASS).astype(np.uint8)), (300, 48))
    truth = np.zeros((200, 325), bool)
    truth[12:187, 75:250] = True
    return np.asarray(image, float), truth


def scanned(pixels, tmp_path, mpp=2):
    return tissue_of(np.rint(pixels).clip(0, 255).astype(np.uint8), tmp_path, mpp)


@pytest.fixture(scope="module")
def untouched(section, tmp_path_factory):
    """The section's mask on clean glass."""
    pixels, square = on_glass(section)
    mask = scanned(pixels, tmp_path_factory.mktemp("clean")).mask
    assert overlap(mask, square) > 0.85  # alveoli that its edge cuts open are glass
    return mask


@pytest.mark.parametrize("tint", [(0.96, 0.92, 0.75), (1, 0.86, 0.92), (0.82, 0.9, 1), (0.55, 0.54, 0.5)])
@pytest.mark.parametrize("fill", [None, 255, 0])
def test_glass_of_any_tint_is_not_tissue(section, untouched, tmp_path, tint, fill):
    pixels = on_glass(section)[0] * tint
    if fill is not None:
        pixels[:, :128] = pixels[:, 1152:] = fill
    tissue = scanned(pixels, tmp_path)
    assert overlap(tissue.mask, untouched) > 0.97 and not tissue.warnings()
    assert tissue.glass == pytest.approx(np.multiply(GLASS, tint), abs=3)
    assert fill == 0 or not stained(tissue.overview[10:-10, :25], tissue.glass).any()


@pytest.mark.parametrize("strength", [0.4, 2])
def test_a_faint_counterstain_and_dense_dab_are_tissue(tmp_path, strength):
    rng = np.random.default_rng(0)
    nuclei = ndimage.gaussian_filter(1.0 * (rng.random((700, 700)) < 0.02), 1.5)
    density = (0.03 + 5 * nuclei)[..., None] * (0.65, 0.7, 0.4)
    density[150:550, 150:550] += 0.6 * np.array((0.65, 0.7, 0.29)) + 1.5 * np.array(DAB)
    pixels, truth = on_glass(GLASS * np.exp(-strength * density))
    tissue = scanned(pixels, tmp_path)
    assert overlap(tissue.mask, truth) > 0.95 and not tissue.ink.any()


@pytest.mark.parametrize(
    "ink", [(40, 70, 175), (120, 150, 215), (30, 140, 100), (45, 40, 50), (110, 40, 150), (215, 45, 60)]
)
def test_a_stroke_is_followed_across_tissue(section, untouched, tmp_path, ink):
    pixels, _ = on_glass(section)
    pixels[340:460, 40:1260] *= np.divide(ink, 255)
    tissue = scanned(pixels, tmp_path)
    assert share(tissue, (0, 340, 1300, 460)) == 0
    beside = np.r_[:78, 122:200]
    assert overlap(tissue.mask[beside], untouched[beside]) > 0.9


def test_blue_ink_wholly_on_tissue_goes_and_colloid_and_blood_stay(section, tmp_path):
    pixels, _ = on_glass(section)
    pixels[100:220, 350:950] *= np.divide((40, 70, 175), 255)
    pixels[350:650, 340:640] = (232, 190, 215)
    pixels[350:650, 670:970] = np.random.default_rng(0).normal((200, 60, 70), 25, (300, 300, 3))
    tissue = scanned(pixels, tmp_path)
    assert share(tissue, (360, 110, 940, 210)) == 0 and share(tissue, (340, 350, 970, 650)) == 1


def test_a_mask_of_nearly_all_or_almost_none_is_doubted(section, tmp_path):
    pixels, _ = on_glass(section)
    assert "nearly all" in scanned(pixels * (1, 0.6, 0.8), tmp_path).warnings()[0]
    assert scanned(np.asarray(section), tmp_path, 4).warnings() == []
    assert scanned(np.full((400, 400, 3), (235, 225, 190)), tmp_path).warnings() == ["no tissue was found"]
    crumb = np.full((800, 800, 3), GLASS)
    crumb[400:440, 400:440] = np.asarray(section)[300:340, 300:340]
    assert "almost none" in scanned(crumb, tmp_path, 4).warnings()[0]

    scanned(pixels, tmp_path)
    Image.new("1", (13, 8), 1).save(everything := io.BytesIO(), "PNG")
    with Slide(tmp_path / "a.tif") as slide:
        assert "nearly all" in Tissue.find(slide, everything.getvalue()).warnings()[0]


@pytest.mark.parametrize("size", [3, 5, 7, 13, 41])
def test_the_filters_are_scipys(size):
    image = np.random.default_rng(size).integers(0, 256, (37, 90), np.uint8)
    assert (filters.dilated(image, size) == ndimage.maximum_filter(image, size)).all()
    assert (filters.eroded(image > 3, size) == ndimage.minimum_filter(image > 3, size)).all()


def test_a_tiles_look_counts_ink_as_saved_models_expect():
    tile = np.full((56, 56, 3), (200, 130, 180), np.uint8)
    tile[:14], tile[14:28], tile[28:42] = (40, 80, 190), (50, 40, 35), (110, 40, 150)
    assert measure_appearance(tile)["ink"] == 0.5  # blue and dark brown, but not purple


def real_tissue(path):
    with Slide(path) as slide:
        return Tissue.find(slide)


@pytest.mark.parametrize("name", ["awkward/serial-he.tif", "awkward/serial-ihc.tif", "slides/lung-3-20x.tif"])
def test_a_real_mask_holds_from_faint_to_strong_stain(real_data, tmp_path, name):
    usual = real_tissue(real_data / name)
    for strength in (0.4, 2):
        restained = usual.glass * (usual.overview / usual.glass) ** strength
        tissue = scanned(restained.repeat(2, 0).repeat(2, 1), tmp_path, 4)
        assert overlap(tissue.mask, usual.mask) > 0.9 and (tissue.ink & usual.mask).mean() < 1e-3


def test_the_reported_slides_have_their_originals_masks(real_data):
    he, ihc = (real_tissue(real_data / f"awkward/serial-{name}.tif").mask for name in ("he", "ihc"))
    yellow, pen, dab = (
        real_tissue(real_data / f"failing/slides/{name}.tif")
        for name in ("yellow-glass", "blue-pen", "strong-dab")
    )
    assert overlap(yellow.mask, he) > 0.95 and overlap(dab.mask, ihc) > 0.95 and not dab.ink.any()
    rows = pen.overview[:, 100, 0] < 100
    assert he[rows].any() and not pen.mask[rows].any() and overlap(pen.mask[~rows], he[~rows]) > 0.95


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
            tissue = Tissue.find(slide)
        assert tissue.mask.mean() > 0.85 and tissue.ink.mean() < 0.02


@pytest.mark.parametrize("name", ["lung-2-20x.tif", "lung-3-40x.tif", "CMU-1-Small-Region.svs"])
def test_blur_is_reported_and_real_slides_are_sharp(real_data, tmp_path, name):
    with Slide(real_data / "slides" / name) as slide:
        tissue = Tissue.find(slide)
        assert blurred_share(slide, tissue) < 0.15
        x, y = tissue.points(np.random.default_rng(0), 1, slide.centre_bounds(800))[0] - slide.square_px(400)
        soft = Image.fromarray(slide.read(x, y, 800, 800)).filter(ImageFilter.GaussianBlur(2.5))
    write_slide(tmp_path / "soft.tif", np.asarray(soft), 1)
    with Slide(tmp_path / "soft.tif") as slide:
        assert blurred_share(slide, Tissue.find(slide)) > 0.7
