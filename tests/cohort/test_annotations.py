import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from histotailor.cohort.labelling import class_areas, predominant
from histotailor.cohort.qupath import read_annotations
from histotailor.problems import InputError, Problems


def feature(geometry, name="solid", **properties):
    properties["classification"] = {"name": name}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(geometry), "properties": properties}


def test_holes_stay_crossings_are_mended_and_the_rest_is_counted(tmp_path):
    ring = shapely.box(0, 0, 10, 10).difference(shapely.box(2, 2, 4, 4))
    bow = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    features = [feature(ring), feature(bow), feature(shapely.Point(1, 1)), feature(ring, objectType="cell")]
    (tmp_path / "a.geojson").write_text(json.dumps(features), encoding="utf-8-sig")
    problems = Problems()
    assert [found.outline.area for found in read_annotations(tmp_path / "a.geojson", problems)] == [96, 2]
    assert "2 of 4 objects" in str(problems[0])


def test_a_class_with_no_name_is_no_label(tmp_path):
    (tmp_path / "a.geojson").write_text(json.dumps([feature(shapely.box(0, 0, 9, 9), name=None)]))
    assert read_annotations(tmp_path / "a.geojson", Problems()) == []


ENDLESS = json.dumps([feature(shapely.box(0, 0, 9, 9))]).replace("9.0", "1e999")


@pytest.mark.parametrize(
    "text", ["", "{}", "[1]", "7", '{"features": [{"properties": {}}]}', "[" * 100_000, ENDLESS]
)
def test_a_broken_file_is_named(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(InputError, match=r"a\.geojson: cannot be read"):
        read_annotations(tmp_path / "a.geojson", Problems())


def test_real_exports(real_data):
    problems = Problems()
    old = read_annotations(real_data / "annotations/TCGA-EJ-5519-01Z-00-DX1.json", problems)
    assert sorted(found.label for found in old) == ["Negative", "Other", "Tumor"]
    assert read_annotations(real_data / "annotations/qupath-unclassified.geojson", problems) == []
    assert "3 of 3" in str(problems[0])


boxes = st.tuples(*[st.integers(0, 25)] * 2, *[st.integers(1, 15)] * 2, st.sampled_from("abc"))


@given(
    st.lists(boxes, min_size=1, max_size=6, unique_by=lambda box: box[2] * box[3]),
    st.sampled_from([0.3, 0.51]),
)
def test_a_tile_takes_the_class_with_the_most_pixels(drawn, min_share):
    painted = np.full((40, 40), "")
    for x, y, width, height, name in sorted(drawn, key=lambda box: -box[2] * box[3]):
        painted[y : y + height, x : x + width] = name
    outlines = np.array([shapely.box(x, y, x + width, y + height) for x, y, width, height, _ in drawn])
    corners = np.array([(x, y) for x in range(0, 40, 8) for y in range(0, 40, 8)])
    found = predominant(class_areas([box[4] for box in drawn], outlines), corners, 8, min_share)
    for (x, y), label in zip(corners, found, strict=True):
        shares = {name: (painted[y : y + 8, x : x + 8] == name).mean() for name in "abc"}
        most = max(shares.values())
        assert shares[label] == most >= min_share if label else most < min_share
