"""What there is to say about a user's input: a guess that was made, or a part that was left out.

A notice may quote the user's text or name their file, so it goes to whoever asked for the work.
Only when nobody is collecting them is it logged, which is how the command prints it.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

_collector: ContextVar[list[str] | None] = ContextVar("collector", default=None)
_copies: ContextVar[tuple[list[str], ...]] = ContextVar("copies", default=())


def tell(message: str) -> None:
    """Give a whole sentence. A list holds each one once, however often it is told."""
    collector = _collector.get()
    is_new = not any(message in found for found in _copies.get())
    for found in (*_copies.get(), collector):
        if found is not None and message not in found:
            found.append(message)
    if collector is None and is_new:
        log.warning("%s", message)


@contextmanager
def collected() -> Iterator[list[str]]:
    """Gather the block's notices in a list. They go nowhere else."""
    found: list[str] = []
    with _set(_collector, found), _set(_copies, ()):
        yield found


@contextmanager
def copied() -> Iterator[list[str]]:
    """List the block's notices, to put on its result. They still go where they would have gone."""
    found: list[str] = []
    with _set(_copies, (*_copies.get(), found)):
        yield found


def take() -> list[str]:
    """Remove and return what has been collected so far, to pass it on while the work continues."""
    collector = _collector.get() or []
    taken = collector.copy()
    del collector[: len(taken)]  # Another thread may have added more meanwhile.
    return taken


def carried(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a function for another thread, so that its notices go where the caller's do."""
    context = copy_context()

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)  # Threads cannot share one.

    return run


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
