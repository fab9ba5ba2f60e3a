"""What is wrong with a user's input, in words that say how to put it right."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

MOST_ALIKE, MOST_PLACES = 4, 20


@dataclass(frozen=True)
class Problem:
    where: str | Path  # a file, or a key of params.yaml
    cause: str
    fix: str = ""
    blocks: bool = True

    def __str__(self) -> str:
        stop = "" if self.cause.endswith((".", "?")) else "."
        return f"{self.where}: {self.cause}{stop} {self.fix}".rstrip()


class InputError(Exception):
    """Problems that stop a run. The command line prints them without a traceback."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def refusal(where: str | Path, cause: str, fix: str = "") -> InputError:
    return InputError(Problem(where, cause, fix))


def some_of(names: Iterable[object], most: int = 3) -> str:
    """For a message: "a, b, c and 7 more"."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def condensed(problems: Iterable[Problem]) -> list[Problem]:
    """Drops duplicates, and merges many problems of one cause into one that lists the others' places."""
    by_cause = defaultdict(list)
    for problem in dict.fromkeys(problems):
        without_names = re.sub(r"'[^']*'|\S*[\d/.]\S*", "", problem.cause)
        by_cause[problem.blocks, without_names, problem.fix].append(problem)
    result = []
    for first, *others in by_cause.values():
        if len(others) < MOST_ALIKE:
            result += [first, *others]
            continue
        places = [_place(other, first) for other in others]
        more = f"The same goes for {len(others):,} more: {some_of(dict.fromkeys(places), MOST_PLACES)}."
        result.append(replace(first, fix=f"{first.fix} {more}".strip()))
    return result


def _place(problem: Problem, first: Problem) -> str:
    """What sets a problem apart from the first of its kind: its file or line, and any name that it quotes."""
    table = str(first.where).rpartition(", line ")[0]
    place = str(problem.where).removeprefix(f"{table}, ") * (problem.where != first.where)
    names = [name for name in re.findall("'[^']*'", problem.cause) if name not in first.cause]
    return " ".join([place, *names]).strip() or problem.cause


class Problems(list[Problem]):
    """Gathers problems, so that one pass reports them all."""

    def block(self, where: str | Path, cause: str, fix: str = "") -> None:
        self.append(Problem(where, cause, fix))

    def note(self, where: str | Path, cause: str, fix: str = "") -> None:
        self.append(Problem(where, cause, fix, blocks=False))

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.extend(error.problems)

    def blocking(self) -> list[Problem]:
        return list(dict.fromkeys(problem for problem in self if problem.blocks))

    def stop_if_blocked(self) -> None:
        if blocking := self.blocking():
            raise InputError(*blocking)
