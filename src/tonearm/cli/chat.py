"""`tonearm chat`"""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tonearm
from tonearm.cli.console import load_options, pop_given, pop_load_options
from tonearm.files import user_path, write_errors

if TYPE_CHECKING:
    from tonearm import Audio, Event
    from tonearm.tasks.conversation.talk import Talk

HELP = "{} a line or /audio FILE. Ctrl-C interrupts a reply, and Ctrl-D leaves."


@click.command()
@click.argument("text", required=False)
@click.option("--audio", metavar="FILE", multiple=True, help="Send this recording as a turn.")
@click.option("-o", "--output", metavar="DIR", help="Save each reply's speech here, unplayed.")
@click.option("-m", "--model", default="lfm3-audio", show_default=True)
@click.option("--system", help="What the model should know or do.")
@click.option("--speech/--no-speech", default=True, help="Whether replies are spoken too.")
@click.option(
    "--listen/--no-listen", default=None, help="To the microphone.  [default: at a prompt]"
)
@click.option("--pause", type=float, help="Seconds of silence that end a turn.  [default: 0.6]")
@click.option("--barge-in/--no-barge-in", default=None, help="Whether speaking interrupts a reply.")
@click.option("--context", type=int, help="Slots to remember; 12.5 are a second.  [default: 8192]")
@click.option("--seed", type=int)
@click.option("--max-tokens", type=int, help="Of a reply's text.  [default: 512]")
@click.option("--max-frames", type=int, help="Of its speech, 80 ms each.  [default: 2048]")
@click.option("--temperature", type=float, help="Of the speech.  [default: 1]")
@click.option("--text-temperature", type=float, help="[default: 0]")
@load_options
def chat(
    text: str | None,
    audio: tuple[str, ...],
    output: str | None,
    model: str,
    listen: bool | None,
    **options: Any,
) -> None:
    """Talk with a model, hands-free or by typing. Given TEXT or --audio, reply and leave."""
    from tonearm.audio.play import Loudspeaker
    from tonearm.tasks.conversation.talk import Talk

    given: list[Any] = [*map(Path, audio), *([] if text is None else [text])]
    is_interactive = not given and sys.stdin.isatty()
    hearing = pop_given(options, "pause", "barge_in")
    if (listen or hearing) and (listen is False or not is_interactive):
        raise tonearm.Error("--listen, --pause and --barge-in are for the microphone, at a prompt.")
    if output and not options["speech"]:
        raise tonearm.Error("With --no-speech there is no audio to save in -o.")
    if output:
        with write_errors(output):
            user_path(output).mkdir(parents=True, exist_ok=True)
    if plays := options["speech"] and not output:
        Loudspeaker().close()  # Fail before the download if there is none.

    with (
        tonearm.Assistant(model, pop_load_options(options)) as loaded,
        loaded.chat(**options) as conversation,
        Talk(conversation, _printer(output), plays=plays, **hearing) as talk,
    ):
        if is_interactive:
            return _prompt(talk, bool(hearing) or listen)
        for said in given or _turns(_piped_lines()):
            talk.say(said).result()
    return None


def _prompt(talk: "Talk", listen: bool | None) -> None:
    """Unless `listen` says which, it listens if it can."""
    try:
        if listen is not False:
            talk.listen()
    except tonearm.Error as error:
        if listen:
            raise
        listen = False
        click.echo(error, err=True)
    click.echo(HELP.format("Type" if listen is False else "Just talk, or type"), err=True)
    while True:
        try:
            lines = iter(sys.stdin.buffer.readline, b"")
            for said in _turns(line.decode(sys.stdin.encoding, "replace") for line in lines):
                talk.report(talk.say(said))
            return
        except KeyboardInterrupt:
            if not talk.is_replying:
                raise
            talk.interrupt()


def _piped_lines() -> Iterator[str]:
    """UTF-8 a line at a time, so that a program can converse. Other encodings need all of it."""
    from tonearm.text.decode import MAX_BYTES, read_text

    while line := sys.stdin.buffer.readline(MAX_BYTES):
        text = line.decode("utf-8-sig", "replace")
        if "\ufffd" in text or "\0" in text:
            text = read_text(io.BytesIO(line + sys.stdin.buffer.read(MAX_BYTES)), "standard input")
        yield from text.splitlines()


def _turns(lines: Iterable[str]) -> Iterator[str | Path]:
    for line in filter(None, map(str.strip, lines)):
        command, _, path = line.partition(" ")
        yield Path(path.strip(" '\"")) if command == "/audio" and path else line


def _printer(output: str | None) -> Callable[["Event"], None]:
    chunks: list[Audio] = []

    def show(event: "Event") -> None:
        if event.notice:
            click.echo(f"[{event.notice}]", err=True)
        elif event.text:
            # A terminal would obey control characters in what the model wrote.
            click.echo("".join(c for c in event.text if c.isprintable() or c in "\n\t"), nl=False)
        elif not event.audio:
            click.echo()
            if chunks and output and not event.is_cut:
                _save_reply(tonearm.Audio.join(chunks), user_path(output))
            chunks.clear()
        elif output:
            chunks.append(event.audio)

    return show


def _save_reply(audio: "Audio", folder: Path) -> None:
    """Under the first name that is free, so that no earlier reply is replaced."""
    from tonearm.audio.encode import open_output
    from tonearm.outputs import Outputs

    paths, outputs = (folder / f"reply-{number}.wav" for number in count(1)), Outputs()
    outputs.chosen(path := next(path for path in paths if not os.path.lexists(path)))
    with outputs.write(path) as file, open_output(file) as encoder:
        encoder.write(audio.samples, audio.rate)
