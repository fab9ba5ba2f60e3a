import numpy as np
import pytest
import shapely
from helpers import error, region_tiles
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from histotailor.phantom.cohort import specimen, write_slide
from histotailor.phantom.settings import PhantomSettings
from histotailor.slides import Slide, grid, regions
from histotailor.slides.settings import RegionSettings, TileSettings
from histotailor.slides.tissue import Tissue
from histotailor.tiles.shard import decode


@given(st.tuples(*[st.integers(0, 5000)] * 2, *[st.integers(1, 3000)] * 2), st.floats(150, 900))
def test_grids_cover_their_box_without_overlap(box, side):
    bounds = (*box[:2], box[0] + box[2], box[1] + box[3])
    for corners in (grid.anchored(bounds, side), grid.centred(bounds, side)):
        squares = shapely.box(*corners.T, *(corners + side).T)
        assert shapely.union_all(shapely.buffer(squares, 1, join_style="mitre")).covers(shapely.box(*bounds))
        assert shapely.union_all(squares).area == pytest.approx(len(squares) * side**2, rel=0.02)


@pytest.mark.parametrize("cells", [2, 4])
def test_a_shrunk_tile_matches_its_cell_and_a_shifted_one_does_not(phantom, tmp_path, cells):
    path = phantom / "slides/synthetic-001.tif"
    tiles = region_tiles([path], tmp_path, 128, cells)
    index, size = tiles.index, 128 // cells
    images = tiles.load(np.arange(len(tiles))).transpose(0, 2, 3, 1)

    def shrunk(image):
        return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC))

    chosen = index[(index.cell >= 0) & (index.stained > 0.4)]
    assert len(chosen) > 20
    with Slide(path) as slide:
        for row, cell, x, y in zip(chosen.index, chosen.cell, chosen.x, chosen.y, strict=True):
            top, left = cell // cells * size, cell % cells * size
            in_view = images[row - cell - 1][top : top + size, left : left + size]
            assert error(shrunk(images[row]), in_view) < 5
            assert error(shrunk(slide.read(x, y, 128, 128)), in_view) < 6
            assert error(shrunk(slide.read(x + 16, y, 128, 128)), in_view) > 10


def test_one_scan_at_20x_and_40x_gives_the_same_tiles(real_data):
    tile, settings, found = TileSettings(), RegionSettings(), []
    for name in ("lung-3-20x.tif", "lung-3-40x.tif"):
        with Slide(real_data / "slides" / name) as slide:
            tissue = Tissue.find(slide)
            corners = regions.choose(tissue, 2048 / slide.mpp, settings, np.random.default_rng(0))
            rows = [
                row for at in corners for row in regions.of_slide(slide, at, tissue.glass, tile, settings)
            ]
            found.append((corners * slide.mpp, np.stack([decode(row["image"]) for row in rows])))
    (corners_20, tiles_20), (corners_40, tiles_40) = found
    assert len(corners_20) >= 2
    assert np.abs(corners_20 - corners_40).max() < 0.6
    errors = [error(a, b) for a, b in zip(tiles_20, tiles_40, strict=True)]
    assert np.mean(errors) < 2.5
    assert max(errors) < 6
    # One pixel out of place is already worse.
    assert error(np.roll(tiles_20, 1, axis=2), tiles_40) > 1.5 * np.mean(errors)


def test_the_mask_keeps_alveoli_and_pale_tissue_but_not_glass(tmp_path):
    truth = specimen(0, PhantomSettings(size_um=2048))
    pale = 0.25 * truth.concentrations @ truth.stains.T
    write_slide(tmp_path / "pale.tif", (np.array([240, 238, 243]) * np.exp(-pale)).astype(np.uint8), 1)
    with Slide(tmp_path / "pale.tif") as slide:
        tissue = Tissue.find(slide)
    y, x = (np.indices(tissue.mask.shape) + 0.5) * tissue.scale[0]
    section = shapely.union_all([zone.outline.buffer(1) for zone in truth.zones])
    assert tissue.mask[shapely.contains_xy(section.buffer(-100), x, y)].mean() > 0.99
    assert not tissue.mask[~shapely.contains_xy(section.buffer(50), x, y)].any()


def test_glass_alone_gives_no_regions(tmp_path):
    write_slide(tmp_path / "glass.tif", np.full((600, 600, 3), 240, np.uint8), 1)
    with Slide(tmp_path / "glass.tif") as slide:
        assert not len(regions.choose(Tissue.find(slide), 256, RegionSettings(), np.random.default_rng(0)))


def test_the_cap_picks_among_the_same_regions(phantom):
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        tissue = Tissue.find(slide)
    every, few = (
        regions.choose(tissue, 200, RegionSettings(max_per_slide=cap), np.random.default_rng(0))
        for cap in (None, 3)
    )
    assert len(few) == 3
    assert set(map(tuple, few)) < set(map(tuple, every))


def test_a_cell_with_padding_is_never_drawn(phantom):
    tile, settings = TileSettings(size_um=400, size_px=32), RegionSettings(cells=2)
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        rows = regions.of_slide(slide, np.array([-100, 100]), np.full(3, 252), tile, settings)
    assert [row["stained"] > 0 for row in rows[1:]] == [False, True, False, True]
