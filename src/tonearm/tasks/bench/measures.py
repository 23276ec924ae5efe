"""What every benchmark needs: new words, medians, and peak memory."""

import random
import statistics
import sys
from collections.abc import Callable

Figures = dict[str, float]
VOCABULARY = """
    the of and a to in was he that it his her with as had for she on at by from they we this
    river morning window letter garden market harbour evening silence promise journey kitchen
    walked carried opened waited answered remembered listened followed quiet narrow distant
    yellow ordinary mountain neighbour afternoon yesterday suddenly together through between
"""


def words(count: int) -> str:
    return " ".join(random.choices(VOCABULARY.split(), k=count)).capitalize()


def medians(runs: int, measure: Callable[[], Figures]) -> Figures:
    """After one more run, which warms up."""
    names = measure()
    samples = [measure() for _ in range(runs)]
    return {name: statistics.median(sample[name] for sample in samples) for name in names}


def peak_gigabytes(gpu: str | None) -> float:
    if gpu:
        import torch

        from tonearm.runtime.cuda_memory import mapped

        return (torch.cuda.max_memory_reserved(gpu) + mapped.total()) / 1e9
    if sys.platform == "win32":
        import psutil

        return float(psutil.Process().memory_info().peak_wset) / 1e9
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
