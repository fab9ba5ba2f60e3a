import subprocess

import pytest
from helpers import REPOSITORY

from histotailor.commands.init import init
from histotailor.problems import InputError
from histotailor.study.config import read_yaml


def tracked(folder):
    return subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD"], cwd=folder, text=True
    ).split()


def test_a_study_has_the_repositorys_own_files_and_git_gets_none_of_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (labels := tmp_path / "my labels: #1.csv").write_text("path,label\n")
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "add", "."], check=True)
    init(tmp_path, "laptop", {"labels": labels.relative_to(tmp_path)}, ["seed=3"])
    params = read_yaml(tmp_path / "params.yaml")
    assert (params["cohort"]["labels"], params["cohort"]["slides"], params["seed"]) == (str(labels), None, 3)
    for name in (
        "dvc.yaml",
        ".dvc/config",
        ".gitignore",
        "data/.gitignore",
        "k8s/jobs.yaml",
        "pipelines/gpu.yaml",
    ):
        assert (tmp_path / name).read_bytes() == (REPOSITORY / name).read_bytes()
        assert name in tracked(tmp_path)
    assert "labels:" not in tracked(tmp_path)


@pytest.mark.parametrize(
    ("mine", "preset", "overrides", "message"),
    [
        ("Makefile", "demo", [], "already has Makefile"),
        ("k8s", "demo", [], "k8s.*cannot be written"),
        ("notes", "lapto", [], "Choose one of: compare, demo, fast, gpu, laptop"),
        ("notes", "demo", ["sed=1"], "Did you mean 'seed'"),
    ],
)
def test_a_refusal_writes_no_file(tmp_path, mine, preset, overrides, message):
    (tmp_path / mine).write_text("mine")
    with pytest.raises(InputError, match=message):
        init(tmp_path, preset, {}, overrides)
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["mine"]
