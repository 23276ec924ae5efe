"""How long a warm Piper voice takes to load, and what loading and closing it leaves in memory.

python benchmarks/piper_cycles.py [CYCLES]
"""

import statistics
import sys
import time

import psutil

import tonearm
from tonearm.catalog.published import DEFAULT_PIPER

TEXT = "The tide was out, and the boats lay still in the harbour. " * 4


def main(cycles: int) -> None:
    process, loads, sizes = psutil.Process(), [], []
    for _ in range(cycles):
        began = time.perf_counter()
        with tonearm.load(DEFAULT_PIPER) as speaker:
            loads.append(time.perf_counter() - began)
            speaker.speak(TEXT)
        sizes.append(process.memory_info().rss / 1e6)
    print(f"load: {loads[0]:.2f} s at first, then {statistics.median(loads[1:]):.2f} s")
    print(f"closed: {sizes[0]:.0f} MB at first, {sizes[-1]:.0f} at last, {max(sizes):.0f} at most")
    print(f"threads left: {process.num_threads()}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 24)
