"""What checking the caches adds to a warm start.

    python benchmarks/cache_checks.py MODEL

Run it twice, since the first run fills the caches.
"""

import time
from pathlib import Path

import click

import tonearm
from tonearm import caches


@click.command()
@click.argument("model")
def main(model):
    checksum, sizes, costs = caches._checksum, [], []

    def timed(path, data):
        start = time.thread_time()
        result = checksum(path, data)
        costs.append(time.thread_time() - start)
        sizes.append(Path(path).stat().st_size)
        return result

    caches._checksum = timed
    start = time.process_time()
    tonearm.load(model, device="cpu").close()
    click.echo(
        f"{len(sizes)} files of {sum(sizes) / 1e6:.0f} MB were checked in {sum(costs):.3f} s, "
        f"of the {time.process_time() - start:.2f} s of CPU time that loading took."
    )


if __name__ == "__main__":
    main()
