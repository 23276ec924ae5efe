"""`tonearm transcribe`"""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click

import tonearm
from tonearm import Error
from tonearm.cli.console import (
    cue_options,
    load_options,
    pop_given,
    pop_load_options,
    progress_bars,
    refuse_overwriting,
)
from tonearm.files import check_writable, user_path, write_errors

log = logging.getLogger(__name__)
MICROPHONE_RATE = 16_000


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option("-m", "--model", help="[default: whisper-large-v3-turbo on a GPU, else whisper-base]")
@click.option("-o", "--output", metavar="FILE|DIR", help="A folder gets STEM.EXT for each input.")
@click.option("--format", metavar="txt|srt|vtt|json", help="[default: as -o says, or txt]")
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
    format: str | None,
    live: bool,
    no_vad: bool,
    **options: Any,
) -> None:
    """Write down the speech in audio or video files, or in standard input (-)."""
    from tonearm.models.catalog import resolve
    from tonearm.models.transcription import TranscriptionRequest
    from tonearm.tasks.loading import default_whisper

    loading, limits = pop_load_options(options), pop_given(options, "width", "lines", "seconds")
    options["vad"] = False if no_vad else None
    options = {name: value for name, value in options.items() if value is not None}
    request = TranscriptionRequest.parse(options)
    files = files or (() if live or sys.stdin.isatty() else ("-",))
    if files.count("-") > 1 or not (files or live):
        raise Error("Name the files to transcribe, or give - once for standard input.")
    if live and (len(files) > 1 or output or format or limits or request.words):
        raise Error("--live prints the plain text of one input; leave out the other outputs.")
    outputs = _Outputs(files, None if output == "-" else output, format, limits, request.words)

    model = model or default_whisper(loading.device, request.translate)
    family = resolve(model).family
    if family not in ("whisper", "lfm3_audio"):
        raise Error(f"{model} cannot transcribe; choose whisper or lfm3-audio.")
    others = options.keys() - ({"language"} if live else {"language", "vad"})
    if family != "whisper" and others:
        raise Error(f"{model} has no {min(others)} setting; leave it out.")
    sources = [sys.stdin.buffer if file == "-" else file for file in files]
    with tonearm.load(model, **vars(loading)) as loaded:
        if live:
            return _listen(loaded, sources, options)
        with progress_bars() as bars:
            options["progress"] = partial(bars, "transcribing")
            if family == "whisper":
                options["words"] = request.words or outputs.format in ("srt", "vtt")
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
            _print(text)
    _print("\n")


def _print(text: str) -> None:
    click.echo(text.encode(errors="backslashreplace"), nl=False)


class _Outputs:
    """Where each input's transcript goes. All that can be checked before the work is."""

    def __init__(
        self,
        files: Sequence[str],
        output: str | None,
        format: str | None,
        limits: dict[str, Any],
        has_words: bool,
    ) -> None:
        from tonearm.tasks.transcript import FORMATS, Transcript, format_of

        path = user_path(output or "")
        is_folder = output and (output.endswith(("/", os.sep)) or path.is_dir() or not path.suffix)
        is_folder = is_folder or (len(files) > 1 and path.suffix[1:].lower() not in FORMATS)
        named = format_of(output) if output and not (is_folder or format) else None
        self.format = (format or named or ("json" if has_words else "txt")).lower()
        Transcript([]).render(self.format, **limits)
        if has_words and self.format == "txt":
            raise Error("A txt file has no place for word times; choose json, srt or vtt.")
        if len(files) > 1 and not (is_folder if output else self.format == "txt"):
            raise Error("Several transcripts need a folder; name one with -o.")

        self._files, self._limits, self._targets = files, limits, list[Path]()
        if output and is_folder:
            with write_errors(output):
                path.mkdir(parents=True, exist_ok=True)
            self._targets = [path / f"{stem}.{self.format}" for stem in _distinct_stems(files)]
        elif output:
            self._targets = [path]
        inputs = {os.path.realpath(user_path(file)): file for file in files}
        for target in self._targets:
            refuse_overwriting(str(target), [inputs.get(os.path.realpath(target))])
        if self._targets:
            check_writable(path / "transcript.part" if is_folder else path)

    def write_all(self, results: Iterator[Any]) -> None:
        failures = 0
        for index, result in enumerate(results):
            error = result if isinstance(result, Error) else _attempt(self._write, index, result)
            if error and len(self._files) == 1:
                raise error
            if error:
                log.error("Error: %s", error)
                failures += 1
        if failures:
            raise Error(f"{failures} of the {len(self._files)} files could not be transcribed.")

    def _write(self, index: int, transcript: Any) -> None:
        file = self._files[index]
        if not transcript.segments:
            log.warning("No speech was found in %s.", "standard input" if file == "-" else file)
        if self._targets:
            transcript.save(self._targets[index], self.format, **self._limits)
            log.info("Wrote %s from %s.", self._targets[index], file)
        else:
            heading = f"==> {file} <==\n" if len(self._files) > 1 else ""
            _print(heading + transcript.render(self.format, **self._limits))


def _distinct_stems(files: Sequence[str]) -> Iterator[str]:
    """A repeated stem gains a number. Case is ignored, as some file systems ignore it."""
    stems = ["stdin" if file == "-" else Path(file).stem for file in files]
    taken, used = {stem.casefold() for stem in stems}, set[str]()
    for stem in stems:
        if stem.casefold() in used:
            numbered = (f"{stem}-{number}" for number in count(2))
            stem = next(name for name in numbered if name.casefold() not in taken)
        taken.add(stem.casefold())
        used.add(stem.casefold())
        yield stem
