"""Where `transcribe` and `align` put their transcripts, in one format or several."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tonearm import notices
from tonearm.cli.console import Decorator
from tonearm.errors import Error
from tonearm.files import check_writable, user_path, write_errors
from tonearm.outputs import EditedError, KeptError, Outputs, folded, origin_of

if TYPE_CHECKING:
    from tonearm.transcripts.transcript import Transcript

log = logging.getLogger(__name__)


def format_option(default: str) -> Decorator:
    return click.option(
        "--format",
        "formats",
        multiple=True,
        metavar="txt|srt|vtt|json",
        help=f"Repeat it for several.  [default: as -o says, or {default}]",
    )


def print_text(text: str) -> None:
    click.echo(text.encode(errors="backslashreplace"), nl=False)


class TranscriptOutputs:
    """All that can be checked before the work is. `pending` has the recordings left to work on.

    One is not among them if the user has corrected all of its files, which is no failure.
    `is_batch` lets any name that has no extension mean a folder.
    """

    def __init__(
        self,
        files: Sequence[str],
        output: str | None,
        formats: Sequence[str],
        default: str,
        limits: dict[str, Any],
        *,
        overwrite: bool,
        is_batch: bool = False,
        other_inputs: Iterable[object] = (),
    ) -> None:
        from tonearm.transcripts.transcript import FORMATS, SUBTITLES, Transcript, format_of

        output = None if output == "-" else output
        path = user_path(output or "")
        named = [name.strip().lower() for names in formats for name in names.split(",")]
        is_many = len(files) > 1 or len(set(named)) > 1
        is_folder = output and (
            output.endswith(("/", os.sep))
            or path.is_dir()
            or (is_many and path.suffix[1:].lower() not in FORMATS)
            or (not path.suffix and (is_batch or not named))
        )
        self.formats = list(dict.fromkeys(named))
        self.formats = self.formats or [format_of(output) if output and not is_folder else default]
        # With no subtitles among them, every format gets the limits, and refuses them.
        limited = set(SUBTITLES).intersection(self.formats) or self.formats
        self._limits = {format: limits if format in limited else {} for format in self.formats}
        for format, own in self._limits.items():
            Transcript([]).render(format, **own)
        if len(files) > 1 and not (is_folder if output else self.formats == ["txt"]):
            raise Error("Several transcripts need a folder; name one with -o.")

        self._outputs = Outputs([*files, *other_inputs], overwrite=overwrite)
        self._count, self._kept = len(files), 0
        self._targets: list[tuple[str, dict[str, Path | None]]]  # None is standard output.
        if is_folder:
            with write_errors(output):
                path.mkdir(parents=True, exist_ok=True)
            check_writable(path / "transcript.part")
            self._targets = [
                (file, self._chosen(file, path, stem, self.formats))
                for file, stem in zip(files, _distinct_stems(files), strict=True)
            ]
        elif output:
            typed = format_of(output) if len(self.formats) > 1 else self.formats[0]
            if typed not in self.formats:
                raise Error(f"{output} is in none of the formats asked for; change its ending.")
            self._outputs.typed(path)
            others = [format for format in self.formats if format != typed]
            beside = self._chosen(files[0], path.parent, path.stem, others)
            self._targets = [(files[0], {typed: path, **beside})]
        else:
            self._targets = [(file, dict.fromkeys(self.formats)) for file in files]
        self._targets = [(file, paths) for file, paths in self._targets if paths]
        self.pending = [file for file, _ in self._targets]

    def write_all(self, results: Iterable["Transcript | Error"]) -> None:
        """Takes a result for each of `pending`. One that fails does not stop the others."""
        failures = 0
        for (file, paths), result in zip(self._targets, results, strict=True):
            try:
                if isinstance(result, Error):
                    raise result
                self._write(file, paths, result)
            except Error as error:
                if self._count == 1:
                    raise
                log.error("Error: %s", error)
                failures += 1
        if failures:
            raise Error(f"{failures} of the {self._count} files could not be transcribed.")
        if self._kept:
            were = "1 transcript was" if self._kept == 1 else f"{self._kept} transcripts were"
            raise Error(f"{were} not written, because another file has the name.")

    def _chosen(
        self, file: str, folder: Path, stem: str, formats: Sequence[str]
    ) -> dict[str, Path | None]:
        paths: dict[str, Path | None] = {}
        for format in formats:
            path = paths[format] = folder / f"{stem}.{format}"
            try:
                self._outputs.chosen(path, origin_of(file, folder))
            except EditedError as error:
                notices.tell(str(error))
                del paths[format]
            except KeptError:  # It may yet prove to be this very transcript.
                log.info("%s is already there, and will not change without --overwrite.", path)
        return paths

    def _write(self, file: str, paths: dict[str, Path | None], transcript: "Transcript") -> None:
        name = "standard input" if file == "-" else file
        for format, path in paths.items():
            if path is None:
                title = format if len(paths) > 1 else file
                heading = f"==> {title} <==\n" if max(self._count, len(paths)) > 1 else ""
                print_text(heading + transcript.render(format, **self._limits[format]))
                continue
            try:
                with self._outputs.write(path) as target:
                    target.write(transcript.encode(format, **self._limits[format]))
                log.info("Wrote %s from %s.", path, name)
            except KeptError as error:
                notices.tell(str(error))
                self._kept += not isinstance(error, EditedError)


def _distinct_stems(files: Sequence[str]) -> Iterator[str]:
    """A repeated stem gains a number."""
    stems = ["stdin" if file == "-" else Path(file).stem for file in files]
    taken, used = set(map(folded, stems)), set[str]()
    for stem in stems:
        if folded(stem) in used:
            numbered = (f"{stem}-{number}" for number in count(2))
            stem = next(name for name in numbered if folded(name) not in taken)
        taken.add(folded(stem))
        used.add(folded(stem))
        yield stem
