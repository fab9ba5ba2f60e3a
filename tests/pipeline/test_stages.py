"""The stages in one process, which saves importing torch for each."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_study, run
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from histotailor.models.card import ModelCard
from histotailor.models.model import Model
from histotailor.problems import InputError
from histotailor.slides import Slide
from histotailor.study import paths
from histotailor.study.study import Study
from histotailor.training import loop


def settings(phantom):
    return [
        f"cohort.slides={phantom}/slides.csv",
        f"cohort.labels={phantom}/annotations",
        "cohort.external_sites=[site-c]",
        "budgets=[100%, 24]",
        "protocols=[finetune, linear]",
        "methods.contained.task._target_=histotailor.pretext.contained.Contained",
        "methods.stain.task={_target_: histotailor.pretext.stain.Stain, channels: [8, 8, 8, 8, 8]}",
    ]


@pytest.fixture(scope="module")
def finished(phantom, tmp_path_factory):
    folder = make_study(tmp_path_factory.mktemp("stages"), *settings(phantom))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run()
    return folder


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "study"))
    return Path()


def predictions():
    return pd.read_parquet("data/results/predictions.parquet")


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_scores_can_be_recomputed_from_the_predictions(study):
    keys = ["method", "protocol", "budget", "fold", "split"]
    scores = pd.read_csv("data/results/scores.csv", dtype={"budget": str})
    assert set(scores.method) == {"colour", "scratch", "contained", "grid", "stain", "ensemble"}
    assert set(scores.budget) == {"100%", "24"}
    assert set(scores.split) == {"validation", "test", "external"}
    assert scores.synthetic.all()
    assert predictions().notna().all(axis=None)
    macro = scores[scores["class"] == "macro"].set_index(keys).sort_index()
    scores = scores.set_index([*keys, "class"]).f1.dropna().to_dict()
    for key, tiles in predictions().groupby(keys):
        present = sorted(set(tiles.label))
        expected = f1_score(tiles.label, tiles.predicted, labels=present, average=None)
        found = [scores.pop((*key, name)) for name in (*present, "macro")]
        np.testing.assert_allclose(found, [*expected, expected.mean()])
        areas = [roc_auc_score(tiles.label == name, tiles[f"p_{name}"]) for name in present]
        assert macro.auc[key] == pytest.approx(np.mean(areas))
        assert macro.balanced_accuracy[key] == pytest.approx(
            balanced_accuracy_score(tiles.label, tiles.predicted)
        )
    assert not scores


def test_no_scored_patient_was_learnt_from(study):
    splits = pd.read_csv("data/results/splits.csv")
    assert not splits.duplicated(["patient", "fold"]).any()
    assert len(predictions().merge(splits, on=["patient", "fold", "split"])) == len(predictions())
    learning = set(splits.patient[splits.split.isin(["train", "validation"])])
    for method in ("contained", "grid", "stain"):
        assert set(pd.read_parquet(paths.PRETRAIN / method / paths.SEEN).patient) == learning


def test_an_encoder_is_not_scored_on_a_patient_it_has_seen(study, phantom):
    make_study(study, *settings(phantom), "cohort.external_sites=[site-a]", "split.test=0")
    with pytest.raises(InputError, match="was pretrained on"):
        run("scan", "label", "finetune")


def test_fine_tuning_starts_from_the_pretrained_weights(study, monkeypatch):
    starts = []
    monkeypatch.setattr(
        loop, "fit", lambda task, *_: starts.append(task.classifier.encoder.network.state_dict())
    )
    shutil.rmtree(".store/finetune")
    shutil.rmtree(paths.FINETUNE)
    import_module("histotailor.stages.finetune").run(Study.open(), "grid")
    pretrained, untrained = (
        load_file(paths.PRETRAIN / name / "model.safetensors") for name in ("grid", "scratch")
    )
    assert len(starts) == 4
    assert pretrained["bn1.num_batches_tracked"] > untrained["bn1.num_batches_tracked"]
    for start in starts:
        torch.testing.assert_close(dict(start), pretrained, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["ensemble-finetune-fold1", "grid-linear-fold0", "colour-linear-fold0"])
def test_a_saved_model_repeats_its_predictions_from_the_slide(study, phantom, name):
    model, table = Model(paths.MODELS / name), predictions()
    card = model.card
    table = table[
        (table.method == name.split("-")[0]) & (table.protocol == card.protocol) & (table.fold == card.fold)
    ]
    table = table[(table.budget == card.budget) & (table.path == table.path.iloc[-1])]
    with Slide(phantom / table.path.iloc[0]) as slide:
        tiles = np.stack([slide.read(x, y, card.size_um, 32) for x, y in zip(table.x, table.y, strict=True)])
    found = model({32: torch.from_numpy(tiles).permute(0, 3, 1, 2)})
    assert card.budget == "100%"
    np.testing.assert_allclose(found, table[[f"p_{label}" for label in card.classes]], atol=0.02)


def test_the_best_model_is_the_best_on_validation_tiles(study):
    scores = pd.read_csv("data/results/scores.csv").query(
        "split == 'validation' and `class` == 'macro' and budget == '100%'"
    )
    winner = scores.groupby(["method", "protocol"]).f1.mean().idxmax()
    folds = scores[(scores.method == winner[0]) & (scores.protocol == winner[1])]
    card = ModelCard.load(paths.MODELS / "best")
    assert (card.provenance["method"], card.protocol, card.fold) == (*winner, folds.fold[folds.f1.idxmax()])
    assert card.validation["macro"] == pytest.approx(folds.f1.mean(), abs=1e-4)


def test_finished_work_comes_from_the_store(study, capsys):
    before = sorted(Path(".store").glob("*/*")), predictions()
    run()
    assert "epoch" not in capsys.readouterr().out
    assert sorted(Path(".store").glob("*/*")) == before[0]
    assert predictions().equals(before[1])


def test_another_seed_is_never_served_from_the_store(study, phantom, capsys):
    make_study(study, *settings(phantom), "seed=1")
    weights = [paths.PRETRAIN / name / "model.safetensors" for name in ("scratch", "grid")]
    before = [file.read_bytes() for file in weights]
    run("scan", "tile", "stain", "pretrain")
    assert "Cut 7 of 7" in capsys.readouterr().out
    assert all(file.read_bytes() != old for file, old in zip(weights, before, strict=True))


def test_another_pixel_size_is_never_served_from_the_store(study, phantom, capsys):
    table = pd.read_csv(phantom / "slides.csv")
    table.assign(path=f"{phantom}/" + table.path, mpp=[0.8] + [None] * 6).to_csv("slides.csv", index=False)
    make_study(study, *settings(phantom), "cohort.slides=slides.csv")
    run("scan", "tile")
    assert "Cut 1 of 7" in capsys.readouterr().out


def test_the_built_in_cohort_without_labels_gives_encoders_and_a_note(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(
        make_study(tmp_path, "cohort.slides=data/phantom/slides.csv", "phantom={patients: 1, size_um: 600}")
    )
    run()
    run("report")
    assert "Labels are needed" in paths.REPORT.read_text()
    assert (paths.PRETRAIN / "grid/model.safetensors").exists()
    assert len(list((paths.TILES / "regions/thumbnails").iterdir())) == 1
    assert "labels are needed to go on" in capsys.readouterr().out


def test_tile_images_alone_are_a_cohort(phantom, tmp_path, monkeypatch):
    with Slide(phantom / "slides/synthetic-000.tif") as slide:
        for number in range(24):
            path = tmp_path / "images" / ("=1+1", "007")[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(slide.read(150 + number * 25, 400, 128, 48)).save(path)
    monkeypatch.chdir(make_study(tmp_path, "cohort.labels=images", "split={test: rotate, folds: 3}"))
    run()
    tested = predictions().query("method == 'ensemble' and split == 'test'")
    assert len(tested) == tested.path.nunique() == 24
    assert set(pd.read_csv("data/results/scores.csv", dtype=str)["class"]) == {"'=1+1", "007", "macro"}
    card = ModelCard.load(paths.MODELS / "best")
    assert (card.classes, card.size_um, card.synthetic) == (["007", "=1+1"], None, False)
