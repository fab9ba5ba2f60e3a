"""Settings of the whole process that make it faster. The commands take them, and a notebook is left alone."""

import atexit
import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def tune() -> None:
    # Importing torch makes a million objects, and searching them for garbage adds a second to every stage.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # glibc returns each large array to the kernel, and getting it back costs a third of a CPU's training.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        # For the workers that cut tiles.
        os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(256 << 20))
        os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
