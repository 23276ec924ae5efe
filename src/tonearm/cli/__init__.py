"""The `tonearm` command. Each command imports what it needs when it runs."""

import atexit
import gc
import io
import logging
import signal
import sys

import click

from tonearm import Error, __version__
from tonearm.cli.align import align
from tonearm.cli.bench import bench
from tonearm.cli.chat import chat
from tonearm.cli.compose import compose
from tonearm.cli.console import StandardErrorHandler, refuse_repeats
from tonearm.cli.models import models
from tonearm.cli.narrate import narrate
from tonearm.cli.serve import serve
from tonearm.cli.speak import speak
from tonearm.cli.transcribe import transcribe
from tonearm.cli.voices import voices


@click.group(
    commands=[speak, narrate, transcribe, align, compose, chat, voices, serve, models, bench],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tonearm")
def cli() -> None:
    """One fast engine for open audio models."""


for command in (c for group in (cli, models, voices) for c in group.commands.values()):
    refuse_repeats(command)
    # Left to itself, click cuts a summary off at the end of its line.
    command.short_help = command.get_short_help_str(200)


def main() -> None:
    # Searching PyTorch's and Numba's objects for cycles, as they load and at exit, takes 0.8 s.
    gc.set_threshold(5000, 4, 50)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would give a pipe its own code page.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    log = logging.getLogger("tonearm")
    log.setLevel(logging.INFO)
    log.handlers = [StandardErrorHandler()]
    # Unwind as Ctrl-C does, so that no partial file stays behind.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        cli.main(prog_name="tonearm", standalone_mode=False)
    except (Error, OSError) as error:  # The second is from standard output, on a full disk.
        sys.exit(f"Error: {error}")
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
