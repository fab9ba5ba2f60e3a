"""Kills a small study at random moments, and fills its disk in each stage: python benchmarks/faults.py

Every study must end with the scores of an unbroken run, and keep all that was finished. Filling the disk
mounts a small tmpfs, which takes root.
"""

import compileall
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import typer

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from dvc_study import call, environment, succeed, track_with_dvc
from helpers import make_study

from histotailor.phantom.cohort import write_cohort
from histotailor.phantom.settings import PhantomSettings
from histotailor.study.repair import repair_dvc

SCORES = "data/results/scores.csv"


def entries(study):
    """Each finished slide, encoder and fit, with the time at which it was made."""
    return {path: path.stat().st_mtime_ns for path in study.glob(".store/*/[!.]*") if len(path.name) == 32}


def mend(study):
    """As the `make` targets do. It acts, and says so, only if DVC has left a file half written."""
    with chdir(study):
        repair_dvc()


def killed(template, study, stages, kills, rng):
    """Kills `dvc repro` a random time into each of some random stages. Returns where it was each time."""
    shutil.copytree(template, study)
    places, kept = [], {}
    for target in sorted(rng.choices(range(len(stages)), k=kills)):
        process = subprocess.Popen(
            ["dvc", "repro"],
            cwd=study,
            env=environment(study),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # which a background job ignores
        )
        started = (found[1] for line in process.stdout if (found := re.match("Running stage '(.*)'", line)))
        if not (place := next((name for name in started if name in stages[target:]), None)):
            assert process.wait() == 0
            break
        time.sleep(rng.uniform(0, 9 if place.startswith(("pretrain", "finetune", "label")) else 2))
        os.killpg(process.pid, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
        places.append([place, *re.findall("Running stage '(.*)'", process.stdout.read())][-1])
        process.wait()
        mend(study)
        assert entries(study).items() >= kept.items(), "finished work was done again"
        kept = entries(study)
    succeed(study, "dvc", "repro")
    assert entries(study).items() >= kept.items(), "finished work was done again"
    return places


def filled(template, disk, stages, rng):
    study = shutil.copytree(template, disk / "study")
    compileall.compile_dir(study / "src", quiet=1)  # as an install does
    (disk / "site").symlink_to(template.parent / "site")  # DVC's database, which would fail before any stage
    for stage in stages:
        with (disk / "ballast").open("wb") as ballast:
            os.posix_fallocate(
                ballast.fileno(), 0, shutil.disk_usage(disk).free - rng.choice([12, 24, 40]) * 1024
            )
        result = call(study, "dvc", "repro", "--single-item", stage)
        (disk / "ballast").unlink()
        mend(study)
        said = [line for line in result.stdout.splitlines() if re.match("error|ERROR", line)]
        assert "Traceback" not in result.stdout, result.stdout
        print(
            f"  {stage}: {said[0][:90] if result.returncode else 'it needed less room than was left'}",
            flush=True,
        )
        succeed(study, "dvc", "repro", "--single-item", stage)
    return study


def main(kills: int = 30, kills_per_study: int = 15, fill: bool = True, seed: int = 0) -> None:
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cohort(folder / "lab", PhantomSettings(patients=7, size_um=1024), workers=2)
        cohort = [f"cohort.slides={folder}/lab/slides.csv", f"cohort.labels={folder}/lab/annotations"]
        template = make_study(folder / "template", *cohort, "pretrain.samples=2048", "finetune.samples=512")
        track_with_dvc(template)
        unbroken = shutil.copytree(template, folder / "unbroken")
        stages = re.findall(r"Running stage '(.*)'", succeed(unbroken, "dvc", "repro"))
        expected = (unbroken / SCORES).read_bytes()

        while kills > 0:
            study = folder / f"killed-{kills}"
            places = killed(template, study, stages, min(kills, kills_per_study), rng)
            assert (study / SCORES).read_bytes() == expected
            print(f"The same scores after {len(places)} kills, in: {', '.join(places)}", flush=True)
            kills -= len(places)
        if fill:
            (disk := folder / "disk").mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk], check=True)
            try:
                assert (filled(template, disk, stages, rng) / SCORES).read_bytes() == expected
                print("The same scores after a full disk in each stage.")
            finally:
                subprocess.run(["umount", disk], check=True)


if __name__ == "__main__":
    typer.run(main)
