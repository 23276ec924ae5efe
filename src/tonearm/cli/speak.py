"""`tonearm speak`"""

import sys
from contextlib import closing
from functools import partial
from typing import Any

import click

import tonearm
from tonearm.cli.console import load_options, pop_load_options, progress_bars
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
@click.option("--subtitles", metavar="FILE", help="Also write an .srt, .vtt or .json file.")
@click.option(
    "--check/--no-check",
    default=None,
    help="Have Whisper hear each piece, and make a faulty one again.  "
    "[default: on for a file, if the model can skip words]",
)
@click.option("--check-model", metavar="NAME", help="The Whisper that does so.")
@speech_options
@click.option("--phonemes", is_flag=True, help="With --dry-run, also print what the voice gets.")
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
    subtitles: str | None,
    check_model: str | None,
    dry_run: bool,
    phonemes: bool,
    **options: Any,
) -> None:
    """Speak TEXT, a file, or standard input (-). Without -o, play it aloud."""
    from tonearm.outputs import Outputs

    file = _source(text, file, encoding)
    if output == "-" and sys.stdout.isatty():
        raise tonearm.Error("Standard output is a terminal; pipe it, or name a file with -o.")
    if subtitles and output is None and not dry_run:
        raise tonearm.Error("Subtitles go with a recording; name its file with -o.")
    if phonemes and not dry_run:
        raise tonearm.Error("--phonemes applies only with --dry-run.")
    if check_model and options["check"] is False:
        raise tonearm.Error("Give either --check-model or --no-check, not both.")
    options["check"] = check_model or options["check"]
    outputs = Outputs([file, options["clone"], options["pronunciations"]])
    for path in (output, subtitles):
        if path and path != "-":
            outputs.typed(path)
    text = (text or "") if file is None else _read(file, encoding)
    resolve_options(options)

    # Unlike `tonearm.load`, this reads no weights until the request has passed its checks.
    with tonearm.Speaker(model, pop_load_options(options)) as tts, progress_bars() as bars:
        if dry_run:
            return _print_script(tts, text, phonemes, options)
        progress = partial(bars, "speaking")
        if output is not None:
            target = sys.stdout.buffer if output == "-" else output
            tts.speak_to(target, text, subtitles=subtitles, progress=progress, **options)
            return None

        from tonearm.audio.play import play

        with closing(tts.stream(text, progress=progress, **options)) as chunks:
            return play(chunks)


def _source(text: str | None, file: str | None, encoding: str | None) -> str | None:
    """The file that holds the text, "-" for standard input, or None if it was typed."""
    if text is not None and file is not None:
        raise tonearm.Error("Give either a text or a file, not both.")
    if text == "-" or (text is None and file is None and not sys.stdin.isatty()):
        return "-"
    if file is None and encoding:
        raise tonearm.Error("--encoding applies only to a file or to standard input.")
    return file


def _read(file: str, encoding: str | None) -> str:
    from tonearm.text.decode import read_file
    from tonearm.text.subtitles import without_cue_syntax

    return without_cue_syntax(read_file(file, encoding))


def _print_script(tts: Any, text: str, has_phonemes: bool, options: dict[str, Any]) -> None:
    pieces = tts.preview(text, **options)
    readings = tts.phonemes(text, **options) if has_phonemes else [None] * len(pieces)
    for piece, phonemes in zip(pieces, readings, strict=True):
        click.echo(script_line(piece, bool(options["cast"])))
        if phonemes is not None:
            click.echo(f"  /{phonemes}/")
