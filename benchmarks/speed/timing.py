"""Runs each contestant in a process of its own, in turns, and prints the ratios."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HERE = Path(__file__).absolute().parent
PEERS = Path(os.environ.get("PEERS", ".peers")).absolute() / "bin/python"
QUIET = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "DVC_NO_ANALYTICS": "1"}


class Result(NamedTuple):
    count: int
    seconds: float
    output: Any = None  # what must agree with histotailor's


def command(*arguments: object, folder: Path | None = None, **variables: str) -> tuple[float, str]:
    """Its seconds, start-up included, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, arguments)),
        cwd=folder,
        env=os.environ | QUIET | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stdout[-2000:]}{done.stderr[-3000:]}")
    return time.perf_counter() - start, done.stdout


def cpu_seconds(run: Callable[[], object]) -> float:
    """The CPU time of the processes that `run` starts."""
    before = os.times()
    run()
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def call(function: str, *arguments: object, before: tuple[object, ...] = ()) -> Result:
    """Calls MODULE.FUNCTION, which returns a `Result`. If its seconds are 0, the whole process is timed."""
    module, name = function.split(".")
    code = (
        f"import json, sys, {module}; print(); print(json.dumps({module}.{name}(*json.loads(sys.argv[1]))))"
    )
    python, offline = (PEERS, {"HF_HUB_OFFLINE": "1"}) if module == "peers" else (sys.executable, {})
    seconds, printed = command(
        *before, python, "-c", code, json.dumps(arguments, default=str), folder=HERE, **offline
    )
    result = Result(*json.loads(printed.splitlines()[-1]))
    return result._replace(seconds=result.seconds or seconds)


def race(
    title: str,
    contestants: dict[str, Callable[[], Result]],
    repeats: int,
    gap: Callable[[Any, Any], float] | None = None,
    largest_gap: float = 0,
) -> None:
    """The first contestant is histotailor. `gap` says how far another's output is from its."""
    turns = [[run() for run in contestants.values()] for _ in range(repeats)]
    rates = np.array([[result.count / result.seconds for result in turn] for turn in turns])
    print(f"\n{title}")
    for number, (name, result) in enumerate(zip(contestants, turns[0], strict=True)):
        line = f"  {name:34}{np.median(rates[:, number]):9.1f}/s of {result.count:6}"
        if number:
            ratios = rates[:, 0] / rates[:, number]
            line += f"  ours is {np.median(ratios):.2f}× ({ratios.min():.2f} to {ratios.max():.2f})"
        if number and gap and result.output is not None:
            line += f", outputs differ by {(found := gap(turns[0][0].output, result.output)):.3g}"
            if not found <= largest_gap:
                sys.exit(f"{line}, and the most allowed is {largest_gap}")
        print(line, flush=True)


def clock(title: str, run: Callable[[], float], repeats: int) -> None:
    seconds = [run() for _ in range(repeats)]
    print(f"\n{title}\n  {np.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})", flush=True)
