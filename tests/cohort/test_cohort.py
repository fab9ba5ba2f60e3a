import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from cohorts import read, table
from PIL import Image

from histotailor.cohort.frames import to_level0
from histotailor.cohort.inventory import Inventory
from histotailor.cohort.locations import CohortLocations
from histotailor.cohort.settings import CohortSettings
from histotailor.cohort.survey import PreviousSurvey, survey
from histotailor.problems import InputError, Problems


def surveyed(places, last, problems):
    return survey(places, last, problems, CohortSettings(), Inventory())


@pytest.fixture
def lab(phantom, tmp_path):
    return shutil.copytree(phantom, tmp_path / "lab")


@pytest.fixture
def images(tmp_path):
    for number, path in enumerate(
        ["Solid/1.png", "Solid/2.PNG", "non tumour/3.jpg", "non-tumour/4.png", "5.png"]
    ):
        (tmp_path / "images" / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((64, 64, 3), number * 40, np.uint8)).save(tmp_path / "images" / path)
    (tmp_path / "images/Solid/._1.png").write_text("not an image")
    return tmp_path / "images"


def test_a_folder_and_a_table_list_the_same_slides(lab):
    from_folder, from_table = (read(lab / name, lab / "annotations") for name in ("slides", "slides.csv"))
    columns = ["source", "label", "outline", "patient", "mpp"]
    assert from_folder.labels[columns].equals(from_table.labels[columns])
    assert from_table.files.groupby("site").mpp.mean().round(3).tolist() == [1, 0.92, 1.15]
    assert from_table.files.synthetic.all()


def test_moving_slides_that_are_listed_by_absolute_path_changes_nothing(lab, tmp_path):
    def listed(folder):
        return read(table(tmp_path, "path", *map(str, sorted(folder.glob("*.tif"))))).files.drop(
            columns="location"
        )

    before = listed(lab / "slides")
    assert listed((lab / "slides").rename(tmp_path / "elsewhere")).equals(before)


def test_outlines_are_moved_from_qupaths_frame_by_the_slides_bounds(lab):
    def bounded(found):
        found.facts[["origin_x", "origin_y"]] = [30, 7]

    plain, moved = (read(lab / "slides", lab / "annotations", change) for change in (lambda _: None, bounded))
    corners = [shapely.total_bounds(shapely.from_wkb(cohort.labels.outline)) for cohort in (plain, moved)]
    np.testing.assert_allclose(corners[1] - corners[0], [30, 7, 30, 7])


def test_halo_counts_from_the_bounds_rounded_down_to_256_pixels():
    slide = SimpleNamespace(origin_x=700, origin_y=300, end_x=5000, end_y=5000, width=5000, height=5000)
    assert to_level0(shapely.box(200, 100, 300, 400), "halo", slide, "").bounds == (712, 356, 812, 656)


def test_class_folders_and_their_spellings(images):
    cohort = read(labels=images, classes=["solid", "non-tumour"])
    assert cohort.labels.label.tolist() == ["solid", "solid", "non-tumour", "non-tumour"]
    assert len(cohort.sources()) == 5
    assert cohort.size_um is None
    assert read(labels=images, mpp=2).size_um == 128


def test_labelling_an_image_changes_neither_sources_nor_pool(images):
    before = read(labels=images)
    (images / "5.png").rename(images / "Solid/5.png")
    after = read(labels=images)
    assert len(after.labels) == len(before.labels) + 1
    assert after.sources().equals(before.sources())
    assert after.pool().equals(before.pool())


def test_tile_images_beside_slides_are_labels_only(lab, images):
    assert read(lab / "slides", images).sources().equals(read(lab / "slides").sources())
    with pytest.raises(InputError, match="covers 32 µm, but tiles of the slides cover 128"):
        read(lab / "slides", images, mpp=0.5)


def test_one_patient_in_two_spellings_is_one_patient(images):
    rows = ["Solid/1.png,a,P1", "Solid/2.PNG,b,p1 ", "5.png,a,P2"]
    assert read(labels=table(images, "path,label,patient", *rows)).files.patient.nunique() == 2


def test_a_label_table_names_slides_in_any_usual_way(lab):
    rows = ["synthetic-000,a,0,0", "SYNTHETIC-001.TIF,b,5,9", f"{lab}/slides/synthetic-002.tif,a,0,0"]
    labels = read(lab / "slides.csv", table(lab, "path,label,x,y", *rows)).labels
    assert labels.patient.tolist() == ["synthetic-000", "synthetic-001", "synthetic-002"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["synthetic-000,a,,"], "line 2: labels a slide but lacks x or y"),
        (["synthetic-999.svs,a,0,0"], "neither a tile image nor a slide"),
        (["synthetic-000,a,5000,0"], "outside slides/synthetic-000.tif"),
        (["synthetic-000,a,0,0", "synthetic-000,b,0,0"], "already has another label"),
        (["synthetic-000,a,0,0", "synthetic-000,b,9,9"], "split.folds: too few patients: 1"),
        (["synthetic-000,a,0,0", "synthetic-001,a,0,0"], "every label is 'a'"),
        (["synthetic-000,micro a,0,0"], "line 2: unknown class 'micro a'"),
    ],
)
def test_bad_labels_are_named(lab, rows, message):
    with pytest.raises(InputError, match=message):
        read(lab / "slides.csv", table(lab, "path,label,x,y", *rows), classes=["a", "b"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["Solid/1.png,a,p", "5.png,b,"], r"5\.png: has no patient"),
        (["Solid/1.png,a,p", "Solid/1.png,a,q"], "another row differs"),
        (["Solid/1.png,a,p", "copy.png,a,q"], "is the same file as"),
        (["Solid/1.png,a,p", "gone.png,a,q"], r"gone\.png: cannot be read"),
    ],
)
def test_leaks_and_missing_images_are_refused(images, rows, message):
    shutil.copy(images / "Solid/1.png", images / "copy.png")
    with pytest.raises(InputError, match=message):
        read(labels=table(images, "path,label,patient", *rows))


def test_every_unreadable_slide_is_named_at_once(lab):
    for name in ("one.svs", "two.NDPI"):
        (lab / "slides" / name).write_text("no slide")
    with pytest.raises(InputError, match=r"(?s)one\.svs.*two\.NDPI"):
        read(lab / "slides")


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_an_unmounted_cohort_keeps_its_listing(lab, leaves_mount_point):
    places = CohortLocations(lab / "slides", lab / "annotations")
    before = surveyed(places, PreviousSurvey(), Problems())
    for folder in places:
        shutil.rmtree(folder)
        if leaves_mount_point:
            folder.mkdir()
    problems = Problems()
    after = surveyed(places, PreviousSurvey(before, before), problems)
    assert after.facts.equals(before.facts) and after.marks.equals(before.marks)
    assert "not mounted" in str(problems[0])
    with pytest.raises(InputError, match=r"cohort\.slides"):
        surveyed(places, PreviousSurvey(), Problems())


def test_deleted_annotations_are_not_taken_for_unmounted_ones(lab):
    places = CohortLocations(lab / "slides", lab / "annotations")
    before = surveyed(places, PreviousSurvey(), Problems())
    for file in places.labels.iterdir():
        file.unlink()
    assert surveyed(places, PreviousSurvey(before, before), Problems()).marks.empty
