"""The results of a study that names no patient, and whose methods differ in their protocols and refits."""

import json
from html import unescape

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_study, run

from histotailor import Model, load_results
from histotailor.evaluation.calibration import calibrated, temperature
from histotailor.models.card import ModelCard
from histotailor.stages import report
from histotailor.study import paths
from histotailor.study.labelled import LabelledInfo
from histotailor.study.study import Study
from histotailor.training import augment


@pytest.fixture(scope="module", autouse=True)
def study(phantom, tmp_path_factory):
    folder = make_study(
        tmp_path_factory.mktemp("terms"),
        *(f"cohort.slides={phantom}/slides", f"cohort.labels={phantom}/annotations", "stain.sparsity=0.2"),
        "methods={frozen: {protocols: [linear], finetune: {refit: true}}, one: {}}",
        "methods.two.finetune.rate=0.01",
        "ensemble={members: [frozen, one, two], weights: equal}",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run()
        run("report")
        yield folder


def page():
    return unescape(paths.REPORT.read_text())


def test_an_ensemble_has_every_member_whatever_its_protocol():
    results = load_results()
    model, tiles = Model(results.best), LabelledInfo.load().tiles()
    assert [(member.method, member.protocol, round(member.weight, 2)) for member in model.card.members] == [
        ("frozen", "linear", 0.33),
        ("one", "finetune", 0.33),
        ("two", "finetune", 0.33),
    ]
    scored = results.predictions.query(
        f"method == 'ensemble' and fold == {model.card.fold} and split == 'test'"
    )
    rows = scored.merge(tiles.index.reset_index(), on=["path", "x", "y"])["index"]
    np.testing.assert_allclose(
        model({32: torch.from_numpy(tiles.load(rows))}), scored.filter(regex="^p_"), atol=0.02
    )
    assert "frozen used the linear protocol" in page()


def test_the_verdict_and_the_row_say_that_the_terms_are_unequal_and_the_split_is_by_files(capsys):
    run("report")
    for text in (page().partition("</section>")[0], capsys.readouterr().out):
        assert "The comparison is unequal: only frozen" in text and "files, not patients" in text
    assert "All splits were by patient" not in page()
    assert (
        json.loads(paths.METRICS.read_text()).items() >= {"unequal": "refitted", "split_by": "files"}.items()
    )


def test_the_card_speaks_for_all_folds():
    scores = load_results().scores.query(
        "method == 'ensemble' and split == 'validation' and `class` == 'macro'"
    )
    assert scores.f1.max() - scores.f1.mean() > 1e-3
    assert ModelCard.load(paths.MODELS / "best").validation["macro"] == pytest.approx(
        scores.f1.mean(), abs=1e-4
    )


@pytest.mark.parametrize("rotates", [False, True])
def test_the_temperature_pools_the_folds_but_never_a_folds_own_test_patients(rotates):
    rng = np.random.default_rng(0)
    tiles = pd.DataFrame(
        {"fold": np.arange(120) % 3, "split": ["validation"] * 60 + ["test"] * 60, "p_a": rng.random(120)}
    )
    tiles = tiles.assign(p_b=1 - tiles.p_a, label=np.where(rng.random(120) < tiles.p_a, "a", "b"))
    tiles["patient"] = tiles.fold.where(tiles.split == "validation", (tiles.fold + 1) % 3 if rotates else 9)
    for fold, found in calibrated(tiles, ["a", "b"])[1].items():
        own = tiles[(tiles.split == "validation") & (tiles.patient != ((fold + 1) % 3 if rotates else 9))]
        assert found == temperature(own[["p_a", "p_b"]].to_numpy(), (own.label == "b").to_numpy(int))


def test_the_score_and_the_errors_shown_are_the_deployed_models():
    results, about = load_results(), LabelledInfo.load()
    card = ModelCard.load(results.best)
    own = f"method == 'ensemble' and fold == {card.fold} and split == 'test'"
    f1 = results.scores.query(f"{own} and `class` == 'macro'").f1.item()
    assert f"fold {card.fold} of the ensemble of frozen, one, two. Its own macro F1 is {f1:.3f}" in page()
    sure = results.predictions.filter(regex="^p_").max(axis=1)
    wrong = {
        f"{row.label}, called {row.predicted} ({sure[row.Index]:.0%})\n{row.path} at {row.x}, {row.y}"
        for row in results.predictions.query(f"{own} and label != predicted").itertuples()
    }
    errors = report._errors(report._scored(about, about.tiles()), about.tiles())
    assert len(errors) >= 3 and {error.caption for error in errors} <= wrong


def test_no_interval_of_a_gap_leaves_what_f1_can_do():
    comparison = load_results().comparison
    assert comparison[["gap_low", "gap_high"]].abs().max(axis=None) == 1


def test_fine_tuning_jitters_the_stains_as_the_study_separates_them(monkeypatch, tmp_path):
    used = set()

    def concentrations(tiles, stains, settings, original=augment.concentrations):
        used.add(settings.sparsity)
        return original(tiles, stains, settings)

    monkeypatch.setattr(augment, "concentrations", concentrations)
    monkeypatch.setattr(Study, "resolve", lambda self, path: tmp_path / path)  # an empty store
    run("finetune")
    assert used == {0.2}
