"""The `tonearm` command. Each command imports what it needs when it runs."""

import logging
import signal
import sys

import click

from tonearm import Error, __version__
from tonearm.cli.align import align
from tonearm.cli.bench import bench
from tonearm.cli.chat import chat
from tonearm.cli.compose import compose
from tonearm.cli.console import StandardErrorHandler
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


def main() -> None:
    log = logging.getLogger("tonearm")
    log.setLevel(logging.INFO)
    log.handlers = [StandardErrorHandler()]
    # Unwind as Ctrl-C does, so that no partial file stays behind.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        cli.main(prog_name="tonearm", standalone_mode=False)
    except Error as error:
        sys.exit(f"Error: {error}")
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
