"""What each stage's code depends on, and what DVC's graph lets reach it."""

import shutil
import subprocess
import sys
import uuid

import networkx
import pytest
from dvc.repo import Repo
from helpers import REPOSITORY

from histotailor.fingerprint import _code_of, closure
from histotailor.study.paths import STAGES

PIXELS, LEARNING = ("slides.slide", "slides.tissue"), ("training.loop", "models.networks")
RESULTS = ("evaluation.scores", "evaluation.statistics", "report.page")
# For each stage, modules that its fingerprint must cover, and the starts of those that it must not.
CLOSURES = {
    "masks": (
        PIXELS,
        ("cohort.labelling", "cohort.annotations", "training", "models", "evaluation", "report"),
    ),
    "sheets": (("slides.quality", "report.sheets"), ("training", "models", "evaluation")),
    "tile": ((*PIXELS, "slides.regions"), ("cohort.labelling", "cohort.annotations", "models", "evaluation")),
    "stain": (("stain.vahadane",), ("slides", "cohort", "models", "pretext", "evaluation")),
    "pretrain": (
        (*LEARNING, "pretext.base"),
        ("slides", "cohort.files", "cohort.splits", "protocols", "features", "evaluation", "pretext.grid"),
    ),
    "label": (
        (*PIXELS, "cohort.labelling", "cohort.splits"),
        ("models", "pretext", "protocols", "evaluation"),
    ),
    "embed": ((*PIXELS, "features.frozen", "models.networks"), ("pretext", "evaluation", "report")),
    "finetune": ((*LEARNING, "protocols.linear", "evaluation.budgets"), ("pretext", "inference", "report")),
    "evaluate": (("evaluation.statistics", "models.card"), ("slides", "pretext", "report.page")),
    "predict": ((*PIXELS, "inference.mapping", "models.networks"), ("pretext", "report.page")),
    "report": (RESULTS, ("slides", "pretext", "inference")),
    "summary": (("report.verdict",), ("slides", "pretext", "training.loop", "report.page")),
}


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "scan"])
def test_a_stages_fingerprint_covers_what_it_runs_and_little_else(stage):
    needed, unrelated = CLOSURES[stage]
    modules = {name.removeprefix("histotailor.") for name in closure(f"histotailor.stages.{stage}")}
    assert set(needed) - modules == set()
    assert [name for name in sorted(modules) if name.startswith(unrelated)] == []


def test_a_fingerprint_sees_code_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def code_of(source):
        (tmp_path / f"{(name := f'm{uuid.uuid4().hex}')}.py").write_text(source)
        return _code_of(name)

    first = (
        "def f(x):\n    if x:\n        cause = 'is bad'\n        raise refusal(x, cause)\n    return x + 1"
    )
    reworded = first.replace("'is bad'", "f'{x} is wrong'").replace("cause)", "cause, 'Fix it.')")
    remarked = '"""Module."""\n' + first.replace("x + 1", "(x\n+ 1)  # why")
    assert code_of(first) == code_of(reworded) == code_of(remarked)
    changes = [("+ 1", rest) for rest in ("+ 2", "- 1", "+ 1.0", "+ '1'")] + [
        ("if x", "if not x"),
        ("refusal", "Stop"),
    ]
    assert len({code_of(first), *(code_of(first.replace(*change)) for change in changes)}) == 7


def test_an_installed_task_covers_its_own_package_and_no_other(tmp_path, monkeypatch):
    sources = {
        "lab/__init__": "from .tasks import Turns",
        "lab/tasks": "Turns = 0\nimport other\nfrom lab import losses",
    }
    for name, text in (sources | {"lab/losses": "", "other": ""}).items():
        (file := tmp_path / f"site-packages/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert closure("lab") == {"lab", "lab.tasks", "lab.losses"}


def test_no_label_reaches_masks_tiles_or_pretraining(tmp_path):
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(REPOSITORY / name, tmp_path)
    (tmp_path / ".dvc").mkdir()
    with Repo(str(tmp_path), config={"core": {"no_scm": True, "site_cache_dir": f"{tmp_path}/site"}}) as repo:
        graph = repo.index.graph  # each edge leads to the stage that comes before
        readers = [stage for stage in graph if any("labels.parquet" in dep.def_path for dep in stage.deps)]
        reached = {stage for reader in readers for stage in (reader, *networkx.ancestors(graph, reader))}
        spared = {stage.name.partition("@")[0] for stage in set(graph) - reached}
        assert spared == {"scan", "masks", "tile", "stain", "pretrain"}
        assert spared.isdisjoint(stage.name.partition("@")[0] for stage in reached)
        assert not any(dep.def_path == "data/scan" for stage in graph for dep in stage.deps)


def test_only_pretraining_imports_torch_before_it_has_work_for_it():
    stages = ", ".join(stage for stage in STAGES if stage != "pretrain")
    code = f"import sys; from histotailor.stages import {stages}; from histotailor.commands import predict"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert not {{'torch', 'wandb'}} & set(sys.modules)"], check=True
    )
