import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import CONTEXT, TINY, error, region_tiles
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from histotailor.models.encoder import Encoder
from histotailor.models.variants import turn_hue
from histotailor.pretext.autoencoder import Autoencoder, AutoencoderIHC
from histotailor.pretext.contained import Contained, other_regions
from histotailor.pretext.contained_pairs import ContainedPairs
from histotailor.pretext.grid import Grid
from histotailor.pretext.grid_pairs import GridPairs
from histotailor.pretext.magnification import JigMag, Magnification
from histotailor.pretext.match import Match
from histotailor.pretext.siamese import BYOL, SimSiam
from histotailor.pretext.stacked import StackedViews
from histotailor.pretext.stain import Stain
from histotailor.pretext.stain_pairs import StainPairs
from histotailor.slides import Slide, zooms
from histotailor.slides.settings import ZoomSettings
from histotailor.slides.tissue import Tissue
from histotailor.stain.vahadane import REFERENCE
from histotailor.tiles import shard
from histotailor.training.augment import augment, mirror, symmetries
from histotailor.training.settings import Augmentation
from histotailor.training.task import Batch

EVERYTHING = Augmentation(
    flips=True,
    turns=True,
    rotation=(-45, 45),
    brightness=0.5,
    stain=0.3,
    contrast=0.2,
    saturation=0.2,
    hue=0.1,
    crop=0.5,
    grey=0.2,
    blur=0.5,
)


@pytest.fixture(scope="module")
def index(phantom, tmp_path_factory):
    return region_tiles(sorted(phantom.glob("slides/*"))[:3], tmp_path_factory.mktemp("tiles")).index


def test_contained_targets_say_what_the_positions_do(index):
    rows, targets = Contained(CONTEXT).plan(index, np.random.default_rng(0))
    assert np.bincount(targets).min() > len(targets) / 8
    for (first, second), target in zip(rows, targets, strict=True):
        tile, region = (index.iloc[row] for row in ((second, first) if target // 2 else (first, second)))
        assert tile.cell >= 0 > region.cell
        assert tile.patient == region.patient
        assert tile.stained >= 0.1
        assert (0 <= tile.x - region.x < 200 and 0 <= tile.y - region.y < 200) == target % 2


@given(st.lists(st.integers(0, 11), max_size=40), st.integers(0, 99))
def test_a_negative_is_another_region_and_of_the_same_patient_if_there_is_one(regions, seed):
    regions = np.array(regions, int)
    others = other_regions(regions % 3, regions, np.random.default_rng(seed))
    for own, other in zip(regions, others, strict=True):
        siblings = set(regions[regions % 3 == own % 3]) - {own}
        assert other in (siblings or set(regions) - {own} or {own})


def test_grid_targets_say_what_the_positions_do(index):
    rows, targets = Grid(CONTEXT).plan(index, np.random.default_rng(0))
    offsets = index[["x", "y"]].to_numpy()[rows[:, 0]] - index[["x", "y"]].to_numpy()[rows[:, 1]]
    assert (targets == (offsets > 50) @ [1, 2]).all()


@pytest.mark.parametrize("cells", [2, 3, 4])
def test_a_mirrored_tile_is_in_the_mirrored_cell(cells):
    torch.manual_seed(0)
    regions, targets = torch.rand(64, cells * 2, cells * 2), torch.randint(cells**2, (64,))

    def cut(images, numbers):
        blocks = images.unfold(1, 2, 2).unfold(2, 2, 2).flatten(1, 2)
        return blocks[torch.arange(64), numbers]

    symmetry = symmetries(64, regions.device)
    moved = Grid(CONTEXT._replace(cells=cells)).mirrored(targets, symmetry)
    assert torch.equal(cut(mirror(regions, symmetry), moved), mirror(cut(regions, targets), symmetry))


@pytest.mark.parametrize(("flips", "turns", "count"), [(0, 0, 1), (1, 0, 4), (0, 1, 4), (1, 1, 8)])
def test_flips_and_turns_reach_their_symmetries(flips, turns, count):
    torch.manual_seed(0)
    tile = torch.arange(12, dtype=torch.uint8).view(1, 3, 2, 2)
    images = augment(
        tile.expand(200, -1, -1, -1), REFERENCE, Augmentation(flips=flips, turns=turns), CONTEXT.stain
    ).unique(dim=0)
    assert len(images) == count
    if turns:
        assert any(torch.equal(image, tile[0].rot90(1, (1, 2)) / 255) for image in images)


@pytest.mark.parametrize(("corners", "level"), [("mirror", 1), ("black", 0)])
def test_rotation_fills_the_corners_as_asked(corners, level):
    white = torch.full((1, 3, 32, 32), 255, dtype=torch.uint8)
    assert augment(white, REFERENCE, Augmentation(rotation=(45, 45), corners=corners), CONTEXT.stain)[
        0, 0, 0, 0
    ] == pytest.approx(level)


def test_stain_jitter_changes_tissue_and_leaves_glass():
    torch.manual_seed(0)
    tiles = torch.full((16, 3, 8, 8), 250, dtype=torch.uint8)
    tiles[:, :, :4] = (250 * torch.exp(-REFERENCE.sum(1) / 2)).to(torch.uint8)[:, None, None]
    change = augment(tiles, REFERENCE.expand(16, 3, 2), Augmentation(stain=0.3), CONTEXT.stain) - tiles / 255
    assert change[:, :, 4:].abs().max() == 0
    assert change[:, 1, 0, 0].min() < -0.02 < 0.02 < change[:, 1, 0, 0].max()


def test_a_saved_stacked_encoder_equals_the_original_on_a_repeated_tile(tmp_path):
    stacked, images = Encoder(TINY, stacked=2).eval(), torch.rand(2, 3, 32, 32)
    stacked.save(tmp_path)
    torch.testing.assert_close(Encoder.load(tmp_path).eval()(images), stacked(images.repeat(1, 2, 1, 1)))


def test_contained_without_order_has_two_classes_and_the_tile_first(index):
    task = Contained(CONTEXT, order=False)
    rows, targets = task.plan(index, np.random.default_rng(0))
    assert set(targets) == {0, 1} and task.classifier.head.out_features == 2
    assert (index.cell[rows[:, 0]] >= 0).all()


@pytest.fixture(scope="module")
def zoomed(phantom):
    settings = ZoomSettings(fields_um=CONTEXT.fields_um, per_slide=200)
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        tissue = Tissue.find(slide)
        centres = zooms.choose(slide, tissue, settings, np.random.default_rng(0))
        return pd.DataFrame(
            row for at in centres for row in zooms.of_slide(slide, at, tissue.glass, 32, settings)
        )


def test_zooms_are_concentric_and_lie_on_the_slide(zoomed):
    sides = np.array(CONTEXT.fields_um)[zoomed.cell]  # this slide has 1 µm pixels
    assert (zoomed[["x", "y"]] >= 0).all(axis=None) and (zoomed.x + sides).max() <= 1024 >= (
        zoomed.y + sides
    ).max()
    images = [Image.fromarray(shard.decode(data)) for data in zoomed.image[:80]]
    middles = np.stack([wide.crop((8, 8, 24, 24)) for wide in images[2::4]])
    narrow = np.stack([image.resize((16, 16)) for image in images[1::4]])
    assert error(middles, narrow) < 6 < error(middles, narrow[::-1]) / 3


@pytest.mark.parametrize(("kind", "answers"), [(Magnification, 4), (JigMag, 24)])
def test_zoom_targets_say_what_the_fields_do_and_no_view_is_blank(zoomed, kind, answers):
    task = kind(CONTEXT)
    rows, targets = task.plan(zoomed.assign(place=zoomed.index // 4), np.random.default_rng(0))
    assert len(set(targets)) == len(task.answers) == answers
    assert zoomed.stained.to_numpy()[rows].min() >= 0.1 > zoomed.stained.min()
    for sample, target in zip(rows, targets, strict=True):
        fields = [CONTEXT.fields_um[cell] for cell in zoomed.cell[sample]]
        assert task.answers[target] == ", ".join(map(str, fields)) + " µm"
        assert len(set(sample // 4)) == 1


@pytest.mark.parametrize(
    ("cells", "views"),
    [
        ([-1, 0, 1, 2, 3], ["he-32"] * 5),
        ([0, 1, 2], ["he-32"] * 3),
        ([0, 0, 0], ["he-32", "ihc-32", "he-64"]),
    ],
)
def test_the_images_of_one_region_zoom_or_patch_share_a_place(cells, views):
    table = pa.table({"cell": cells * 3, "view": views * 3})
    assert shard.place_numbers(table).tolist() == np.arange(3).repeat(len(cells)).tolist()


def test_a_tile_finds_its_region_wherever_its_row_is(phantom, tmp_path):
    tiles = region_tiles(sorted(phantom.glob("slides/*"))[:2], tmp_path)
    index = tiles.index.sample(frac=1, random_state=0, ignore_index=True)
    rows, _ = Grid(CONTEXT).plan(index, np.random.default_rng(0))
    cells, regions = (index.iloc[side].reset_index() for side in rows.T)
    assert (regions.cell == -1).all() and (regions.source == cells.source).all()
    offsets = (cells[["x", "y"]] - regions[["x", "y"]]).to_numpy()
    assert len(offsets) and ((offsets > 0) == np.c_[cells.cell % 2, cells.cell // 2]).all()


def test_a_third_of_a_turn_of_hue_cycles_the_channels():
    images = torch.rand(2, 3, 4, 4)
    torch.testing.assert_close(turn_hue(images, torch.full((2, 1, 1, 1), 1 / 3)), images.roll(1, 1))


def test_a_crop_stays_inside_the_tile_and_keeps_its_share():
    torch.manual_seed(0)
    ramp = torch.linspace(55, 255, 64).round().byte().expand(200, 3, 64, 64)
    crops = augment(ramp, REFERENCE, Augmentation(crop=0.25, corners="black"), CONTEXT.stain) * 255
    widths = (crops[:, 0, 0, -1] - crops[:, 0, 0, 0]) / 200
    assert crops.min() > 54 and 0.49 < widths.min() < 0.55 and widths.max() > 0.95


@pytest.mark.parametrize(
    "kind",
    [
        *(Contained, Grid, Stain, Magnification, JigMag, BYOL, SimSiam, Autoencoder, AutoencoderIHC),
        *(Match, ContainedPairs, GridPairs, StainPairs),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "meta", "cuda"])
def test_each_task_reaches_every_weight_of_its_encoder(kind, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    options = {"augment": EVERYTHING} if issubclass(kind, StackedViews) else {}
    task = kind(CONTEXT._replace(size_px=56), **options).to(device)
    views = task.stacked + task.needs_ihc + issubclass(kind, Match | GridPairs)
    images = torch.randint(256, (4, views, 3, 56, 56), dtype=torch.uint8)
    batch = Batch(*(part.to(device) for part in (images, REFERENCE.expand(4, views, 3, 2), torch.arange(4))))
    task(batch)["loss"].backward()
    assert all(weight.grad.device.type == device for weight in task.encoder.parameters())


def test_match_picks_each_tiles_own_region_and_each_regions_own_tile():
    torch.manual_seed(0)
    task = Match(CONTEXT, augment={}).eval()
    images = torch.randint(256, (5, 2, 3, 32, 32), dtype=torch.uint8)
    tiles, regions = (task.projector(task.encoder(images[:, k] / 255)) for k in (0, 1))
    odds = (torch.cosine_similarity(tiles[:, None], regions, 2) / 0.15).exp()
    expected = -torch.cat([odds.diag() / odds.sum(0), odds.diag() / odds.sum(1)]).log().mean()
    torch.testing.assert_close(
        task(Batch(images, REFERENCE.expand(5, 2, 3, 2), torch.zeros(5)))["loss"], expected
    )


def test_contained_pairs_counts_two_tiles_of_one_region_as_inside_it():
    task = ContainedPairs(CONTEXT)
    cosines = torch.tensor([[0.9, 0.8, 0.1], [0.6, 0.7, 0.9], [0.0, 0.2, 0.5]])
    task.cosines = lambda images: cosines
    images = torch.zeros(3, 2, 3, 32, 32, dtype=torch.uint8)
    found = task(Batch(images, REFERENCE.expand(3, 2, 3, 2), torch.tensor([7, 7, 4])))
    signs = torch.tensor([[1, 1, -1], [1, 1, -1], [-1, -1, 1]])
    torch.testing.assert_close(found["loss"], -(signs * (10 * cosines - 7)).sigmoid().log().sum() / 3)
    assert found["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("cells", [2, 3])
def test_grid_pairs_is_solved_by_an_encoder_that_sees_each_cells_colour(cells):
    torch.manual_seed(0)
    task = GridPairs(CONTEXT._replace(cells=cells), augment={})
    task.encoder.pyramid, task.projector = lambda images: [images - 0.5], torch.nn.Identity()
    regions, targets = torch.randint(256, (16, 3, cells, cells)), torch.randint(cells**2, (16,))
    tiles = regions.flatten(2)[torch.arange(16), :, targets][..., None, None].expand_as(regions)
    batch = Batch(torch.stack([tiles, regions], 1).byte(), REFERENCE.expand(16, 2, 3, 2), targets)
    assert task(batch)["accuracy"] == 1


def test_stain_pairs_shows_each_stain_alone():
    amounts = torch.zeros(2, 32, 32)
    amounts[0, :8], amounts[1, -8:] = 1, 1
    tile = (255 * torch.exp(-torch.einsum("cs,shw->chw", REFERENCE, amounts))).byte()
    batch = Batch(tile[None, None], REFERENCE.expand(1, 1, 3, 2), torch.zeros(1))
    images = StainPairs(CONTEXT, augment={}).stain_images(batch)
    assert torch.equal(images[:, 0] < 0.7, amounts > 0)
