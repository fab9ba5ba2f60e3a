"""The default recipe's parts on a tiny transformer, with each site held out in turn."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_study, run, tiny_transformer

from histotailor import Model, load_results
from histotailor.study.labelled import LabelledInfo


@pytest.fixture(scope="module", autouse=True)
def study(phantom, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    tiny_transformer(folder / "weights")
    encoder = (
        "{library: transformers, checkpoint: weights, size_px: 32, pooling: class+mean+spread, variants: 4}"
    )
    make_study(
        folder,
        *(f"cohort.slides={phantom}/slides.csv", f"cohort.labels={phantom}/annotations", "split.test=sites"),
        "methods={once: {}, twice: {finetune: {refit: true}}}",
        *(f"encoder={encoder}", "protocols=[linear]", "patches.per_slide=10", "ensemble.weights=equal"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run()
        run("report")
        yield folder


def test_each_fold_tests_one_site_and_learns_from_none_of_its_labels(study, phantom):
    results = load_results(study)
    splits = results.splits.merge(pd.read_csv(phantom / "slides.csv")[["patient", "site"]])
    assert splits.fold.nunique() == 3
    for fold, site in enumerate(["site-a", "site-b", "site-c"]):
        own = splits[splits.fold == fold]
        assert ((own.split == "test") == (own.site == site)).all()
    section = (study / "data/results/report.html").read_text().partition("At a site that gave no labels")[2]
    f1 = results.scores.query(
        "method == 'ensemble' and fold == 1 and split == 'test' and `class` == 'macro'"
    ).f1
    assert all(text in section.partition("</table>")[0] for text in ("site-a", "site-c", f"{f1.item():.3f}"))


def test_a_refit_changes_test_predictions_and_never_validates_on_its_own_labels(study):
    tiles = load_results(study).predictions
    once, twice = (tiles[tiles.method == name].reset_index(drop=True) for name in ("once", "twice"))
    same = (once.filter(regex="^p_") == twice.filter(regex="^p_")).all(axis=1)
    assert same[once.split == "validation"].all() and not same[once.split == "test"].any()


def test_the_equal_ensemble_is_deployed_and_gives_the_scored_probabilities(study):
    results = load_results(study)
    model, tiles = Model(results.best), LabelledInfo.load().tiles()
    assert [member.weight for member in model.card.members] == [0.5, 0.5]
    scored = results.predictions.query(
        f"method == 'ensemble' and fold == {model.card.fold} and split == 'test'"
    )
    rows = scored.merge(tiles.index.reset_index(), on=["path", "x", "y"])["index"]
    found = model({32: torch.from_numpy(tiles.load(rows))})
    np.testing.assert_allclose(found, scored.filter(regex="^p_"), atol=2e-3)


def test_a_model_of_format_1_opens(study, tmp_path):
    folder = shutil.copytree(study / "data/models/colour-linear-fold0", tmp_path / "model")
    tiles = {32: torch.from_numpy(LabelledInfo.load().tiles().load(range(5)))}
    expected, card = Model(folder)(tiles), json.loads((folder / "card.json").read_text())
    for member in card["members"]:
        del member["encoder"]["variants"], member["encoder"]["mixed_precision"]
    (folder / "card.json").write_text(json.dumps(card | {"format": 1}))
    torch.testing.assert_close(Model(folder)(tiles), expected)
