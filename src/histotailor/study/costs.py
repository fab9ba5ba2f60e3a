"""How long each piece of pretraining took. A stored piece keeps the time of the run that made it."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from histotailor.store import Store, atomic_path
from histotailor.study import paths
from histotailor.training.hardware import Hardware


class Cost(BaseModel):
    minutes: float = 0  # on the clock
    hardware: str = ""  # such as "2 CPU cores"

    @classmethod
    def of(cls, folders: Iterable[Path]) -> Self:
        """The sum over the folders that record one."""
        files = (folder / paths.COST for folder in folders)
        costs = [cls.model_validate_json(file.read_bytes()) for file in files if file.exists()]
        kinds = dict.fromkeys(cost.hardware for cost in costs if cost.hardware)
        return cls(minutes=sum(cost.minutes for cost in costs), hardware=" and ".join(kinds))

    def save(self, folder: Path) -> None:
        with atomic_path(folder / paths.COST) as draft:
            draft.write_text(self.model_dump_json() + "\n")


def timed_entry(store: Store, key: object, build: Callable[[Path], object], hardware: Hardware) -> Path:
    """Like `store.resumable`, with the entry's cost in it. Attempts that were asked to stop count too."""
    earlier = store.entry(key).with_suffix(".seconds")

    def timed_build(folder: Path) -> None:
        start = time.monotonic() - (float(earlier.read_text()) if earlier.exists() else 0)
        try:
            build(folder)
        except (KeyboardInterrupt, SystemExit):
            with atomic_path(earlier) as draft:
                draft.write_text(str(time.monotonic() - start))
            raise
        Cost(minutes=(time.monotonic() - start) / 60, hardware=_described(hardware)).save(folder)
        earlier.unlink(missing_ok=True)

    return store.resumable(key, timed_build)


def _described(hardware: Hardware) -> str:
    count, unit = (
        (hardware.workers, "CPU core") if hardware.is_cpu else (hardware.device.ranks.world_size, "GPU")
    )
    return f"{count} {unit}{'s' * (count > 1)}"
