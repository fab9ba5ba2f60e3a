"""A training's state, saved every few minutes and when the process is asked to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from histotailor.store import atomic_path
from histotailor.terminal import console
from histotailor.training.device import Device

SECONDS = 120
STOPS = (signal.SIGTERM, signal.SIGINT)

Metrics = dict[str, float]


@dataclass
class Progress:
    step: int = 0  # within the epoch
    totals: dict[str, Tensor] = field(default_factory=dict)  # of the epoch's metrics so far
    history: list[Metrics] = field(default_factory=list)
    best: dict[str, Tensor] | None = None

    def epochs_since_best(self) -> int:
        losses = [epoch["validation_loss"] for epoch in self.history]
        return len(losses) - 1 - int(np.argmin(losses))


class Checkpoint:
    """`parts` each have a state_dict. With no path, nothing is saved."""

    def __init__(self, path: Path | None, parts: dict[str, Any], device: Device) -> None:
        self.path, self.parts, self.device = path, parts, device
        self._saved_at, self._stop = time.monotonic(), 0

    def restore(self) -> Progress:
        if not self.path or not self.path.exists():
            return Progress()
        state = torch.load(self.path, map_location=self.device.torch_device, weights_only=True)
        for name, part in self.parts.items():
            if state[name]:  # a scaler saved on other hardware may be empty
                part.load_state_dict(state[name])
        progress = Progress(**state["progress"])
        if self.device.ranks.is_main:
            console.print(f"Resuming at step {progress.step} of epoch {len(progress.history) + 1}.")
        return progress

    @contextmanager
    def delaying_stops(self) -> Iterator[None]:
        """An eviction or Ctrl-C waits for the next `save_if_due`, so that no step is lost."""
        catches = self.path and threading.current_thread() is threading.main_thread()
        handlers = {number: signal.signal(number, self._note) for number in STOPS if catches}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._stop:
            raise SystemExit(128 + self._stop)

    def save_if_due(self, progress: Progress) -> None:
        """Saves, if it is time to. The other ranks go on until the leader has saved and gone."""
        if not (self.path and self.device.ranks.is_main):
            return
        if (stop := self._stop) or time.monotonic() - self._saved_at > SECONDS:
            with atomic_path(self.path) as draft, draft.open("wb") as file:
                torch.save(
                    {name: part.state_dict() for name, part in self.parts.items()}
                    | {"progress": vars(progress)},
                    file,
                )
            self._saved_at = time.monotonic()
        if stop:
            raise SystemExit(128 + stop)

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _note(self, number: int, _: object) -> None:
        self._stop = number
