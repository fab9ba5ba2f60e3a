"""Messages and progress bars."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from rich.console import Console

from histotailor.problems import Problem, condensed

T = TypeVar("T")

# Markup is off because file and class names are the user's text.
_console = partial(Console, markup=False, emoji=False, highlight=False, soft_wrap=True)
console, errors = _console(), _console(stderr=True)

SHOWN = 20
FIRST_LINE_SECONDS, LONGEST_SILENCE_SECONDS = 10, 60


def report(problems: Iterable[Problem], most: int | None = SHOWN) -> None:
    problems = condensed(problems)
    for problem in problems[:most]:
        if problem.blocks:
            errors.print(f"error: {problem}", style="red")
        else:
            console.print(f"note: {problem}", style="yellow")
    if most and len(problems) > most:
        console.print(f"... and {len(problems) - most} more. `histotailor check` lists them all.")


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts work done. A terminal gets a bar, and a pipe a line now and then."""
    if console.is_terminal:
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        heading = TextColumn("{task.description}", markup=False)
        counter = TextColumn(f"{{task.completed:,.0f}} of {total:,} {unit}")
        columns = (heading, BarColumn(), counter, TimeRemainingColumn())
        with Progress(*columns, console=console, transient=True, speed_estimate_period=300) as bar:
            yield partial(bar.advance, bar.add_task(title, total=total))
        return
    done, started = 0, time.monotonic()
    next_line = started + FIRST_LINE_SECONDS

    def advance(count: int) -> None:
        nonlocal done, next_line
        done, now = done + count, time.monotonic()
        if now >= next_line and 0 < done < total:
            left = duration((now - started) * (total - done) / done)
            console.print(f"{title}: {done:,} of {total:,} {unit}, about {left} left")
            next_line = now + min(max(now - started, FIRST_LINE_SECONDS), LONGEST_SILENCE_SECONDS)

    yield advance


def track(items: Iterable[T], title: str, total: int, unit: str) -> Iterator[T]:
    """Yields the items, and shows the progress through them."""
    with progress(title, total, unit) as advance:
        for item in items:
            yield item
            advance(1)


def duration(seconds: float) -> str:
    """Such as "40 s", "12 min" or "3.5 h"."""
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"
