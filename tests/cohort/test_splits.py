import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from histotailor.cohort import splits
from histotailor.cohort.settings import SplitSettings
from histotailor.problems import InputError, Problems
from histotailor.study.pretraining import validation_patients
from histotailor.training.settings import Recipe


def roles(patients, settings, seed=0, external=(), **columns):
    files = pd.DataFrame({"patient": patients, "site": "", "split": ""} | columns)
    problems = Problems()
    found = splits.roles(files, settings, list(external), seed, problems)
    problems.stop_if_blocked()
    return found


tiles = st.lists(st.tuples(st.integers(0, 14).map(str), st.sampled_from("aaabbc")), min_size=8, max_size=60)


@given(tiles, st.sampled_from([0, 0.3, "rotate"]), st.integers(1, 5), st.integers(0, 99))
def test_no_patient_is_on_two_sides_of_any_split(rows, test, folds, seed):
    assume(test != "rotate" or folds >= 3)
    settings = SplitSettings(test=test, folds=folds)
    labels = pd.DataFrame(rows, columns=["patient", "label"])
    labels["role"] = labels.patient.map(roles(labels.patient, settings, seed))
    try:
        table = splits.folds(labels, settings, seed)
    except InputError:
        assume(False)
    for _, fold in table.groupby("fold"):
        assert sorted(fold.patient) == sorted(set(labels.patient))
        assert set(fold.split) == ({"train", "validation", "test"} if test else {"train", "validation"})
    turns = pd.crosstab(table.patient, table.split)
    if test == "rotate":
        assert (turns[["test", "validation"]] == 1).all(axis=None)
    else:
        assert set(table.patient[table.split == "test"]) == set(labels.patient[labels.role == "test"])
        assert turns.validation.max() == 1
        assert set(turns.get("test", [])) <= {0, folds}


def test_folds_are_stratified():
    labels = pd.DataFrame(
        {"patient": map(str, range(40)), "label": ["rare"] * 5 + ["common"] * 35, "role": "train"}
    )
    table = splits.folds(labels, SplitSettings(test=0, folds=5), 0).merge(labels)
    assert table[(table.split == "validation") & (table.label == "rare")].fold.nunique() == 5


def test_the_test_share_is_met_and_a_new_patient_moves_nobody():
    patients, settings = [f"p{number}" for number in range(2000)], SplitSettings(test=0.25)
    every = roles(patients, settings)
    assert list(every.values()).count("test") == pytest.approx(500, abs=60)
    assert roles(patients[::3], settings).items() <= every.items()
    assert roles(patients, settings, seed=1) != every


def test_external_sites_and_the_split_column_override_the_share():
    columns = {"site": ["x", "Far", "x", "x"], "split": ["train", "", "test", "train"]}
    found = roles(["a", "a", "b", "c"], SplitSettings(test="rotate"), external=["far"], **columns)
    assert found == {"a": "external", "b": "test", "c": "train"}


def test_contradictions_are_refused():
    with pytest.raises(InputError, match="'a' is in both"):
        roles(["a", "a"], SplitSettings(), split=["train", "test"])
    with pytest.raises(InputError, match="no file is from 'moon'"):
        roles(["a"], SplitSettings(), external=["moon"])


def test_a_rare_class_is_told_how_many_patients_it_needs():
    labels = pd.DataFrame(
        {"patient": list("abcde"), "label": list("xxxxy"), "role": ["test"] + ["train"] * 4}
    )
    assert splits.shortfalls(labels, ["x", "y"], SplitSettings(folds=3)) == {
        "y": "unscorable: needs 2 more patients for the folds and 1 more test patient"
    }


@pytest.mark.parametrize(
    ("patients", "patience", "held"), [(1, 3, 0), (2, 3, 1), (20, 3, 4), (2, None, 1), (60, None, 3)]
)
def test_pretraining_holds_out_a_fifth_of_its_patients_only_if_they_steer_it(patients, patience, held):
    assert len(validation_patients(map(str, range(patients)), 0, Recipe(patience=patience))) == held


@given(tiles, st.integers(2, 4), st.integers(0, 99))
def test_each_site_is_tested_once_and_whole(rows, sites, seed):
    labels = pd.DataFrame(rows, columns=["patient", "label"]).assign(role="rotate")
    labels["site"] = (labels.patient.astype(int) % sites).astype(str)
    try:
        table = splits.folds(labels, SplitSettings(test="sites", folds=2), seed).merge(labels)
    except InputError:
        assume(False)
    for fold, site in enumerate(sorted(set(labels.site))):
        own = table[table.fold == fold]
        assert ((own.split == "test") == (own.site == site)).all()
        assert set(own.split) == {"train", "validation", "test"} and len(own) == len(labels)


@pytest.mark.parametrize(("sites", "message"), [("aaaa", "holding out 'a'"), ("ab b", "'2' has none")])
def test_sites_that_cannot_be_held_out_are_refused(sites, message):
    labels = pd.DataFrame({"patient": list("0123"), "label": list("xyxy"), "role": "rotate"})
    with pytest.raises(InputError, match=message):
        splits.folds(labels.assign(site=[site.strip() for site in sites]), SplitSettings(test="sites"), 0)


def test_a_patient_of_two_sites_cannot_be_held_out():
    with pytest.raises(InputError, match="'p' is from several"):
        roles(["p", "p"], SplitSettings(test="sites"), site=["a", "b"])
