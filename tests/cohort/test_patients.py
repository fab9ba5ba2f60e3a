"""Who each file belongs to, when a table says so in its own spelling, and when nothing but its path does."""

import re

import numpy as np
import pandas as pd
import pytest
from cohorts import notes, read, table, write_images
from hypothesis import given
from hypothesis import strategies as st

from histotailor.cohort.cases import cases_of
from histotailor.cohort.names import patient_key
from histotailor.cohort.settings import SplitSettings
from histotailor.problems import InputError
from histotailor.store import stable_fraction

CLASSES = ["tumor", "normal", "grade 3"]


def cases(*paths):
    return [
        patient_key(case.name or path)
        for case, path in zip(cases_of(paths, CLASSES, ["karolinska"]), paths, strict=True)
    ]


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("tumor/case-014-00.jpg", "normal/case-014-11.jpg", "tumor/case-015-00.jpg"),
        ("S21-1234_A1.svs", "2021/S21-1234_A2.svs", "S21-1235_A1.svs"),
        ("S21-1234.svs", "S21-1234 B - 2021-03-04 10.22.11.ndpi", "S22-1234.svs"),
        ("S21_1234_A1.svs", "S21_1234_B1.svs", "S21_1235_A1.svs"),
        ("SP-21-1234A.svs", "SP-21-1234B.svs", "SP-21-1299A.svs"),
        ("P21-1234_A1.svs", "P21-1234_B2.svs", "P21-1235_A1.svs"),
        ("C3L-00081-21.svs", "C3L-00081-26.svs", "C3L-00083-21.svs"),
        ("P07 block 1.svs", "P07 block 2.svs", "P08 block 1.svs"),
        ("P07-001.png", "p 07-002.png", "P08-001.png"),
        ("S07_1024_2048.png", "S07_2048_2048.png", "S08_1024_2048.png"),
        ("12a.svs", "12b.svs", "13a.svs"),
        ("patient_004_node_1.tif", "patient_004_node_4.tif", "patient_005_node_1.tif"),
        ("tile_3_case_4.png", "tile_9_case_4.png", "tile_3_case_5.png"),
        ("Smith block 1.svs", "Smith block 2.svs", "Jones block 1.svs"),
        ("tumor/tumor_TB3_1.png", "normal/normal_TB3_2.png", "tumor/tumor_TB4_1.png"),
        ("grade 3/grade3_TB3_1.png", "tumor/TB3_2.png", "grade 3/grade3_TB4_1.png"),
        ("HE_20x_8863_x51_y1251.png", "HE_40x_8863_x101_y51.png", "HE_20x_8864_x51_y1251.png"),
        ("tumor/P07/1.png", "normal/P07/2.png", "tumor/P08/1.png"),
        ("train/tumor/Smith/img1_2.png", "train/normal/Smith/img2_2.png", "test/tumor/Jones/img1_2.png"),
        ("006f4d8d/2786.jpg", "006f4d8d/3009.jpg", "00a7fb88/2786.jpg"),
        ("batch1/Smith/he.svs", "batch2/Smith/block 2.svs", "batch1/Jones/he.svs"),
        ("P07/S21-1234_A1.svs", "P07/S22-9999_A1.svs", "P08/S21-1235_A1.svs"),
        ("2021-03-04/TB3_1.svs", "box 2/TB3_2.svs", "2021-03-04/TB4_1.svs"),
    ],
)
def test_files_that_evidently_share_a_case_are_grouped(one, same, other):
    found = cases(one, same, other)
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(
    "paths",
    [
        ("tumor_001.tif", "tumor_002.tif"),
        ("tumor/tumor_001.png", "tumor/tumor_002.png", "normal/normal_001.png"),
        ("tumor/img_1.png", "normal/img_1.png"),
        ("tumor/tile_0_0.png", "tumor/tile_0_256.png"),
        ("colon_tile_1.png", "colon_tile_2.png"),
        ("IMG_20210304_101112.jpg", "IMG_20210304_101159.jpg"),
        ("site1/001.svs", "site1/002.svs", "site2/001.svs"),
        ("lund/001.svs", "lund/002.svs", "oslo/001.svs"),
        ("karolinska/tumor/1.png", "karolinska/tumor/2.png", "scans/tumor/3.png"),
        ("NCT-100K/ADI/ADI-AAAM.tif", "NCT-100K/ADI/ADI-AAAN.tif"),
    ],
)
def test_serial_numbers_and_collections_are_no_cases(paths):
    assert len(set(cases(*paths))) == len(paths)


@given(st.lists(st.text("PS0123-_ ab.", min_size=1), min_size=2, max_size=6), st.sampled_from(CLASSES))
def test_a_files_case_owes_nothing_to_its_class_or_to_other_files(names, other_class):
    paths = [f"tumor/{name}.png" for name in names]
    alone = cases_of([f"{other_class}/{other_class}_{names[0]}.png"], CLASSES, [])[0]
    assert patient_key(cases_of(paths, CLASSES, [])[0].name) == patient_key(alone.name)


def test_colons_class_folders_give_the_cases_of_its_table(real_data):
    from_folders, from_table = (read(labels=real_data / name) for name in ("colon", "colon/labels.csv"))
    assert from_folders.files[["path", "patient"]].equals(from_table.files[["path", "patient"]])
    assert (from_folders.split_by, from_table.split_by) == ("cases", "patients")


def test_the_grouping_is_shown_and_a_pattern_replaces_it(tmp_path):
    write_images(
        tmp_path, *(f"{'ab'[n % 2]}/q{n % 2}_{n // 2}_{name}.png" for n in range(4) for name in "uvw")
    )
    assert "12 tile images are grouped by their paths into 2 cases: 'q0' has a/q0_0_u.png" in notes(
        None, tmp_path
    )
    cohort = read(labels=tmp_path, patient_pattern=r"_(\w)\.png")
    assert (sorted(set(cohort.files.patient)), cohort.split_by) == (["u", "v", "w"], "patients")
    assert read(labels=tmp_path, patient_pattern=".*").split_by == "files"
    with pytest.raises(InputError, match=r"q0_0_u.png: does not match cohort.patient_pattern"):
        read(labels=tmp_path, patient_pattern=r"_([vw])\.png")
    with pytest.raises(InputError, match=r"12 files in too few cases \(q0, q1\): the splits need 4"):
        read(labels=tmp_path, split=SplitSettings(folds=3))


def test_where_only_some_cases_can_be_told_the_others_are_named(tmp_path):
    write_images(tmp_path, "a/P1_1.png", "b/P1_2.png", "a/P2_1.png", "b/img_7.png")
    assert read(labels=tmp_path).split_by == "some files"
    assert "no patient or case can be told for b/img_7.png" in notes(None, tmp_path)


def test_a_copy_joins_the_two_cases_that_have_it(tmp_path):
    write_images(tmp_path, "a/P1_1.png", "b/P2_1.png", "a/P3_1.png", "b/P3_2.png")
    (tmp_path / "a/P2_2.png").write_bytes((tmp_path / "a/P1_1.png").read_bytes())
    assert read(labels=tmp_path).files.patient.tolist() == ["P1", "P1", "P3", "P1", "P3"]
    (tmp_path / "a/P1_1.png").rename(tmp_path / "b/P1_1.png")
    assert set(read(labels=tmp_path).files.patient) == {"P1", "P3"}


def test_a_tile_image_that_is_named_after_a_slide_has_its_patient(phantom, tmp_path):
    slides = table(
        tmp_path,
        "path,patient",
        *(f"{phantom}/slides/synthetic-00{n}.tif,{name}" for n, name in enumerate("pq")),
    )
    write_images(tmp_path / "tiles", "a/synthetic-000_5_9.png", "b/synthetic-001_5_9.png")
    assert read(slides, tmp_path / "tiles").labels.patient.tolist() == ["p", "q"]


def test_ids_merge_across_gaps_but_not_across_digits_and_keep_their_roles(tmp_path):
    ids = ["P01", "P 01", "p-01", "P01", "P1-11", "P11-1", "007", "7", *(f"Q-{n}" for n in range(20))]
    write_images(tmp_path, *(f"{n}.png" for n in range(len(ids))))
    listed = table(tmp_path, "path,label,patient", *(f"{n}.png,{n % 2},{own}" for n, own in enumerate(ids)))
    roles = read(labels=listed, split=SplitSettings(folds=2)).files.groupby("patient").role.first()
    assert set(roles.index) == set(ids) - {"P 01", "p-01"}
    assert {own: role == "test" for own, role in roles.items()} == {
        own: stable_fraction("test", 0, own.casefold()) < 0.25 for own in roles.index
    }


def test_na_is_no_class_and_no_patient_unless_it_is_a_named_class(tmp_path):
    write_images(tmp_path, "1.png", "2.png", "3.png")
    listed = table(tmp_path, "path,label,patient", "1.png,a,p", "2.png,b,q", "3.png,NA,r")
    assert read(labels=listed).labels.label.tolist() == ["a", "b"]
    assert read(labels=listed, classes=["a", "b", "NA"]).labels.label.tolist() == ["a", "b", "NA"]
    with pytest.raises(InputError, match=r"2\.png: has no patient"):
        read(labels=table(tmp_path, "path,label,patient", "1.png,a,p", "2.png,b,NA", "3.png,b,NA"))


@pytest.mark.parametrize(
    ("count", "words"), [(3, "0 of the 3 patients.*labels will be refused"), (16, "mostly luck"), (60, None)]
)
def test_a_small_test_set_is_named_before_there_are_labels(tmp_path, count, words):
    ids = [f"p{n}" for n in range(99)]
    is_test = np.array([stable_fraction("test", 0, own) < 0.25 for own in ids])
    ids = [*pd.Series(ids)[is_test][: count // 10], *pd.Series(ids)[~is_test]][:count]
    write_images(tmp_path, *(f"{own}.png" for own in ids))
    listed = table(tmp_path, "path,label,patient", *(f"{own}.png,,{own}" for own in ids))
    found = notes(None, listed, split=SplitSettings(folds=2))
    assert re.search(words, found) if words else "split.test" not in found
