"""Packing a reply's audio off the event loop: on a thread or, beside a GPU, in a process."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import BinaryIO

from tonearm.audio.clip import Audio
from tonearm.audio.packing import Packer
from tonearm.server.threads import in_thread
from tonearm.workers import Worker

Pack = Callable[[Audio | None], Awaitable[bytes]]  # None ends the stream.

_threads = ThreadPoolExecutor(os.cpu_count(), "tonearm-encoder")
_streams: dict[Worker, int] = {}  # that each has in hand
_numbers = itertools.count()
_packers: dict[int, Packer] = {}  # in a worker


@contextmanager
def worker_processes(count: int) -> Iterator[None]:
    for _ in range(count):
        _hire()
    try:
        yield
    finally:
        while count and _streams:
            _streams.popitem()[0].shutdown()


@asynccontextmanager
async def packing(format: str, rate: int, file: BinaryIO | None = None) -> AsyncIterator[Pack]:
    """Gives the bytes that each chunk adds, as `Packer` does."""
    if _streams and not file and format not in ("pcm", "wav"):
        with _in_worker(format, rate) as pack:
            yield pack
        return

    async def pack_here(chunk: Audio | None) -> bytes:
        step = partial(packer.add, chunk) if chunk else packer.finish
        # Plain samples cost less than the way to a thread and back.
        return step() if format == "pcm" else await in_thread(step, pool=_threads)

    with Packer(format, rate, file) as packer:
        yield pack_here


@contextmanager
def _in_worker(format: str, rate: int) -> Iterator[Pack]:
    worker, number = min(_streams, key=_streams.__getitem__), next(_numbers)
    if not worker.is_alive:
        del _streams[worker]
        worker.shutdown()
        worker = _hire()
    _streams[worker] += 1
    try:
        yield lambda chunk: asyncio.wrap_future(worker.submit(_pack, number, format, rate, chunk))
    finally:
        if worker in _streams:
            _streams[worker] -= 1
            worker.submit(_drop, number)


def _hire() -> Worker:
    _streams[worker := Worker()] = 0
    worker.submit(_pack, -1, "mp3", 24_000, None)  # This loads the codecs.
    return worker


def _pack(number: int, format: str, rate: int, chunk: Audio | None) -> bytes:
    if number not in _packers:
        _packers[number] = Packer(format, rate)
    return _packers[number].add(chunk) if chunk else _packers.pop(number).finish()


def _drop(number: int) -> None:
    if packer := _packers.pop(number, None):
        packer.finish()
