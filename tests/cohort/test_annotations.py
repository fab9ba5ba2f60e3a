import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from histotailor.cohort.annotations.files import read_annotations, read_drawing
from histotailor.cohort.labelling import class_areas, predominant
from histotailor.problems import InputError, Problems


def feature(geometry, name="solid", **properties):
    properties["classification"] = {"name": name}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(geometry), "properties": properties}


def read(tmp_path, name, text, problems=None):
    (tmp_path / name).write_text(text, encoding="utf-8-sig" if name.endswith("json") else "utf-8")
    return read_annotations(tmp_path / name, Problems() if problems is None else problems).annotations


def test_holes_and_points_stay_crossings_are_mended_and_the_rest_is_counted(tmp_path):
    ring = shapely.box(0, 0, 10, 10).difference(shapely.box(2, 2, 4, 4))
    bow = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    features = [feature(ring), feature(bow), feature(shapely.Point(1, 1)), feature(ring, objectType="cell")]
    features += [
        feature(shapely.LineString([(0, 0), (5, 5)])),
        feature(ring, name=None),
        feature(ring, name=0),
    ]
    found = read(tmp_path, "a.geojson", json.dumps(features), problems := Problems())
    assert [(own.label, own.outline.area) for own in found] == [
        ("solid", 96),
        ("solid", 2),
        ("solid", 0),
        ("0", 96),
    ]
    assert "3 of 7 objects" in str(problems[0])


def region(*points, kind=0, negative=0, text=""):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    return f'<Region Type="{kind}" NegativeROA="{negative}" Text="{text}">{vertices}</Region>'


def square(start, end, **options):
    return region((start, start), (end, start), (end, end), (start, end), **options)


def test_imagescopes_negative_regions_islands_ellipses_and_rulers(tmp_path):
    tumour = square(0, 100) + square(20, 80, negative=1) + square(40, 50)
    others = region((200, 0), (240, 20), kind=2, text="fat") + region((0, 0), (9, 9), kind=4, text="ruler")
    others += square(0, "2,5", text="x")
    layers = (
        f'<Annotation Name="tumour">{tumour}</Annotation><Annotation Name="Layer 2">{others}</Annotation>'
    )
    found = read(tmp_path, "a.XML", f"<Annotations>{layers}</Annotations>")
    assert [own.label for own in found] == ["tumour", "tumour", "fat", "x"]
    assert [own.outline.area for own in found] == pytest.approx([6400, 100, np.pi * 200, 6.25], rel=1e-3)


def test_asaps_spline_is_a_curve_through_its_points(tmp_path):
    turns = np.arange(8) * np.pi / 4
    points = [
        f'<Coordinate Order="{n}" X="{100 * np.cos(t)}" Y="{100 * np.sin(t)}"/>' for n, t in enumerate(turns)
    ]
    shapes = [
        ("Spline", "a", points[::-1]),
        ("Polygon", "a", points),
        ("Dot", "b", points[:1]),
        ("Polygon", "None", points),
    ]
    body = "".join(
        f'<Annotation Type="{kind}" PartOfGroup="{group}">{"".join(own)}</Annotation>'
        for kind, group, own in shapes
    )
    spline, octagon, dot = read(tmp_path, "a.xml", f"<ASAP_Annotations>{body}</ASAP_Annotations>")
    assert spline.outline.area == pytest.approx(np.pi * 100**2, rel=0.02)
    assert octagon.outline.area == pytest.approx(2 * np.sqrt(2) * 100**2)
    assert dot.outline.equals(shapely.Point(100, 0))


def test_a_masks_areas_are_its_pixels(tmp_path):
    values = np.zeros((40, 60), np.uint8)
    values[:30, :30], values[10:20, 10:20], values[35:, 50:] = 1, 2, 9
    Image.fromarray(values).save(tmp_path / "a.png")
    drawing = read_annotations(tmp_path / "a.png", Problems(), {1: "a", 2: "b", 9: None})
    y, x = np.indices(values.shape) + 0.5
    for value, own in enumerate(drawing.annotations, 1):
        assert (shapely.contains_xy(own.outline, x, y) == (values == value)).all()
    with pytest.raises(InputError, match="what the value 9 is"):
        read_annotations(tmp_path / "a.png", Problems(), {1: "a", 2: "b"})


BROKEN = {
    "empty.json": "",
    "object.json": "{}",
    "list.json": "[1]",
    "number.json": "7",
    "bare.json": '{"features": [{"properties": {}}]}',
    "deep.json": "[" * 100_000,
    "endless.json": json.dumps([feature(shapely.box(0, 0, 9, 9))]).replace("9.0", "1e999"),
    "cut.xml": "<Annotations><Annotation",
    "other.xml": "<html/>",
    "deep.xml": "<Annotations>" * 100_000,
    "entities.xml": '<!DOCTYPE a [<!ENTITY a "tumour">]><Annotations><Annotation Name="&a;"/></Annotations>',
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        read(tmp_path, name, BROKEN[name])


def test_real_exports(real_data):
    def found(name):
        return read_drawing(real_data / "annotations" / name, {}).annotations

    old = {own.label: own.outline for own in found("TCGA-EJ-5519-01Z-00-DX1.json")}
    assert sorted(old) == ["Negative", "Other", "Tumor"] and old["Other"].geom_type == "MultiPolygon"
    layers = found("TCGA-EJ-5519-01Z-00-DX1.xml")
    assert [own.label for own in layers] == ["CaP", "", ""]
    assert layers[0].outline.area == pytest.approx(3050322256.4, rel=0.01)  # as ImageScope states it
    assert [own.label for own in found("tumor_009.xml")] == ["metastasis"] * 6
    problems = Problems()
    assert read_annotations(real_data / "annotations/qupath-unclassified.geojson", problems).annotations == []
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
