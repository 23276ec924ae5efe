"""`tonearm align`"""

import sys
from functools import partial
from typing import Any

import click

import tonearm
from tonearm.cli.console import (
    cue_options,
    device_option,
    pop_given,
    progress_bars,
    refuse_overwriting,
    weights_option,
)


@click.command()
@click.argument("audio")
@click.argument("text_file")
@click.option("-o", "--output", metavar="FILE", help="A .json, .srt, .vtt or .txt file.")
@click.option("--format", metavar="json|srt|vtt|txt", help="[default: as -o says, or json]")
@click.option("-m", "--model", help="[default: wav2vec2 for English, else whisper]")
@click.option("--language", help="A code or name, such as en or German.  [default: auto]")
@click.option("--encoding", help="The text file's encoding.  [default: detected]")
@cue_options
@device_option
@weights_option
def align(
    audio: str,
    text_file: str,
    output: str | None,
    format: str | None,
    encoding: str | None,
    **options: Any,
) -> None:
    """Find when each word of TEXT_FILE is said in AUDIO. One of them may be standard input (-)."""
    from tonearm.files import check_writable
    from tonearm.tasks.transcript import Transcript, format_of
    from tonearm.text.reading import read_file
    from tonearm.text.words import has_words

    if audio == text_file == "-":
        raise tonearm.Error("Only one of the audio and the text can be standard input.")
    output = None if output == "-" else output
    format = format or (format_of(output) if output else "json")
    limits = pop_given(options, "width", "lines", "seconds")
    Transcript([]).render(format, **limits)  # Fail before the work.
    if output:
        refuse_overwriting(output, [audio, text_file])
        check_writable(output)
    if not has_words(text := read_file(text_file, encoding)):
        raise tonearm.Error(f"{text_file} has no words to align.")
    with progress_bars() as bars:
        source = sys.stdin.buffer if audio == "-" else audio
        transcript = tonearm.align(source, text, progress=partial(bars, "aligning"), **options)
    if output:
        transcript.save(output, format, **limits)
    else:
        click.echo(transcript.render(format, **limits).encode(), nl=False)
