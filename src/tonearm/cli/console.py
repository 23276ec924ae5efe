"""Messages and progress, which go to standard error, and options that commands share."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

device_option = click.option("--device", help="cpu, cuda, cuda:1 or mps.  [default: the best one]")
weights_option = click.option("--weights", help="bf16 or fp32.  [default: bf16 if the GPU has it]")


class StandardErrorHandler(logging.Handler):
    """Looks the stream up for each message, because a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function of the share that is done. Work that is done in one step shows no bar."""
    bar: Any = None

    def update(share: float) -> None:
        nonlocal bar
        if bar is None and share < 1 and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True)
            bar = stack.enter_context(Progress(console=console, redirect_stdout=False))
            bar.add_task(label, total=1)
        if bar:
            bar.update(bar.task_ids[0], completed=share)

    with ExitStack() as stack:
        yield update
