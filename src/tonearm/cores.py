"""The cores and memory that this process may use. Importing joblib would slow Piper by a fifth."""

import ctypes
import gc
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
QUOTAS = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]  # cgroup v2, and v1
MEMORY_LIMITS = "memory.max", "memory/memory.limit_in_bytes"
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # of glibc's `mallopt`


@cache
def usable_cores() -> int:
    """Physical cores, or fewer if the process's affinity or its container's quota says so."""
    import psutil

    limits = [psutil.cpu_count(logical=False), os.cpu_count()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for names in QUOTAS:
        with suppress(OSError, ValueError):  # With no quota, it reads "max" or -1.
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            limits.append(math.ceil(quota / period))
    return min(filter(None, limits), default=1)


def usable_bytes() -> int:
    """The machine's memory, or less if the process's container says so."""
    import psutil

    limits: list[int] = [psutil.virtual_memory().total]
    for name in MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int((CGROUP / name).read_text()))
    return min(limits)


def return_free_memory() -> None:
    """glibc keeps what was freed, in a heap for each thread that used it."""
    _call_glibc("malloc_trim", 0)


@contextmanager
def returning_memory() -> Iterator[None]:
    """Around the closing of a model. The end of a thread's heap is only ever given back as it is
    freed, and only past a threshold that rises to 64 MB.
    """
    _call_glibc("mallopt", TRIM_THRESHOLD, 0)
    try:
        yield
        gc.collect()
        return_free_memory()
    finally:  # Once set, the thresholds stop adapting, so leave them where they would end up.
        _call_glibc("mallopt", TRIM_THRESHOLD, 64 << 20)
        _call_glibc("mallopt", MMAP_THRESHOLD, 32 << 20)


def _call_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no such functions, and keeps little.
            getattr(ctypes.CDLL(None), function)(*arguments)
