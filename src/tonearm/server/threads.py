"""Calling the library's blocking functions from the event loop, and stopping them."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from tonearm import notices
from tonearm.errors import Error

T = TypeVar("T")
# These mostly wait for a scheduler, and start only as needed. The request limits bound them.
WAITERS = ThreadPoolExecutor(8192, "tonearm-request")


class CancellableProgress:
    """A `progress` callback that notes how far the work is, and ends it once `stop` is called."""

    def __init__(self) -> None:
        self.told: tuple[Any, ...] = ()
        self.is_stopped = False

    def __call__(self, *told: Any) -> None:
        self.told = told
        if self.is_stopped:
            raise Error("The request was cancelled.")

    def stop(self) -> None:
        self.is_stopped = True


async def in_thread(
    work: Callable[[], T],
    stop: Callable[[], None] = lambda: None,
    pool: ThreadPoolExecutor = WAITERS,
) -> T:
    """If cancelled, this waits for the work to stop, so that what it uses can then be closed."""
    future = pool.submit(notices.carried(work))
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        stop()
        with suppress(Exception):
            await asyncio.wrap_future(future)
        raise
    finally:
        del future  # Its error refers to this frame, and the cycle would keep the work's audio.


async def detached(work: Callable[[], T]) -> T:
    """On a thread that nothing waits for, not even the exit: a download cannot be interrupted."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=notices.carried(run), name="tonearm-loader", daemon=True).start()
    return await asyncio.wrap_future(future)


async def with_progress(work: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """For a function that takes `progress`."""
    on_progress = CancellableProgress()
    return await in_thread(
        partial(work, *arguments, progress=on_progress, **options), on_progress.stop
    )


async def from_thread(
    items: Generator[T, None, None], stop: Callable[[], None]
) -> AsyncGenerator[T, None]:
    try:
        while (item := await in_thread(partial(next, items, None), stop)) is not None:
            yield item
    finally:
        await in_thread(items.close)


async def first_of(*works: Awaitable[object]) -> None:
    """Ends when one of them does, once the others have been cancelled and have stopped."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
