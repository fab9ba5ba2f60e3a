"""What is wrong with a user's input, in words that say how to put it right."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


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
