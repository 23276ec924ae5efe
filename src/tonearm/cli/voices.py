"""`tonearm voices`"""

import sys
from typing import Any

import click

import tonearm
from tonearm.cli.console import device_option, pop_load_options, print_table, weights_option

replace_option = click.option("--replace", is_flag=True, help="If the name is taken.")
language_option = click.option("--language", help="A code or name, such as en or German.")


@click.group()
def voices() -> None:
    """Save voices, to name in --voice."""


@voices.command("list")
def list_() -> None:
    """Show the saved voices."""
    rows = [("NAME", "SECONDS", "ADDED", "DESCRIPTION OR WORDS")]
    for saved in tonearm.voices.list():
        about = _shown(saved.description or saved.text or "")
        about = about if len(about) <= 60 else f"{about[:59]}…"
        added = f"{saved.created.astimezone():%Y-%m-%d}"
        rows.append((saved.label, f"{saved.seconds:7.1f}", added, about))
    print_table(rows)


@voices.command()
@click.argument("name")
@click.argument("audio")
@click.option("--text", help="The words in the recording.  [default: transcribed]")
@click.option("--text-file", metavar="FILE", help="The same, from a file.")
@click.option("--as-is", is_flag=True, help="Keep all of it, and check nothing.")
@language_option
@replace_option
@device_option
def add(
    name: str,
    audio: str,
    text: str | None,
    text_file: str | None,
    as_is: bool,
    replace: bool,
    **options: Any,
) -> None:
    """Save the voice in a recording or video, or in standard input (-)."""
    from tonearm.text.decode import read_file

    if text is not None and text_file is not None:
        raise tonearm.Error("Give either --text or --text-file, not both.")
    if as_is and any(options.values()):
        raise tonearm.Error("With --as-is nothing is transcribed, so leave out the other options.")
    text = text if text_file is None else read_file(text_file)
    source = sys.stdin.buffer if audio == "-" else audio
    if as_is:
        voice = tonearm.voices.add(name, tonearm.Voice.from_clip(source, text), replace=replace)
    else:
        voice = tonearm.voices.add(name, source, text, replace=replace, **options)
    click.echo(_shown(voice.text or ""))


@voices.command()
@click.argument("name")
@click.argument("description")
@click.option("--text", help="A sentence or two for it to say.  [default: one in English]")
@click.option("--seed", type=int, help="Another seed gives another person.")
@click.option("-m", "--model", default="qwen3-tts", show_default=True)
@language_option
@replace_option
@device_option
@weights_option
def design(model: str, **options: Any) -> None:
    """Make up a voice from a description, and save it so that it stays one person."""
    with tonearm.Speaker(model, pop_load_options(options)) as speaker:
        tonearm.voices.design(speaker=speaker, **options)


@voices.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a saved voice, with its audio."""
    tonearm.voices.remove(name)


def _shown(text: str) -> str:
    """A terminal would obey control characters."""
    return "".join(filter(str.isprintable, " ".join(str(text).split())))
