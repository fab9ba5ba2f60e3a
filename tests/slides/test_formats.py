import shutil

import numpy as np
import pytest
import tifffile
from cohorts import notes, read, table
from helpers import error
from PIL import Image
from slide_files import pixels_of, write_dicom, write_offset, write_ome

from histotailor.cohort.files import file_fingerprint
from histotailor.problems import InputError
from histotailor.slides import Slide
from histotailor.slides import slide as slide_module
from histotailor.slides.tissue import Tissue


@pytest.fixture(scope="module")
def pixels(phantom):
    return pixels_of(phantom / "slides/synthetic-000.tif")[:1000, :900]


def plain(path, pixels):
    Image.fromarray(pixels).save(path, dpi=(25400, 25400))
    return path


WRITERS = {
    "dicom": lambda folder, pixels: write_dicom(folder, "a", pixels, 1),
    "ome jpeg": lambda folder, pixels: write_ome(folder / "a.ome.tif", pixels, 1, compression="jpeg"),
    "ome jpeg 2000": lambda folder, pixels: write_ome(
        folder / "a.ome.tif", pixels, 1, compression="jpeg2000"
    ),
    "ome planes": lambda folder, pixels: write_ome(
        folder / "é a.OME.TIFF", pixels, 1, True, compression="lzw"
    ),
    "ome strips": lambda folder, pixels: write_ome(
        folder / "a.ome.tif", pixels, 1, tile=None, rowsperstrip=37
    ),
    "png": lambda folder, pixels: plain(folder / "a.PNG", pixels),
    "tiff": lambda folder, pixels: plain(folder / "a.tif", pixels),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_tiles_and_no_pixel_size_is_guessed(pixels, tmp_path, name):
    path, is_plain = WRITERS[name](tmp_path, pixels), name in ("png", "tiff")
    if is_plain:
        with pytest.raises(InputError, match="states no pixel size"):
            read(tmp_path)
    assert read(tmp_path, mpp=1 if is_plain else None).files.mpp.tolist() == [pytest.approx(1)]
    with Slide(path, 1) as slide:
        for x, y, side, size in ((301, 255, 200, 200), (380, 480, 520, 64)):
            expected = Image.fromarray(pixels).resize(
                (size, size), Image.Resampling.BICUBIC, (x, y, x + side, y + side)
            )
            assert error(slide.read(x, y, side, size), np.asarray(expected)) < 6


def test_each_dicom_series_is_one_slide_and_all_its_files_are_its_identity(pixels, tmp_path):
    first = write_dicom(tmp_path, "a", pixels, 1)
    write_dicom(tmp_path, "b", pixels[::-1], 1)
    assert read(tmp_path).files.path.tolist() == ["a-1.dcm", "b-1.dcm"]
    before = file_fingerprint(first, True)
    assert file_fingerprint(tmp_path / "a-4.dcm", True) == before
    (tmp_path / "a-4.dcm").unlink()
    assert file_fingerprint(first, True) != before


def test_pixels_that_are_not_square_give_square_tiles(pixels, tmp_path):
    tall = np.asarray(Image.fromarray(pixels).resize((900, 1250), Image.Resampling.BICUBIC))
    tifffile.imwrite(
        tmp_path / "a.tif", tall, tile=(128, 128), resolution=(1e4, 1.25e4), resolutionunit="centimeter"
    )
    with Slide(tmp_path / "a.tif") as slide:
        assert error(slide.read(300, 500, 200, 200), pixels[400:600, 300:500]) < 4
        assert Tissue.find(slide).mask.shape == (125, 113)


def test_an_offset_slide_is_read_in_openslides_frame_and_is_glass_around_its_bounds(pixels, tmp_path):
    with Slide(write_offset(tmp_path / "a.scn", pixels, 1, (700, 300))) as slide:
        assert (slide.origin, slide.end) == ((700, 300), (1600, 1300))
        assert error(slide.read(1000, 700, 100, 100), pixels[400:500, 300:400]) == 0
        assert (slide.read(0, 0, 200, 50) == 255).all()


def test_a_wide_view_that_is_read_in_parts_is_the_same(pixels, tmp_path, monkeypatch):
    with Slide(plain(tmp_path / "a.png", pixels), 1) as slide:
        whole = slide.read(50, 60, 700, 333)
        monkeypatch.setattr(slide_module, "LARGEST_READ_PX", 60_000)
        assert error(slide.read(50, 60, 700, 333), whole) < 0.05


def test_one_pass_names_every_bad_file_with_its_fix(phantom, tmp_path):
    good = (phantom / "slides/synthetic-000.tif").read_bytes()
    files = {
        "good.TIF": good,
        "cut.tif": good[: len(good) * 2 // 3],
        "end.tif": good[:-200],
        "empty.svs": b"",
    }
    for name, data in (
        files | {"a b.czi": b"ZISRAW", "a.mrxs": b"x", "b.isyntax": b"x", "c.dcm": b"x"}
    ).items():
        (tmp_path / name).write_bytes(data)
    tifffile.imwrite(tmp_path / "glow.ome.tif", np.zeros((5, 64, 64), np.uint16), metadata={"axes": "CYX"})
    with pytest.raises(InputError) as caught:
        read(tmp_path)
    found = {problem.where.name: str(problem) for problem in caught.value.problems}
    assert "good.TIF" not in found and len(found) == 8
    assert "is empty" in found["empty.svs"] and "is cut short" in found["end.tif"]
    assert (
        f"Zeiss CZI, which cannot be read here. Convert it: bioformats2raw '{tmp_path}/a b.czi'"
        in found["a b.czi"]
    )
    assert "lacks its data folder" in found["a.mrxs"] and "has 5 channels" in found["glow.ome.tif"]


def test_an_excluded_slide_is_never_opened_and_is_listed(phantom, tmp_path):
    shutil.copy(phantom / "slides/synthetic-000.tif", tmp_path / "a.tif")
    listed = table(tmp_path, "path,exclude", "a.tif,no", "gone.svs,broken glass")
    assert read(listed).files.path.tolist() == ["a.tif"]
    assert "gone.svs: is excluded (broken glass)" in notes(listed)


def test_awkward_slides_work_once_their_pixel_size_is_given(real_data, tmp_path):
    name = "TCGA-CR-7395-01A-01-TS1.svs"
    files = read(table(tmp_path, "path,mpp", f"{real_data}/awkward/{name},4")).files
    assert (files.patient[0], files.site[0]) == ("TCGA-CR-7395", "CR")
    with Slide(real_data / "awkward" / name, 4) as slide:
        assert 0.1 < Tissue.find(slide).mask.mean() < 0.9
    with (
        Slide(real_data / "awkward/cmu-wrong-mpp.tiff", 0.499) as mended,
        Slide(real_data / "slides/CMU-1-Small-Region.svs") as svs,
    ):
        assert error(*(slide.read(900, 1800, 256, 112) for slide in (mended, svs))) < 3
