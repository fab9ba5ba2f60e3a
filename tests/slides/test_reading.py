import os
from contextlib import ExitStack

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from helpers import error
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from histotailor.phantom.cohort import write_slide
from histotailor.problems import InputError
from histotailor.slides import Slide
from histotailor.slides.image import TileImage


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    """One picture, as JPEG and JPEG 2000 for the fast path, and deflated for OpenSlide."""
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1021, 1203, 3)), (12, 12, 0))
    pixels = (128 + 40 * field / field.std()).clip(0, 255).astype(np.uint8)
    folder = tmp_path_factory.mktemp("smooth")
    write_slide(folder / "jpeg.tif", pixels, 0.5)
    tifffile.imwrite(folder / "deflate.tif", pixels, tile=(256, 256), compression="zlib")
    for name, stored in (("rgb", pixels), ("ycbc", np.asarray(Image.fromarray(pixels).convert("YCbCr")))):
        padded = np.pad(stored, [(0, 3), (0, 77), (0, 0)], "edge")
        blocks = (
            padded[y : y + 256, x : x + 256].copy() for y in range(0, 1021, 256) for x in range(0, 1203, 256)
        )
        tifffile.imwrite(
            folder / f"{name}.svs",
            (imagecodecs.jpeg2k_encode(block, codecformat="j2k", mct=False) for block in blocks),
            shape=pixels.shape,
            dtype="u1",
            tile=(256, 256),
            photometric="rgb",
            compression=f"aperio_jp2000_{name}",
            description="Aperio Image Library",
            metadata=None,
        )
    with ExitStack() as stack:
        names = ("jpeg.tif", "deflate.tif", "rgb.svs", "ycbc.svs")
        yield Image.fromarray(pixels), *(stack.enter_context(Slide(folder / name, 0.5)) for name in names)


@given(x=st.integers(0, 600), y=st.integers(0, 400), side=st.floats(40, 580), size_px=st.integers(48, 96))
def test_a_read_equals_that_box_of_the_whole_picture(smooth, x, y, side, size_px):
    whole, *slides = smooth
    expected = np.asarray(whole.resize((size_px,) * 2, Image.Resampling.BICUBIC, (x, y, x + side, y + side)))
    for slide in slides:
        assert error(slide.read(x, y, side * 0.5, size_px), expected) < 2.5


def test_outside_the_slide_is_white(smooth):
    for slide in smooth[1:]:
        assert (slide.read(5000, -5000, 100, 32) == 255).all()
        corner = slide.read(-100, -100, 100, 200)
        assert (corner[:95] == 255).all()
        assert corner[105:, 105:].mean() < 200


def test_transparency_is_white(tmp_path):
    clear = np.zeros((256, 256, 4), np.uint8)
    tifffile.imwrite(
        tmp_path / "a.tif", clear, tile=(256, 256), extrasamples=["unassalpha"], photometric="rgb"
    )
    Image.fromarray(clear).save(tmp_path / "a.png")
    with Slide(tmp_path / "a.tif", mpp=1) as slide:
        assert (slide.read(0, 0, 64, 32) == 255).all()
    assert (TileImage(tmp_path / "a.png").read(32) == 255).all()


def test_an_oblong_image_gives_its_central_square(tmp_path):
    pixels = np.zeros((40, 100, 3), np.uint8)
    pixels[:, 30:70] = 200
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert (TileImage(tmp_path / "a.png").read(32) == 200).all()


def test_a_damaged_tile_is_named(phantom, tmp_path):
    source, path = phantom / "slides/synthetic-000.tif", tmp_path / "damaged.tif"
    data = bytearray(source.read_bytes())
    with tifffile.TiffFile(source) as tiff:
        start = tiff.pages[0].dataoffsets[5]
    data[start : start + 2000] = bytes(2000)
    path.write_bytes(data)
    with Slide(path) as slide, pytest.raises(InputError, match=r"damaged\.tif: holds damaged"):
        slide.read(0, 0, 1000, 1000)


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "lung-3-20x.tif"])
def test_the_fast_path_gives_openslides_pixels(real_data, name):
    path = real_data / "slides" / name
    with Slide(path) as slide, openslide.OpenSlide(path) as reference:
        expected = np.asarray(reference.read_region((1100, 2200), 0, (500, 500)).convert("RGB"))
        assert expected.std() > 10
        assert error(slide.read(1100, 2200, 500 * slide.mpp, 500), expected) < 0.1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("TCGA-CR-7395-01A-01-TS1.svs", "states no pixel size.*cohort.mpp"),
        ("cmu-wrong-mpp.tiff", "implausible"),
        ("cmu-webp.tiff", "cmu-webp.tiff: has WEBP compression.*vips tiffsave"),
    ],
)
def test_awkward_slides_are_refused(real_data, name, message):
    with pytest.raises(InputError, match=message):
        Slide(real_data / "awkward" / name)


def test_neighbouring_tiles_take_few_reads_of_the_file(smooth, monkeypatch):
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *arguments: reads.append(arguments) or pread(*arguments))
    with Slide(smooth[1].path) as slide:
        for y, x in np.ndindex(10, 10):
            slide.read(100 * x, 100 * y, 50, 100)
    assert 1 <= len(reads) <= 2


def test_a_scanners_jpeg_2000_is_read_as_openslide_reads_it(real_data):
    path = real_data / "awkward/TCGA-CR-7395-01A-01-TS1.svs"
    whole = openslide.OpenSlide(path).read_region((1500, 1500), 0, (768, 768)).convert("RGB")
    with Slide(path, 1) as slide:
        assert error(slide.read(1500, 1500, 768, 768), np.asarray(whole)) == 0
        # The file's own second level is 7.5 from its first.
        assert error(slide.read(1500, 1500, 768, 96), np.asarray(whole.resize((96, 96)))) < 7.5
