"""`tonearm transcribe`"""

import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import click

import tonearm
from tonearm import Error
from tonearm.cli.console import (
    cue_options,
    load_options,
    model_files,
    overwrite_option,
    pop_given,
    pop_load_options,
    progress_bars,
)
from tonearm.cli.transcript_outputs import TranscriptOutputs, format_option, print_text

MICROPHONE_RATE = 16_000


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option("-m", "--model", help="[default: whisper-large-v3-turbo on a GPU, else whisper-base]")
@click.option("-o", "--output", metavar="FILE|DIR", help="A folder gets STEM.EXT for each input.")
@format_option("txt")
@overwrite_option
@click.option("--track", metavar="N|all", help="Of several sound tracks.  [default: the main one]")
@click.option("--language", help="A code or name, such as en or German.  [default: auto]")
@click.option("--translate", is_flag=True, default=None, help="Write English.")
@click.option("--prompt", help="Names and terms to spell, in the style to write in.")
@click.option("--words", is_flag=True, default=None, help="Give each word's times, in JSON.")
@click.option("--live", is_flag=True, help="Print text as it is said: in -, or at the microphone.")
@click.option("--beam-size", type=int, help="Search this many texts at once.  [default: 1]")
@click.option("--temperature", type=float, help="[default: 0, and higher where that fails]")
@click.option("--seed", type=int, help="For temperatures above 0.  [default: 0]")
@click.option("--no-vad", is_flag=True, help="Keep sound in which no voice is found, as for songs.")
@cue_options
@load_options
def transcribe(
    files: tuple[str, ...],
    model: str | None,
    output: str | None,
    formats: tuple[str, ...],
    overwrite: bool,
    live: bool,
    no_vad: bool,
    **options: Any,
) -> None:
    """Write down the speech in audio or video files, or in standard input (-)."""
    from tonearm.catalog.resolve import resolve
    from tonearm.contracts.transcription import COMMON_OPTIONS, TranscriptionRequest
    from tonearm.tasks.loading import default_whisper

    loading, limits = pop_load_options(options), pop_given(options, "width", "lines", "seconds")
    options["vad"] = False if no_vad else None
    options = {name: value for name, value in options.items() if value is not None}
    request = TranscriptionRequest.parse(options)
    files = files or (() if live or sys.stdin.isatty() else ("-",))
    if files.count("-") > 1 or not (files or live):
        raise Error("Name the files to transcribe, or give - once for standard input.")
    if live and (len(files) > 1 or output or formats or limits or request.words):
        raise Error("--live prints the plain text of one input; leave out the other outputs.")
    if live and request.track:
        raise Error("--live hears the main sound track; leave out --track.")
    default = "json" if request.words else "txt"
    outputs = TranscriptOutputs(
        files,
        output,
        formats,
        default,
        limits,
        overwrite=overwrite,
        is_batch=True,
        other_inputs=model_files(model),
    )
    if request.words and outputs.formats == ["txt"]:
        raise Error("A txt file has no place for word times; choose json, srt or vtt.")
    if not (outputs.pending or live):
        return outputs.write_all(())

    model = model or default_whisper(loading.device, request.translate)
    family = resolve(model).family
    if family not in ("whisper", "lfm3_audio"):
        raise Error(f"{model} cannot transcribe; choose whisper or lfm3-audio.")
    others = options.keys() - ({"language"} if live else COMMON_OPTIONS)
    if family != "whisper" and others:
        raise Error(f"{model} has no {min(others)} setting; leave it out.")
    sources = [sys.stdin.buffer if file == "-" else file for file in outputs.pending]
    with tonearm.load(model, **vars(loading)) as loaded:
        if live:
            return _listen(loaded, sources, options)
        with progress_bars() as bars:
            options["progress"] = partial(bars, "transcribing")
            if family == "whisper":
                options["words"] = request.words or bool({"srt", "vtt"} & {*outputs.formats})
                results = loaded.transcribe_each(sources, **options)
            else:
                results = (_attempt(loaded.transcribe, source, **options) for source in sources)
            with closing(results):
                return outputs.write_all(results)


def _attempt(function: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except Error as error:
        return error


def _listen(model: Any, sources: Sequence[Any], options: dict[str, Any]) -> None:
    from tonearm.audio.decode import read_live
    from tonearm.audio.play import Microphone

    source: Any = read_live(sources[0]) if sources else Microphone(MICROPHONE_RATE)
    with closing(source):
        chunks = source if sources else (tonearm.Audio(heard, MICROPHONE_RATE) for heard in source)
        for text in model.listen(chunks, **options):
            print_text(text)
    print_text("\n")
