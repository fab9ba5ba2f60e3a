"""Studies as users make them: a clone, and one from a wheel that shares only the dependencies."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from dvc_study import edit
from helpers import REPOSITORY, SMALL

from histotailor.study.config import read_yaml

pytestmark = pytest.mark.wheel
SHRUNK = shlex.join([*SMALL, "phantom={patients: 7, size_um: 1024}", "~methods.scratch"])


class Lab:
    """A machine with no git identity, no login, no terminal to ask at, and no way out."""

    def __init__(self, folder):
        self.folder, self.study = folder, folder / "study"
        self.package = Path(sysconfig.get_path("purelib", vars={"base": folder / "venv"})) / "histotailor"
        self.environment = {
            "PATH": os.pathsep.join(map(str, (folder / "venv/bin", Path(sys.executable).parent, os.defpath))),
            "HOME": str(folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "DVC_SITE_CACHE_DIR": str(folder / "site"),
        }
        has_namespaces = not subprocess.run("unshare --net true", shell=True, capture_output=True).returncode
        self.offline = ["unshare", "--net"] * has_namespaces

    def run(self, script, status=0, where=None):
        done = subprocess.run(
            [*self.offline, "sh", "-ec", script],
            cwd=where or self.study,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == bool(status), done.stdout + done.stderr
        return done.stdout + done.stderr

    def repro(self, target=""):
        return set(re.findall(r"Running stage '(.*)'", self.run(f"dvc repro {target}"))) - {"scan"}


def copy_repository(folder):
    """As it stands, with any changes that are not committed."""
    names = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=REPOSITORY, text=True
    )
    for name in names.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)


def require_three_commands(lab, make="make"):
    """After `dvc repro`, and after a kill that has left DVC's list of locks half written."""
    (lab.study / ".dvc/tmp/rwlock").write_text("{")
    assert re.search(r"grid.*finetune.* 0\.\d+", lab.run(f"{make} compare"))
    assert re.search("grid.*finetune", lab.run("dvc exp show --csv"))
    assert "WARNING" not in lab.run("dvc plots show")
    (lab.study / ".dvc/tmp/rwlock").write_text("{")
    (lab.study / "local.yaml").write_text("cluster: {image: histotailor}")
    jobs = re.findall("^kind: Job", lab.run(f"{make} k8s-train DRY=1"), re.M)
    assert len(jobs) == len(read_yaml(lab.study / "dvc.lock")["stages"]) + 2  # the porter and the driver


def test_a_clone_of_the_repository_is_a_study(tmp_path):
    lab = Lab(tmp_path)
    copy_repository(tmp_path / "origin")
    commit = "git init && git add . && git -c user.name=a -c user.email=a@example.org commit --message Start"
    lab.run(f"(cd origin && {commit}) && git clone origin study", where=tmp_path)
    # With this environment in place of a new one, and the clone's own code.
    environment = Path(sys.executable).parents[1]
    make = f"make VENV='{environment}' --old-file='{environment}/.installed'"
    lab.environment["PYTHONPATH"] = str(lab.study / "src")
    lab.run(f"histotailor preset demo {SHRUNK}")
    assert "The model to deploy" in lab.run(f"{make} demo")
    require_three_commands(lab, make)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(folder := tmp_path_factory.mktemp("lab"))
    copy_repository(folder / "source")
    lab.run(f"'{sys.executable}' -m venv venv", where=folder)
    (lab.package.parent / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    lab.run(
        f"'{sys.executable}' -m pip wheel --no-deps --no-build-isolation --no-index ./source", where=folder
    )
    shutil.rmtree(folder / "source")
    lab.run("pip install --no-deps --no-index --ignore-installed histotailor-*.whl", where=folder)
    lab.run(f"histotailor init study {SHRUNK}", where=folder)
    assert "pretrain@grid" in lab.repro()
    return lab


def test_the_wheel_alone_gives_a_report_and_a_row(lab):
    assert (lab.package / "py.typed").exists()
    assert str(lab.package) in lab.run("python -c 'import histotailor; print(histotailor.__file__)'")
    assert "synthetic" in (lab.study / "data/results/report.html").read_text().lower()
    require_three_commands(lab)
    assert set(lab.run("git status --porcelain").split()) == {"A", "dvc.lock", "data/metrics.json"}


@pytest.mark.parametrize(("page", "language"), [("predicting", "sh"), ("python", "python")])
def test_the_manuals_quick_commands_run_as_written(lab, page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / f"docs/{page}.md").read_text(), re.S)
    assert len(blocks) >= 3
    (script := lab.folder / page).write_text("".join(blocks))
    lab.run(f"{language} {'-e' * (language == 'sh')} '{script}'")
    assert "??" not in lab.run("git status --porcelain")


def test_an_upgrade_is_announced_and_reruns_only_what_changed_and_can_keep_the_encoders(lab):
    edit(lab.package / "stages/summary.py", "def run(", "NEW = 1\n\n\ndef run(")
    edit(lab.package / "pretext/grid.py", "class Grid(", "NEW = 1\n\n\nclass Grid(")
    edit(lab.package / "stages/report.py", "def run(", "# A remark.\ndef run(")
    for name in ("laptop", "lung"):
        edit(lab.package / f"template/pipelines/{name}.yaml", "defaults:", "# New.\ndefaults:")
    edit(lab.study / "pipelines/lung.yaml", "defaults:", "# Mine.\ndefaults:")

    told = lab.run("dvc repro", status=1)
    assert "has other code for summary, pretrain@grid." in told and "--keep-encoders" in told
    assert "will rerun summary, and" in lab.run("histotailor upgrade --keep-encoders")
    assert "# New." in (lab.study / "pipelines/laptop.yaml").read_text()
    assert "# Mine." in (lab.study / "pipelines/lung.yaml").read_text()
    assert lab.repro() == {"summary"}

    edit(lab.package / "pretext/grid.py", "NEW = 1", "NEW = 2")
    assert "will rerun pretrain@grid, and" in lab.run("histotailor upgrade")
    assert lab.repro("pretrain") == {"pretrain@grid"}
