"""What runs in the porter, a small pod through which a laptop reaches the cluster's volume.

It imports only the standard library, so that each call starts at once.
"""

import json
import shutil
import signal
import sys
import tarfile
import tempfile
import time
from pathlib import Path

VOLUME = Path("/data")
RUNS = VOLUME / "runs"
CACHE = VOLUME / "cache"
STATE, LOG = "state.json", "logs/run.log"
IDLE_SECONDS = 300
FOLLOW_SECONDS = 5


def _heartbeat_file() -> Path:
    return Path(tempfile.gettempdir(), "porter")


def idle() -> None:
    """Keeps the pod alive until it has been unused for IDLE_SECONDS, so a killed client leaves no pod."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while time.time() - _heartbeat_file().stat().st_mtime < IDLE_SECONDS:
        time.sleep(5)


def _read_input(size: str) -> bytes:
    """Reads `size` bytes of standard input. Older clusters cannot signal where the input ends."""
    return sys.stdin.buffer.read(int(size))


def receive(run: str, size: str) -> None:
    """Unpacks a tar file from standard input as the run's folder, atomically."""
    draft = RUNS / f".{run}"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    with tempfile.TemporaryFile(dir=RUNS) as file:
        while (remaining := int(size) - file.tell()) and (
            data := sys.stdin.buffer.read(min(remaining, 1 << 20))
        ):
            file.write(data)
            _heartbeat_file().touch()
        if remaining:
            sys.exit("the upload was cut short")
        file.seek(0)
        with tarfile.open(fileobj=file) as archive:
            archive.extractall(draft, filter="data")
    if not (RUNS / run).exists():
        draft.rename(RUNS / run)


def send(size: str) -> None:
    """Reads a JSON list of paths from standard input, and writes a tar file of those that exist."""
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", bufsize=1 << 20, dereference=True) as archive:
        for name in json.loads(_read_input(size)):
            _heartbeat_file().touch()
            if (VOLUME / name).exists():
                archive.add(VOLUME / name, name)


def _state(run: str) -> dict[str, object]:
    return json.loads((RUNS / run / STATE).read_bytes())


def follow(run: str, offset: str) -> None:
    """Writes the run's state as one line, then its log from `offset`, once there is news or after a while."""
    log, deadline = RUNS / run / LOG, time.monotonic() + FOLLOW_SECONDS
    if not log.exists():
        sys.exit(f"there is no run '{run}'")
    while (state := _state(run))["state"] == "running" and time.monotonic() < deadline:
        time.sleep(0.5)
        if log.stat().st_size > int(offset):
            break
    with log.open("rb") as file:
        file.seek(int(offset))
        sys.stdout.buffer.write(json.dumps(state).encode() + b"\n" + file.read())


def runs() -> None:
    print(
        json.dumps(
            {file.parent.name: _state(file.parent.name) for file in sorted(RUNS.glob(f"[!.]*/{STATE}"))}
        )
    )


def remove(run: str) -> None:
    shutil.rmtree(RUNS / run)


if __name__ == "__main__":
    _heartbeat_file().touch()
    globals()[sys.argv[1]](*sys.argv[2:])
