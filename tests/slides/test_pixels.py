"""One picture, stored in each way that labs store theirs, reads as that picture."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import error
from PIL import Image
from scipy import ndimage
from slide_files import texture

from histotailor.problems import InputError
from histotailor.slides import Slide, formats
from histotailor.slides.image import TileImage
from histotailor.slides.readers import require_not_truncated
from histotailor.slides.tissue import Tissue

PICTURE = texture(1, 160, 160, 1.5)
PLANES = PICTURE.transpose(2, 0, 1)
TILED = {"tile": (64, 64), "compression": "zlib"}
RED, GREEN, BLUE = -16776961, 16711935, 65535  # OME's signed RGBA


def require_picture(path):
    with Slide(path, 1) as slide:
        assert error(slide.read(0, 0, 160, 160), PICTURE) == 0
    assert error(TileImage(path).read(160), PICTURE) == 0


def refusals(path):
    """What a slide and a tile image are told."""
    found = []
    for read in (lambda: Slide(path, 1).read(0, 0, 64, 64), lambda: TileImage(path).read(64)):
        with pytest.raises(InputError) as caught:
            read()
        found.append(str(caught.value))
    return found


def write_channels(path, planes, **channel):
    about = {"axes": "CYX"} | ({"Channel": channel} if channel else {})
    tifffile.imwrite(path, planes, photometric="minisblack", ome=True, metadata=about, **TILED)
    return path


DEPTHS = {
    "8 in 16": PICTURE.astype("u2"),
    "10 in 16": PICTURE.astype("u2") * 4,
    "12 in 16": np.rint(PICTURE / 255 * 4095).astype("u2"),
    "12 in signed 16": PICTURE.astype("i2") * 16,
    "14 in 16": PICTURE.astype(">u2") * 64,
    "16": PICTURE.astype("u2") * 257,
    "floats to 1": (PICTURE / 255).astype("f4"),
    "floats to 255": PICTURE.astype("f8"),
    "floats to 65535": PICTURE.astype("f4") * 257,
}


@pytest.mark.parametrize("depth", DEPTHS)
def test_every_depth_gives_the_same_pixels(tmp_path, depth):
    pixels = DEPTHS[depth]
    for number, options in enumerate([TILED, {"rowsperstrip": 37}, {"ome": True, **TILED}]):
        tifffile.imwrite(tmp_path / f"{number}.tif", pixels, photometric="rgb", **options)
        require_picture(tmp_path / f"{number}.tif")
    require_picture(write_channels(tmp_path / "planes.ome.tif", pixels.transpose(2, 0, 1)))
    if pixels.dtype.kind == "u":
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels.astype("u2")))
        require_picture(tmp_path / "a.png")


@pytest.mark.parametrize("fill", [0, 65535])
def test_a_scanners_fill_does_not_change_the_depth(tmp_path, fill):
    pixels = np.full((2048, 2048, 3), fill, "u2")
    pixels[530:690, 1040:1200] = DEPTHS["12 in 16"]
    pixels[500:530, 1000:1300] = pixels[690:900, 1000:1300] = 3900
    tifffile.imwrite(tmp_path / "a.tif", pixels, **TILED)
    with Slide(tmp_path / "a.tif", 1) as slide:
        assert error(slide.read(1040, 530, 160, 160), PICTURE) == 0


def test_deep_transparency_is_white(tmp_path):
    pixels = np.dstack([DEPTHS["12 in 16"], np.full((160, 160), 65535, "u2")])
    pixels[80:] = 0
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    tile = TileImage(tmp_path / "a.tif").read(160)
    assert error(tile[:80], PICTURE[:80]) == 0 and (tile[80:] == 255).all()


@pytest.mark.parametrize(
    ("order", "channel"),
    [
        ((2, 1, 0), {"Name": ["Blue", "Green", "Red"]}),
        ((1, 2, 0), {"Name": ["TL_G", "TL_B", "TL_R"]}),
        ((2, 0, 1), {"Name": ["BlueChannel", "RedChannel", "GreenChannel"], "Color": [RED, GREEN, BLUE]}),
        ((2, 0, 1), {"Name": ["C1", "C2", "C3"], "Color": [BLUE, RED, GREEN]}),
        ((0, 1, 2), {"Name": ["Channel 1", "Channel 2", "Channel 3"]}),
        ((0, 1, 2), {"Name": ["TL Brightfield"] * 3, "Fluor": ["TL Brightfield"] * 3}),
        ((0, 2, 1, 0), {"Name": ["alpha", "blue", "green", "red"]}),
    ],
)
def test_ome_channels_are_placed_by_their_names_or_colours(tmp_path, order, channel):
    require_picture(write_channels(tmp_path / "a.ome.tif", PLANES[list(order)], **channel))


def test_planes_outside_ome_are_colours(tmp_path):
    tables = [np.outer(primary, np.arange(256)).astype("u1") for primary in np.eye(3)]
    files = {
        "imagej": (PLANES, {"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}}),
        "labels": (
            PLANES[::-1],
            {"imagej": True, "metadata": {"axes": "ZYX", "Labels": ["Blue", "Green", "Red"]}},
        ),
        "tables": (PLANES[::-1], {"imagej": True, "metadata": {"axes": "CYX", "LUTs": tables[::-1]}}),
        "pages": (PLANES, {"photometric": "minisblack", "metadata": None, **TILED}),
        "samples": (PICTURE, {"photometric": "minisblack", "planarconfig": "contig", **TILED}),
        "separate": (PLANES.astype("u2") * 16, {"photometric": "rgb", "planarconfig": "separate", **TILED}),
        "big-endian": (PICTURE, {"byteorder": ">", **TILED}),
        "jpeg 2000": (PICTURE, {"compression": "jpeg2000"}),
    }
    for name, (pixels, options) in files.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels, **options)
        require_picture(tmp_path / f"{name}.tif")
    for plane in PLANES:
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
    require_picture(tmp_path / "appended.tif")


GLOW = np.pad(255 - PLANES[:, :80, :80], [(0, 0), (40, 40), (40, 40)], constant_values=4)


@pytest.mark.parametrize(
    ("planes", "channel"),
    [
        (PLANES, {"Name": ["DAPI", "CD8", "PanCK"], "Color": [BLUE, GREEN, RED]}),
        (PLANES, {"Name": ["CD3", "Ki67", "SOX10"]}),
        (PLANES, {"ContrastMethod": ["Fluorescence"] * 3}),
        (GLOW, {}),
        (GLOW.astype("u2") * 16, {"Name": ["Red", "Green", "Blue"]}),
        (PLANES[:2], {}),
    ],
)
def test_fluorescence_is_refused(tmp_path, planes, channel):
    for message in refusals(write_channels(tmp_path / "a.ome.tif", planes, **channel)):
        assert "brightfield" in message and "again" not in message


@pytest.mark.parametrize(
    ("sharp", "axes", "kind"),
    [
        (0, "ZYXS", "ome"),
        (3, "ZCYX", "ome"),
        (1, "CZYX", "ome"),
        (2, "ZCYX", "imagej"),
        (3, "ZYXS", "shaped"),
    ],
)
def test_a_z_stack_gives_its_sharpest_plane(tmp_path, sharp, axes, kind):
    rng = np.random.default_rng(0)
    stack = [ndimage.gaussian_filter(PICTURE, (abs(z - sharp),) * 2 + (0,)) for z in range(4)]
    stack = np.array([(plane + rng.normal(0, 3, plane.shape)).clip(0, 255) for plane in stack], "u1")
    stack[sharp] = PICTURE
    stack = stack.transpose(["ZYXC".index(axis) for axis in axes.replace("S", "C")])
    options = {kind: True} if kind != "shaped" else TILED
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric=photometric, metadata={"axes": axes}, **options)
    require_picture(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".btf", ".TF2", ".tf8"])
def test_bigtiffs_own_suffixes_are_tiff(tmp_path, suffix):
    assert suffix.lower() in formats.SLIDE_SUFFIXES
    for number, options in enumerate([TILED, {}, {"ome": True}]):
        tifffile.imwrite(tmp_path / f"{number}{suffix}", PICTURE, bigtiff=True, **options)
        require_picture(tmp_path / f"{number}{suffix}")
    cut = tmp_path / f"0{suffix}"
    cut.write_bytes(cut.read_bytes()[:-500])
    with pytest.raises(InputError, match="is cut short"):
        require_not_truncated(cut)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (
            PICTURE,
            {
                "description": "Motic V1.0\n160x160 JPEG/RGB Q=75|AppMag = 40|MPP = 0.2600|Barcode = 1",
                "resolution": (96, 96),
                "metadata": None,
                **TILED,
            },
        ),
        (DEPTHS["12 in 16"], {"resolution": (1e4 / 0.26,) * 2, "resolutionunit": "centimeter", **TILED}),
        (
            PLANES,
            {"imagej": True, "resolution": (1 / 0.26,) * 2, "metadata": {"axes": "CYX", "unit": "micron"}},
        ),
    ],
)
def test_a_stated_pixel_size_is_found(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.svs", pixels, **options)
    with Slide(tmp_path / "a.svs") as slide:
        assert (slide.mpp, slide.aspect) == pytest.approx((0.26, 1))


def test_a_sound_file_is_not_called_broken(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", np.stack([PICTURE] * 2), ome=True, metadata={"axes": "TYXS"})
    tifffile.imwrite(tmp_path / "grey.tif", DEPTHS["16"][..., 0], **TILED)
    tifffile.imwrite(tmp_path / "normalised.tif", (PICTURE - 170.0) / 40, photometric="rgb")
    Image.fromarray(DEPTHS["16"][..., 0]).save(tmp_path / "grey.png")
    for path in tmp_path.iterdir():
        assert not any(
            word in message for message in refusals(path) for word in ("again", "damaged", "Replace")
        )
    Image.fromarray(PICTURE).save(tmp_path / "misnamed.tif", "PNG")
    require_picture(tmp_path / "misnamed.tif")


@pytest.mark.parametrize("kind", ["jpeg", "deflate", "12 bits", "ome"])
@pytest.mark.parametrize(
    ("size", "steps", "is_stated"),
    [
        ((1056, 1056), (4,), True),
        ((1056, 800), (2, 4, 8, 16, 32, 64), False),
        ((1152, 1152), (4, 16), False),  # the last level is also a twelfth of the first
        ((1000, 700), (3, 9), False),
    ],
)
def test_levels_padded_to_whole_tiles_are_read_in_place(tmp_path, kind, size, steps, is_stated):
    whole = Image.new("RGB", size, (240, 240, 240))
    whole.paste((180, 80, 160), (size[0] - 300, size[1] - 300, size[0] - 100, size[1] - 100))
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=kind == "ome") as tiff:
        for step in (1, *steps):
            level = np.asarray(whole.reduce(step))
            if step > 1:
                level = np.pad(level, [(0, -length % 32) for length in level.shape[:2]] + [(0, 0)])
            options = (
                {"subifds": len(steps)} if kind == "ome" and step == 1 else {"subfiletype": int(step > 1)}
            )
            options |= {"resolution": (1e4 / step,) * 2, "resolutionunit": "centimeter"} if is_stated else {}
            options |= {"compression": "jpeg" if kind == "jpeg" else "zlib", "tile": (32, 32)}
            options |= {} if kind == "ome" else {"metadata": None}
            tiff.write(level.astype("u2") * 16 if kind == "12 bits" else level, **options)
    with Slide(tmp_path / "a.tif", 1) as slide:
        for step in steps:
            view = slide.read(0, 0, 1280, 1280 // step).astype(float)
            weights = (240 - view[..., 1]).clip(0)
            centre = (
                (np.array(ndimage.center_of_mass(weights * (weights > 20)))[::-1] + 0.5) * 1280 / len(view)
            )
            assert centre == pytest.approx(np.subtract(size, 200), abs=1 + step / 4)


def test_the_reported_files_give_the_plain_ones_pixels(real_data):
    folder = real_data / "failing/slides"
    expected = tifffile.imread(folder / "plain.tif")
    for name in ("twelve-bits.tif", "blue-first.ome.tif", "big.ome.btf", "z-stack.ome.tif"):
        with Slide(folder / name) as slide:
            assert slide.mpp == 2 and error(slide.read(0, 0, 1024, 512), expected) == 0
        assert error(TileImage(folder / name).read(512), expected) == 0
    assert all("not brightfield" in message for message in refusals(folder / "fluorescence.ome.tif"))
    with Slide(folder / "padded-pyramid.tif") as slide:
        assert Tissue.find(slide).bounds() == pytest.approx((6400, 6400, 7424, 7424), abs=32)
