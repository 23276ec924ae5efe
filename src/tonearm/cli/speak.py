"""`tonearm speak`"""

import sys
from contextlib import closing
from functools import partial
from typing import Any

import click

import tonearm
from tonearm.cli.console import load_options, pop_load_options, progress_bars, refuse_overwriting
from tonearm.cli.speech_options import resolve_options, script_line, speech_options


@click.command()
@click.argument("text", required=False)
@click.option("-f", "--file", metavar="FILE", help="Read the text from a file.")
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    help="A .wav, .flac, .mp3, .opus or .m4a file, or - for WAV on standard output.",
)
@speech_options
@click.option("--top-k", type=int, help="Draw from this many codes; 0 is all.")
@click.option("--top-p", type=float, help="Draw from this share of the probability.")
@click.option("--repetition-penalty", type=float, help="1 is none.")
@click.option("--predictor-temperature", type=float, help="For a frame's later codes.")
@click.option("--predictor-top-k", type=int, help="For a frame's later codes.")
@click.option("--predictor-top-p", type=float, help="For a frame's later codes.")
@click.option("--feed", metavar="whole|streamed", help="How the model is given the text.")
@click.option("--max-frames", type=int, help="Cut the speech after this many 80 ms frames.")
@load_options
def speak(
    text: str | None,
    file: str | None,
    encoding: str | None,
    output: str | None,
    model: str | None,
    dry_run: bool,
    **options: Any,
) -> None:
    """Speak TEXT, a file, or standard input (-). Without -o, play it aloud."""
    text = _read(text, file, encoding)
    if output == "-" and sys.stdout.isatty():
        raise tonearm.Error("Standard output is a terminal; pipe it, or name a file with -o.")
    if output:
        refuse_overwriting(output, [file, options["clone"], options["pronunciations"]])
    resolve_options(options)

    # Unlike `tonearm.load`, this reads no weights until the request has passed its checks.
    with tonearm.Speaker(model, pop_load_options(options)) as tts, progress_bars() as bars:
        if dry_run:
            for piece in tts.preview(text, **options):
                click.echo(script_line(piece, bool(options["cast"])))
            return None
        progress = partial(bars, "speaking")
        if output is not None:
            target = sys.stdout.buffer if output == "-" else output
            return tts.speak_to(target, text, progress=progress, **options)

        from tonearm.audio.play import play

        with closing(tts.stream(text, progress=progress, **options)) as chunks:
            return play(chunks)


def _read(text: str | None, file: str | None, encoding: str | None) -> str:
    from tonearm.text.reading import read_file

    if text is not None and file is not None:
        raise tonearm.Error("Give either a text or a file, not both.")
    if text == "-" or (text is None and file is None and not sys.stdin.isatty()):
        file = "-"
    if file is not None:
        return read_file(file, encoding)
    if encoding:
        raise tonearm.Error("--encoding applies only to a file or to standard input.")
    return text or ""
