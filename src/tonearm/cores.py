"""How many threads are worth starting. joblib knows, but importing it slows Piper by a fifth."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
QUOTAS = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]  # cgroup v2, and v1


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
