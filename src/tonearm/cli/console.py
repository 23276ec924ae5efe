"""Messages and progress, which go to standard error, and options that commands share."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tonearm.errors import Error
from tonearm.files import user_path

if TYPE_CHECKING:
    from tonearm.contracts.checkpoint import LoadOptions

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
FILE_METAVARS = ("FILE", "PATH", "AUDIO", "IMAGE", "TAKE")


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


device_option = click.option("--device", help="cpu, cuda, cuda:1 or mps.  [default: the best one]")
weights_option = click.option(
    "--weights", help="fp32, bf16, int8 or int4.  [default: int8 on a CPU, bf16 on a GPU]"
)
kv_cache_option = click.option(
    "--kv-cache", help="fp32 or bf16.  [default: bf16, unless the weights are fp32]"
)
load_options = together(device_option, weights_option, kv_cache_option)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace files of yours that have a name tonearm chose."
)
cue_options = together(
    click.option("--width", type=int, help="Characters in a subtitle's line.  [default: 42]"),
    click.option("--lines", type=int, help="Lines in a subtitle.  [default: 2]"),
    click.option("--seconds", type=float, help="The longest that a subtitle stays.  [default: 7]"),
)


def refuse_repeats(command: click.Command) -> None:
    """Click would drop all but the last file, format or track. Only -o is commonly overridden."""

    def only(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
        if len(set(values)) > 1:
            raise Error(f"Give {option.opts[-1]} only once.")
        return values[0] if values else None

    for option in command.params:
        is_file = option.metavar in FILE_METAVARS and option.name != "output"
        is_single = isinstance(option, click.Option) and not option.multiple
        if is_single and (is_file or option.name in ("format", "track")):
            option.multiple, option.callback = True, only


def pop_given(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := options.pop(name, None)) is not None}


def pop_load_options(options: dict[str, Any]) -> "LoadOptions":
    from tonearm.contracts.checkpoint import LoadOptions

    return LoadOptions(**pop_given(options, "device", "weights", "kv_cache"))


def model_files(model: str | None) -> list[Path]:
    """Of a model that is given by its path. They are inputs too."""
    from tonearm.catalog.resolve import resolve

    return resolve(model).user_files() if model and os.path.lexists(user_path(model)) else []


class StandardErrorHandler(logging.Handler):
    """Looks the stream up for each message, because a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """Gives a function of a stage's name and the share of it that is done.

    A terminal gets a bar for each stage, unless it is done in one step.
    """
    bars: Any = None
    tasks: dict[str, Any] = {}

    def update(stage: str, share: float) -> None:
        nonlocal bars
        if bars is None and share < 1 and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            bars = stack.enter_context(
                Progress(console=Console(stderr=True), redirect_stdout=False)
            )
        if bars:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage.capitalize(), total=1)
            bars.update(tasks[stage], completed=share)

    with ExitStack() as stack:
        yield update


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
