"""`tonearm align`"""

import sys
from functools import partial
from typing import Any

import click

import tonearm
from tonearm.cli.console import (
    cue_options,
    device_option,
    model_files,
    overwrite_option,
    pop_given,
    progress_bars,
    weights_option,
)
from tonearm.cli.transcript_outputs import TranscriptOutputs, format_option


@click.command()
@click.argument("audio")
@click.argument("text_file")
@click.option(
    "-o", "--output", metavar="FILE|DIR", help="A .json, .srt, .vtt or .txt, or a folder."
)
@format_option("json")
@overwrite_option
@click.option("--track", metavar="N", help="Of several sound tracks.  [default: the main one]")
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
    formats: tuple[str, ...],
    overwrite: bool,
    encoding: str | None,
    **options: Any,
) -> None:
    """Find when each word of TEXT_FILE is said in AUDIO. One of them may be standard input (-)."""
    from tonearm.audio.tracks import parse_number
    from tonearm.text.decode import read_file
    from tonearm.text.words import has_words

    if audio == text_file == "-":
        raise tonearm.Error("Only one of the audio and the text can be standard input.")
    options["track"] = parse_number(options["track"])
    limits = pop_given(options, "width", "lines", "seconds")
    inputs = (text_file, *model_files(options["model"]))
    outputs = TranscriptOutputs(
        [audio], output, formats, "json", limits, overwrite=overwrite, other_inputs=inputs
    )
    if not outputs.pending:
        return outputs.write_all(())
    if not has_words(text := read_file(text_file, encoding)):
        raise tonearm.Error(f"{text_file} has no words to align.")
    with progress_bars() as bars:
        source = sys.stdin.buffer if audio == "-" else audio
        transcript = tonearm.align(source, text, progress=partial(bars, "aligning"), **options)
    return outputs.write_all([transcript])
