import runpy
import shutil
from dataclasses import replace
from functools import reduce

import pytest
from helpers import REPOSITORY, tiny_transformer

from histotailor.problems import InputError, Problems
from histotailor.study.config import Local, Params, read_yaml
from histotailor.study.controls import control_of, note_unlike_controls
from histotailor.study.method_profiles import build_methods
from histotailor.study.methods import method_settings
from histotailor.study.presets import preset, write_preset
from histotailor.study.study import Study

PRESETS = sorted(path.stem for path in (REPOSITORY / "pipelines").glob("*.yaml"))


@pytest.fixture
def study(tmp_path):
    shutil.copytree(REPOSITORY / "pipelines", tmp_path / "pipelines")
    shutil.copy(REPOSITORY / "params.yaml", tmp_path)
    return tmp_path


def params(study):
    return Params.parse(read_yaml(study / "params.yaml"), "params.yaml")


def comments(study):
    return {
        line.rpartition("# ")[2] for line in (study / "params.yaml").read_text().splitlines() if "# " in line
    }


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_keeps_the_comments_and_the_users_cohort(study, name):
    before = comments(study)
    write_preset("demo", ["cohort.slides=/my slides: #1", "cohort.mpp=0.5", "seed=7"], study)
    cohort = params(study).cohort
    assert (cohort.slides, cohort.mpp) == ("/my slides: #1", 0.5)
    write_preset(name, [], study)
    assert (params(study).cohort, params(study).seed) == (cohort, 0)
    assert comments(study) >= before
    # Tests fetch nothing, so a tiny transformer stands in for the hub's.
    hubs = [key for key in params(study).methods if params(study).encoder_of(key).library != "timm"]
    if hubs:
        tiny_transformer(study / "tiny", layers=12)
        write_preset(name, [f"methods.{key}.encoder.checkpoint=tiny" for key in hubs], study)
    build_methods(Study(params(study), Local(), study))


def test_a_comment_above_any_line_outlives_every_preset(study):
    lines = (study / "params.yaml").read_text().splitlines()
    (study / "params.yaml").write_text("".join(f"# note {n}\n{line}\n" for n, line in enumerate(lines)))
    before = comments(study)
    for name in ("lung", "laptop", "demo", "lung"):
        write_preset(name, [], study)
        assert comments(study) == before
        assert (study / "params.yaml").read_text().count("# note") == len(lines)
        found, expected = params(study), Params.model_validate(preset(name, study))
        assert found.model_dump(exclude={"cohort", "methods"}) == expected.model_dump(
            exclude={"cohort", "methods"}
        )
        assert [(method_settings(found, key), own.task) for key, own in found.methods.items()] == [
            (method_settings(expected, key), expected.methods[key].task) for key in found.methods
        ]
        assert set(found.methods) == set(expected.methods)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_refits_every_method_or_none(study, name):
    found = write_preset(name, [], study)
    refits = {method_settings(found, method).finetune.refit for method in ("colour", *found.methods)}
    assert refits == {name in ("laptop", "fast", "gpu")}


@pytest.mark.parametrize(
    ("name", "method", "control"),
    [
        ("compare", "match", "scratch"),
        ("lung", "grid", "scratch"),
        ("prostate", "autoencoder", "supervised_ihc"),
    ],
)
def test_another_network_for_the_study_is_the_controls_too(study, name, method, control):
    write_preset(name, [], study)
    values = read_yaml(study / "params.yaml")
    values["encoder"]["name"] = "resnet50"  # as `dvc exp run -S` does
    found = Params.parse(values, "params.yaml")
    assert (
        method_settings(found, method).encoder.name
        == method_settings(found, control).encoder.name
        == "resnet50"
    )
    note_unlike_controls(found, problems := Problems())
    assert not problems


def test_a_network_of_its_own_takes_none_of_the_studys_arguments_and_is_no_control(study):
    found = write_preset(
        "demo", ["methods.scratch.encoder={name: resnet50}", "methods.grid.encoder={variants: 2}"], study
    )
    assert method_settings(found, "scratch").encoder.arguments == {}
    assert method_settings(found, "grid").encoder == found.encoder.model_copy(update={"variants": 2})
    note_unlike_controls(found, problems := Problems())
    assert "methods.grid: has another network than scratch" in "".join(map(str, problems))


def test_the_default_trains_no_network_and_has_the_control_of_its_whitening(study):
    found = write_preset("laptop", [], study)
    whitened, plain = (method_settings(found, name) for name in found.methods)
    assert not any(method.has_task or method.trains_encoder for method in (whitened, plain))
    assert (
        replace(whitened, encoder=whitened.encoder.model_copy(update={"whiten": False})) == plain != whitened
    )
    assert found.tile.size_um / (whitened.encoder.size_px / 14) <= 24  # µm in a token


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("cohort.classes=[a,b c]", ["a", "b c"]),
        ("++cohort.classes=[tumeur, nécrose]", ["tumeur", "nécrose"]),
        ("cohort.classes=[\"a, b\", '007']", ["a, b", "007"]),
        ("+cohort.classes=null", None),
    ],
)
def test_an_override_may_be_written_for_hydra_or_as_yaml(study, override, expected):
    assert write_preset("demo", [override], study).cohort.classes == expected


def test_own_labels_replace_the_built_in_cohort_whole(study):
    write_preset("demo", ["cohort.slides=data/phantom/slides.csv"], study)
    write_preset("laptop", ["cohort.labels=tiles.csv"], study)
    assert params(study).cohort.slides is None


def test_the_lung_preset_has_the_papers_settings(study):
    write_preset("lung", [], study)
    lung = params(study)
    assert (lung.tile.size_um, lung.tile.size_px, lung.regions.cells, lung.split.test) == (
        512,
        224,
        4,
        "rotate",
    )
    for recipe, batch in ((lung.pretrain, 32), (lung.finetune, 16)):
        assert (recipe.optimizer, recipe.rate, recipe.weight_decay, recipe.batch) == (
            "adam",
            1e-4,
            1e-4,
            batch,
        )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tile.size_pix=64", "tile: unknown parameter 'size_pix'. Did you mean 'size_px'"),
        ("methods.grid.pretrain.epoch=1", "methods.grid.pretrain: unknown parameter 'epoch'"),
        ("budgets=[0.5]", "budgets.0: a budget is"),
        ("split.test=25", "split.test: give a share"),
        ("methods.A={}", "cannot name a method"),
        ("~methods.grid", "ensemble.members names 'grid'"),
        ("seed", "neither KEY=VALUE"),
    ],
)
def test_a_bad_override_is_named_and_changes_nothing(study, override, message):
    before = (study / "params.yaml").read_text()
    with pytest.raises(InputError, match=message):
        write_preset("demo", [override], study)
    assert (study / "params.yaml").read_text() == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("methods.grid.task.miror=false", "methods.grid.task: unknown parameter 'miror'"),
        ("methods.grid.task._target_=histotailor.pretext.grid.Gird", "Gird cannot be imported"),
        ("methods.grid.task._target_=histotailor.pretext.stacked.StackedViews", "StackedViews is not"),
        ("encoder.name=resnet19", "encoder 'resnet19': cannot be built"),
    ],
)
def test_a_method_that_cannot_be_built_is_named(study, override, message):
    write_preset("demo", [override], study)
    with pytest.raises(InputError, match=message):
        build_methods(Study(params(study), Local(), study))


def test_the_page_of_parameters_is_what_the_schema_gives():
    generated = runpy.run_path(str(REPOSITORY / "docs/parameters.py"))["page"]()
    assert "| `finetune.augment.stain` | `0.3` |" in generated
    assert generated == (REPOSITORY / "docs/parameters.md").read_text(), "run `make docs`"


def test_a_params_file_of_the_first_release_has_every_key_that_dvc_asks_for():
    """So a new parameter goes inside a section that is there already, with a default that changes nothing."""
    old = read_yaml(REPOSITORY / "tests/released/params.yaml")
    assert Params.parse(old, "params.yaml") == Params.parse(
        read_yaml(REPOSITORY / "params.yaml"), "params.yaml"
    )
    for name, stage in read_yaml(REPOSITORY / "dvc.yaml")["stages"].items():
        for key in stage.get("do", stage).get("params", ()):
            if "$" not in key:
                *parents, last = key.split(".")
                assert last in reduce(dict.get, parents, old), (name, key)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("laptop", {"dinov2": "dinov2-plain"}),
        ("fast", {"dinov2": "dinov2-plain", "student": "student-untaught"}),
        ("gpu", {"dinov2": "dinov2-plain", "dino": "dinov2", "match": "scratch", "imagenet": "scratch"}),
        ("demo", dict.fromkeys(("contained", "grid", "stain"), "scratch")),
        ("compare", dict.fromkeys(("contained", "grid", "stain", "match"), "scratch")),
    ],
)
def test_each_pretrained_method_has_its_own_control(study, name, expected):
    found = write_preset(name, [], study)
    controls = {
        key: control_of(found, key, method_settings(found, key).protocols[0]) for key in found.methods
    }
    assert {key: control for key, control in controls.items() if control} == expected


@pytest.mark.parametrize("change", ["finetune={rate: 0.1}", "encoder={size_px: 32}", "protocols=[linear]"])
def test_a_method_that_differs_in_more_than_its_pretraining_is_no_control(study, change):
    assert control_of(write_preset("demo", [f"methods.scratch.{change}"], study), "grid", "finetune") is None
