"""`tonearm chat`"""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tonearm
from tonearm.cli.console import device_option, weights_option
from tonearm.files import user_path, write_errors

if TYPE_CHECKING:
    from tonearm import Audio, Chat, Event

HELP = "Type a turn, or /audio FILE, or press Enter to talk. Ctrl-C interrupts; Ctrl-D leaves."
AHEAD_SECONDS = 0.3  # Text is shown this long before the audio that follows it.


@click.command()
@click.argument("text", required=False)
@click.option("--audio", metavar="FILE", multiple=True, help="Send this recording as a turn.")
@click.option("-o", "--output", metavar="DIR", help="Save each reply's speech here, unplayed.")
@click.option("-m", "--model", default="lfm3-audio", show_default=True)
@click.option("--system", help="What the model should know or do.")
@click.option("--speech/--no-speech", default=True, help="Whether replies are spoken too.")
@click.option("--context", type=int, help="Slots to remember; 12.5 are a second.  [default: 8192]")
@click.option("--seed", type=int)
@click.option("--max-tokens", type=int, help="Of a reply's text.  [default: 512]")
@click.option("--max-frames", type=int, help="Of its speech, 80 ms each.  [default: 1024]")
@click.option("--temperature", type=float, help="Of the speech.  [default: 1]")
@click.option("--text-temperature", type=float, help="[default: 0]")
@device_option
@weights_option
def chat(
    text: str | None,
    audio: tuple[str, ...],
    output: str | None,
    model: str,
    device: str | None,
    weights: str | None,
    **options: Any,
) -> None:
    """Talk with a model. Given TEXT or --audio, reply to those and leave."""
    from tonearm.models.catalog import LoadOptions

    if output and not options["speech"]:
        raise tonearm.Error("With --no-speech there is no audio to save in -o.")
    if output:
        with write_errors(output):
            user_path(output).mkdir(parents=True, exist_ok=True)
    elif options["speech"]:
        from tonearm.audio.play import play

        play([])  # Fail now if there is no loudspeaker.

    given: list[Any] = [*map(Path, audio), *([] if text is None else [text])]
    is_interactive = not given and sys.stdin.isatty()
    with (
        tonearm.Assistant(model, LoadOptions(device, weights)) as loaded,
        loaded.chat(**options) as talk,
    ):
        if is_interactive:
            click.echo(HELP, err=True)
        for said in given or _typed(is_interactive):
            try:
                _reply(
                    talk,
                    _record() if said is None else said,
                    output,
                    options["speech"],
                    is_interactive,
                )
            except tonearm.Error as error:
                if not is_interactive:
                    raise
                click.echo(f"Error: {error}", err=True)


def _typed(is_interactive: bool) -> Iterator[str | Path | None]:
    """A turn for each line. None asks for the microphone."""
    while True:
        if is_interactive:
            click.echo("> ", nl=False, err=True)
        if not (line := sys.stdin.readline()):
            return
        line = line.lstrip("\ufeff").strip()
        if line.startswith("/audio "):
            yield Path(line.removeprefix("/audio ").strip(" '\""))
        elif line or is_interactive:
            yield line or None


def _record() -> "Audio":
    from tonearm.audio.play import record

    def wait() -> None:
        click.echo("Listening; press Enter to send. ", nl=False, err=True)
        sys.stdin.readline()

    return record(wait)


def _reply(
    talk: "Chat", said: Any, output: str | None, is_spoken: bool, is_interactive: bool
) -> None:
    started: list[float] = []

    def sounds(events: Iterable["Event"]) -> Iterator["Audio"]:
        for event in events:
            # A terminal would obey control characters in what the model wrote.
            click.echo("".join(c for c in event.text if c.isprintable() or c in "\n\t"), nl=False)
            if event.notice:
                click.echo(f"[{event.notice}]", err=True)
            if event.audio:
                started.append(time.monotonic())
                yield event.audio

    with closing(talk.send(said)) as events:
        try:
            if is_spoken and not output:
                from tonearm.audio.play import play

                play(sounds(events), AHEAD_SECONDS)
            elif (chunks := list(sounds(events))) and output:
                paths = (user_path(output) / f"reply-{number}.wav" for number in count(1))
                tonearm.Audio.join(chunks).save(next(path for path in paths if not path.exists()))
        except KeyboardInterrupt:
            if not is_interactive:
                raise
            talk.interrupt(time.monotonic() - started[0] if started else 0)
    click.echo()
