"""How many threads are worth starting."""

from functools import cache


@cache
def usable_cores() -> int:
    """Physical cores, or fewer if the process's affinity or its container's quota says so."""
    from joblib import cpu_count

    return int(min(cpu_count(), cpu_count(only_physical_cores=True)))
