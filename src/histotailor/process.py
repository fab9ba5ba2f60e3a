"""Settings that make a command's process faster, and work shared among processes."""

import atexit
import ctypes
import gc
import multiprocessing
import platform
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any, TypeVar

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
PR_SET_PDEATHSIG = 1
T = TypeVar("T")
_job: Callable[[Any], object]  # in a worker


def tune() -> None:
    """The commands call this, and a notebook is left alone."""
    # Importing torch makes a million objects, and searching them for garbage adds a second to every stage.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # glibc returns each large array to the kernel, and getting it back costs a third of a CPU's training.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)


def in_processes(job: Callable[[T], object], items: Sequence[T], processes: int) -> Iterator[None]:
    """Calls `job` on each item, and yields whenever one is finished.

    The workers are forked, since importing the libraries again would take longer than a small slide does.
    """
    if processes == 1:
        for item in items:
            job(item)
            yield
        return
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start_worker, (job,)) as pool:
        try:
            for future in as_completed([pool.submit(_run_job, item) for item in items]):
                yield future.result()
        except BaseException:  # the pool would finish every item before it let the error through
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _start_worker(job: Callable[[Any], object]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if platform.system() == "Linux":  # end with the parent, even if that is killed
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _run_job(item: object) -> None:
    _job(item)
