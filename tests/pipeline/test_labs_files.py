"""A lab's files, through `check` and the first stages."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import REPOSITORY, make_study, run
from PIL import Image
from slide_files import pixels_of, write_offset

from histotailor.commands.check import check
from histotailor.commands.pin import pin
from histotailor.problems import InputError
from histotailor.study import paths
from histotailor.study.labelled import LabelledInfo
from histotailor.study.study import Study

ORIGIN = np.array([520, 390])


@pytest.fixture
def lab(phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REPOSITORY / "dvc.yaml", tmp_path)
    configure()
    return shutil.copytree(phantom, Path("lab"))


def configure(*overrides):
    make_study(Path(), "cohort.slides=lab/slides.csv", "cohort.labels=lab/annotations", *overrides)


def with_column(lab, **columns):
    table = pd.read_csv(lab / "slides.csv")
    for name, value in columns.items():
        table[name] = [value] + [None] * (len(table) - 1)
    table.to_csv(lab / "slides.csv", index=False)


def redraw(file, change):
    document = json.loads(file.read_text())
    for feature in document["features"]:
        moved = shapely.transform(shapely.geometry.shape(feature["geometry"]), change)
        feature["geometry"] = shapely.geometry.mapping(moved)
    file.write_text(json.dumps(document))


def first_slides_tiles():
    run("scan", "label")
    index = LabelledInfo.load().tiles().index
    return index[index.patient == "synthetic-000"]


@pytest.fixture
def bounded(lab):
    """The first slide with bounds. Its annotations stay as they are, which is how QuPath would save them."""
    write_offset(lab / "slides/synthetic-000.scn", pixels_of(lab / "slides/synthetic-000.tif"), 1, ORIGIN)
    (lab / "slides.csv").write_text((lab / "slides.csv").read_text().replace("000.tif", "000.scn"))
    return lab / "annotations/synthetic-000.geojson"


def test_both_frames_give_the_same_tiles_and_the_wrong_one_is_caught(bounded, phantom):
    right = first_slides_tiles()
    zones = json.loads(bounded.read_text())["features"]
    areas = [
        (zone["properties"]["classification"]["name"], shapely.geometry.shape(zone["geometry"]))
        for zone in zones
    ]
    for tile in right.itertuples():
        box = shapely.box(
            *(np.array([tile.x, tile.y]) - ORIGIN), *(np.array([tile.x, tile.y]) - ORIGIN + 128)
        )
        assert sum(area.intersection(box).area for name, area in areas if name == tile.label) >= 128**2 / 2

    configure("cohort.frame=slide")
    with pytest.raises(InputError, match=r"synthetic-000.*(outside|other frame)"):
        run("scan")
    redraw(bounded, lambda xy: xy + ORIGIN)
    assert first_slides_tiles().digest.tolist() == right.digest.tolist() != []
    configure("cohort.frame=null")
    with pytest.raises(InputError, match="--no-crop"):
        run("scan")


def test_a_frame_that_the_tissue_cannot_settle_is_asked_for(bounded):
    redraw(bounded, lambda xy: xy / 10 + [620, 520])
    with pytest.raises(InputError, match="does not show which corner"):
        run("scan")
    configure("cohort.frame=bounds")
    run("scan")


@pytest.mark.parametrize(
    ("scale", "message"), [(1 / 16, "would at 16× the scale"), (2, "has a label outside")]
)
def test_annotations_at_the_wrong_scale_are_caught(bounded, scale, message):
    configure("cohort.frame=bounds")
    redraw(bounded, lambda xy: xy * scale)
    with pytest.raises(InputError, match=message):
        run("scan")


def box(name, *edges):
    geometry = shapely.box(*edges) if len(edges) == 4 else shapely.Point(edges)
    return {"geometry": shapely.geometry.mapping(geometry), "properties": {"classification": name}}


def test_readers_aliases_points_and_what_gives_no_tile(lab):
    (lab / "annotations/synthetic-000.geojson").unlink()
    drawn = {
        "ann": [box("SOLID", 256, 256, 768, 512), box("fold", 640, 256, 768, 384), box("acinar", 600, 700)],
        "bo": [
            box("sheets", 256, 256, 512, 512),
            box("acinar", 512, 384, 768, 512),
            box("acinar", 300, 600, 310, 610),
        ],
    }
    for reader, features in drawn.items():
        (lab / "annotations" / reader).mkdir()
        (lab / "annotations" / reader / "synthetic-000.geojson").write_text(json.dumps(features))
    configure("cohort.aliases={Sheets: solid, fold: null}")
    tiles = first_slides_tiles()
    agreed = {(x, y, "solid") for x in (256, 384) for y in (256, 384)}
    assert set(zip(tiles.x, tiles.y, tiles.label, strict=True)) == agreed | {
        (512, 256, "solid"),
        (536, 636, "acinar"),
    }
    notes = "\n".join(LabelledInfo.load().notes)
    assert "readers ann and bo: Cohen's kappa is 0.00 on the 6 tiles" in notes
    assert "2 tiles have labels that differ" in notes and "1 of its annotations give no tile" in notes


def test_a_label_mask_gives_the_tiles_of_its_outlines(lab):
    (lab / "annotations/synthetic-000.geojson").unlink()
    values = np.zeros((64, 64), np.uint8)
    values[16:32, 24:32] = 3
    Image.fromarray(values).save(lab / "annotations/synthetic-000_mask.png")
    configure("cohort.mask_values={3: solid}")
    assert first_slides_tiles()[["x", "y", "label"]].to_numpy().tolist() == [
        [384, 256, "solid"],
        [384, 384, "solid"],
    ]


def test_a_slides_own_mask_tiles_that_slide_alone_again_and_its_sheet_comes_first(lab, capsys):
    run("scan", "tile")
    mask = np.zeros((32, 32), np.uint8)
    mask[8:16, 8:16] = 255
    Image.fromarray(mask).save(lab / "own.png")
    (lab / "slides.csv").write_text(
        (lab / "slides.csv")
        .read_text()
        .replace("site\n", "site,mask\n")
        .replace("004,site-b", "004,site-b,own.png")
    )
    run("scan", "sheets", "tile")
    assert "Cut 1 of 7 shards" in capsys.readouterr().out
    first = pd.read_csv(paths.SHEETS / "slides.csv").iloc[0]
    assert (first.path, first.doubts) == ("slides/synthetic-004.tif", "annotations lie off the tissue")
    assert first.tissue_mm2 == pytest.approx(0.256**2, rel=0.05) and (paths.SHEETS / "sheet-001.jpg").exists()


def test_enlarging_is_refused_unless_allowed(lab):
    configure("tile.size_px=128")
    with pytest.raises(InputError, match=r"synthetic-002.tif: has 1.15 µm pixels") as caught:
        run("scan")
    assert len(caught.value.problems) == 2
    configure("tile.size_px=128", "cohort.allow_enlarging=true")
    run("scan")


def test_check_lists_every_kind_of_problem_in_one_pass_and_writes_nothing(lab, capsys):
    (lab / "slides/synthetic-001.tif").write_bytes(b"")
    (lab / "annotations/synthetic-002.geojson").write_text("{")
    (lab / "annotations/nobody.geojson").write_text("[]")
    with_column(lab, mpp="20x")
    assert not check(["cohort.classes=[solid, acinar]", "cohort.external_sites=[mars]", "encoder.name=none"])
    printed = "".join(capsys.readouterr())
    for words in (
        "is empty",
        "002.geojson: cannot be read",
        "matches no slide",
        "'20x'",
        "unknown class",
        "'mars'",
        "'none'",
    ):
        assert words in printed
    assert not paths.DATA.exists()


def test_check_counts_tiles_about_as_the_label_stage_does(lab, capsys):
    assert check([])
    printed = capsys.readouterr().out
    assert "pretrain@grid: has not run" in printed and "GB are free" in printed
    run("scan", "label")
    estimate = sum(int(cell) for cell in re.findall(r"(\d+) \(\d+\)", printed))
    assert estimate == pytest.approx(len(LabelledInfo.load().tiles()), rel=0.15)


def test_a_pin_keeps_new_slides_out_of_pretraining_until_it_is_renewed(lab):
    table = (lab / "slides.csv").read_text()
    (lab / "slides.csv").write_text("".join(table.splitlines(True)[:-1]))
    files = [paths.POOL, paths.SOURCES / "regions.parquet"]
    run("scan")
    before = [file.read_bytes() for file in files]
    (lab / "slides.csv").write_text(table)
    pin(Study.open(), release=False)
    run("scan")
    assert [file.read_bytes() for file in files] == before
    assert "synthetic-006" in set(pd.read_parquet(paths.LABELS).patient)
    assert "synthetic" not in Path(paths.PINNED).read_text()
    pin(Study.open(), release=False)
    run("scan")
    assert len(pd.read_parquet(files[1])) == 7


def test_a_study_runs_without_hard_links_and_never_writes_to_the_labs_files(lab, monkeypatch):
    def refuse(*_):
        raise OSError("not supported")

    def state():
        return {
            file: (file.stat().st_mtime_ns, file.stat().st_mode, file.stat().st_nlink)
            for file in lab.rglob("*")
        }

    before = state()
    monkeypatch.setattr(os, "link", refuse)
    configure("protocols=[linear]", "~methods.grid")
    run()
    assert (paths.MODELS / "best/card.json").exists() and state() == before
