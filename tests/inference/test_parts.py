import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, tiny_transformer
from PIL import Image, ImageDraw, ImageFilter
from scipy.special import softmax
from torch.nn.functional import interpolate

from histotailor.evaluation.calibration import temperature
from histotailor.inference.grad_cam import grad_cam
from histotailor.inference.patients import assess
from histotailor.inference.suggestion import suggest
from histotailor.models.classifier import Classifier
from histotailor.models.encoder import Encoder
from histotailor.models.settings import EncoderSettings
from histotailor.slides import Slide
from histotailor.slides.appearance import familiar_ranges, measure_appearance, unfamiliar_reasons

LUNG = dict.fromkeys(
    ["lepidic", "acinar", "papillary", "Micro-papillary", "solid", "non-tumour", "unfamiliar"], 0
)


@pytest.mark.parametrize(
    ("areas", "pattern", "grade", "note"),
    [
        ({"lepidic": 81, "solid": 19, "non-tumour": 500}, "lepidic", 1, "may be too low"),
        ({"lepidic": 80, "solid": 10, "Micro-papillary": 10}, "lepidic", 3, ""),
        ({"lepidic": 40, "papillary": 45, "solid": 15}, "papillary", 2, "may be too low"),
        ({"acinar": 70, "complex glandular": 30}, "acinar", 3, ""),
        ({}, None, None, "no tissue"),
        ({"non-tumour": 99, "solid": 1}, None, None, "no tumour"),
        ({"solid": 60, "unfamiliar": 40}, None, None, "40% of the tissue is unfamiliar"),
    ],
)
def test_the_iaslc_grade(areas, pattern, grade, note):
    found = assess(LUNG | areas)
    assert (found["pattern"], found["grade"]) == (pattern, grade)
    assert note in found["note"] and bool(note) == bool(found["note"])


def test_other_classes_get_a_pattern_and_no_grade():
    found = assess({"stroma": 5, "benign": 3, "tumour": 1, "unfamiliar": 0})
    assert (found["pattern"], found["grade"]) == ("tumour", None)


@pytest.mark.parametrize("other", ["Fibrosis", "Normal lung", "mucinous"])
def test_a_class_is_never_guessed_to_be_tumour_or_not(other):
    for areas in (LUNG | {"solid": 10, other: 90}, {"tumour": 10, other: 90, "unfamiliar": 0}):
        found = assess(areas)
        assert (found["pattern"], found["grade"]) == (None, None)
        assert other in found["note"] and "cohort.tumour_classes" in found["note"]


def test_the_named_tumour_classes_give_the_pattern_and_only_the_iaslcs_patterns_a_grade():
    tumours = [*list(LUNG)[:5], "mucinous"]
    found = assess(LUNG | {"Fibrosis": 90, "mucinous": 10}, tumours)
    assert (found["pattern"], found["grade"], found["tumour_share_mucinous"]) == ("mucinous", None, 1)
    found = assess(LUNG | {"Fibrosis": 900, "mucinous": 10, "acinar": 70, "solid": 20}, tumours)
    assert (found["pattern"], found["grade"]) == ("acinar", 3)


@pytest.mark.parametrize("true", [0.5, 3])
def test_the_temperature_undoes_a_known_one(true):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (20_000, 4))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert temperature(softmax(logits * true, 1), truth) == pytest.approx(true, rel=0.04)


def test_a_few_right_answers_do_not_make_a_model_certain():
    probabilities = np.array([[0.9, 0.1], [0.1, 0.9]] * 3)
    assert softmax(np.log(probabilities) / temperature(probabilities, np.array([0, 1] * 3)), 1).max() < 0.95


def test_grad_cam_of_a_resnet_is_its_class_activation_map():
    torch.manual_seed(0)
    classifier, tile = (
        Classifier(Encoder(TINY), 3).eval(),
        torch.randint(256, (3, 128, 128), dtype=torch.uint8),
    )
    features = classifier.encoder.pyramid(tile[None] / 255)[-1]
    weights = classifier.head.weight[1] - classifier.head.weight.mean(0)
    expected = interpolate(
        (features * weights[:, None, None]).sum(1, keepdim=True) / 16, 128, mode="bilinear"
    )
    torch.testing.assert_close(grad_cam(classifier, tile, 1), expected[0, 0].detach(), atol=1e-7, rtol=1e-3)


def test_grad_cam_of_a_transformer_that_takes_parts_has_both_signs(tmp_path):
    tiny_transformer(tmp_path)
    settings = EncoderSettings(library="transformers", checkpoint=str(tmp_path), size_px=28, mpp=1)
    found = grad_cam(
        Classifier(Encoder(settings), 2).eval(), torch.randint(256, (3, 50, 50), dtype=torch.uint8), 0
    )
    assert found.shape == (50, 50) and found.min() < 0 < found.max()


def test_ink_blur_and_another_stain_are_unfamiliar_and_another_site_is_not(phantom):
    def tiles(number):
        with Slide(phantom / f"slides/synthetic-00{number}.tif") as slide:
            return [slide.read(x, y, 192, 96) for x in range(150, 600, 110) for y in range(150, 600, 110)]

    def inked(image):
        ImageDraw.Draw(image).line((0, 30, 96, 60), (30, 70, 180), 24)
        return image

    def found(change):
        return list(
            unfamiliar_reasons(
                pd.DataFrame(
                    measure_appearance(np.asarray(change(Image.fromarray(tile)))) for tile in unseen
                ),
                ranges,
            )
        )

    ranges, unseen = (
        familiar_ranges(pd.DataFrame(measure_appearance(tile) for n in (0, 1, 3, 4) for tile in tiles(n))),
        tiles(6),
    )
    assert set(found(lambda image: image)) == {""}
    assert set(found(inked)) == {"ink"}
    assert found(lambda image: image.filter(ImageFilter.GaussianBlur(2))).count("blur") >= 23
    assert set(found(lambda image: np.asarray(image)[..., [0, 1, 1]])) == {"stain"}


def test_suggestions_cover_what_has_no_label_and_take_turns_among_patients_at_first():
    rng = np.random.default_rng(0)
    kinds = np.repeat(np.arange(4), [200, 60, 30, 10])
    features = (np.eye(8)[kinds] * 8 + rng.normal(size=(300, 8))).astype(np.float32)
    groups, targets = (
        pd.DataFrame({"site": np.arange(300) % 2, "patient": np.arange(300) % 12}),
        np.full(300, -1),
    )
    rows, guesses = suggest(features, targets, groups, 12)
    assert set(kinds[rows]) == {0, 1, 2, 3} and groups.patient[rows].is_unique and (guesses == -1).all()
    targets[[0, 1, 2, 200, 201]] = [0, 0, 0, 1, 1]
    rows, guesses = suggest(features, targets, groups, 3)
    assert {2, 3} <= set(kinds[rows]) and (guesses[:200] == 0).mean() > 0.95
