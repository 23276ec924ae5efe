"""`tonearm narrate`"""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import tonearm
from tonearm.cli.console import device_option, overwrite_option, pop_load_options, weights_option
from tonearm.cli.speech_options import resolve_options, script_line, speech_options
from tonearm.files import user_path

if TYPE_CHECKING:
    from tonearm.tasks.narration.progress import Progress
    from tonearm.tasks.narration.report import Report
    from tonearm.tasks.narration.unused import Amount
    from tonearm.text.books.outline import Book

log = logging.getLogger(__name__)
LOG_SECONDS = 30  # between lines of progress, where there is no terminal


@click.command()
@click.argument("book")
@click.option("-o", "--output", metavar="OUT", help="An .m4b, or a folder for a file a chapter.")
@click.option("--format", help="Of a folder's files: mp3, m4a, opus, flac or wav.  [default: mp3]")
@click.option(
    "--subtitles",
    metavar="FILE",
    help="An .srt or .vtt file; or just srt or vtt, for one beside each audio file.",
)
@click.option("--title", help="[default: the book's own]")
@click.option("--author", help="[default: the book's own]")
@click.option("--cover", metavar="IMAGE", help="A JPEG or PNG.  [default: the book's own]")
@speech_options
@click.option("--phonemes", is_flag=True, help="With --dry-run, also print what the voice gets.")
@click.option(
    "--left-out", is_flag=True, help="Print the text that is not read, and make no sound."
)
@click.option("--check/--no-check", default=True, help="Listen to each piece.  [default: on]")
@click.option(
    "--check-model", metavar="WHISPER", help="The Whisper that listens.  [default: by device]"
)
@click.option("--takes", type=int, default=4, help="The most tries at a piece.  [default: 4]")
@click.option("--redo", metavar="N", type=int, multiple=True, help="Make this piece again.")
@click.option("--prune", is_flag=True, help="Remove the kept pieces that no output uses.")
@overwrite_option
@device_option
@weights_option
def narrate(book: str, output: str | None, dry_run: bool, left_out: bool, **options: Any) -> None:
    """Read BOOK aloud: EPUB, HTML, Markdown or text. Run it again to resume, or after an edit."""
    makes_sound = not (dry_run or left_out)
    if output is None and makes_sound:
        raise tonearm.Error("Name the output with -o, such as -o book.m4b.")
    redo, prune, phonemes = map(options.pop, ("redo", "prune", "phonemes"))
    if phonemes and not dry_run:
        raise tonearm.Error("--phonemes applies only with --dry-run.")
    if prune and not makes_sound:
        raise tonearm.Error("--prune needs a real run; leave out --dry-run and --left-out.")
    options["inputs"] = [book, *map(options.get, ("clone", "cover", "pronunciations"))]
    if check_model := options.pop("check_model"):
        if not options["check"]:
            raise tonearm.Error("Give either --no-check or --check-model, not both.")
        options["check"] = check_model
    contents = _read(book, *map(options.pop, ("encoding", "title", "author", "cover")))
    if left_out and not dry_run:
        return _print_left_out(contents)
    resolve_options(options)
    with tonearm.Speaker(options.pop("model"), pop_load_options(options)) as tts:
        narration = tonearm.Narration(contents, output or "book.m4b", tts, **options)
        if dry_run:
            report = narration.report()
            _print_script(report, narration.phonemes() if phonemes else None, bool(options["cast"]))
            return _print_left_out(contents) if left_out else _count_left_out(report)
        with _progress() as progress:
            report = narration.run(redo=redo, prune=prune, progress=progress)
    _print_summary(report, options["check"])
    _count_left_out(report)
    if prune:
        log.info("Removed from %s: %s.", narration.folder.name, _amount(report.pruned))
    elif report.unused.size:
        unused = narration.folder.name, _amount(report.unused)
        log.info("No output uses part of %s: %s. --prune removes it.", *unused)
    return None


def _read(path: str, encoding: str | None, title: str, author: str, cover: str | None) -> "Book":
    from tonearm.audio.encode import open_picture
    from tonearm.text.books import read_book
    from tonearm.text.decode import MAX_BYTES

    book = read_book(path, encoding)
    book = replace(book, title=title or book.title, author=author or book.author)
    if cover is None:
        return book
    try:
        with user_path(cover).open("rb") as file:
            picture = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise tonearm.Error(f"Cannot read {cover}: {error.strerror}.") from error
    if len(picture) > MAX_BYTES or not open_picture(picture):
        raise tonearm.Error(f"{cover} is not a JPEG or PNG image of at most 20 MB.")
    return replace(book, cover=picture)


def _clock(seconds: float | None) -> str:
    whole = int(seconds or 0)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"


@contextmanager
def _progress() -> Iterator[Callable[["Progress"], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = rich.BarColumn(), rich.TaskProgressColumn(), "{task.description}"
    bar = rich.Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty())
    task, told = bar.add_task("", total=1), time.monotonic()

    def update(progress: "Progress") -> None:
        nonlocal told
        left = "" if progress.seconds_left is None else f", {_clock(progress.seconds_left)} left"
        state = f"{progress.done:,} of {progress.total:,} pieces{left}"
        bar.update(task, completed=progress.share, description=state)
        if bar.disable and time.monotonic() > told + LOG_SECONDS:
            told = time.monotonic()
            log.info("%s.", state)

    with bar:
        yield update


def _print_script(report: "Report", phonemes: list[str] | None, has_cast: bool) -> None:
    click.echo(f"{report.title}, by {report.author}" if report.author else report.title)
    for number, chapter in enumerate(report.chapters, 1):
        click.echo(f"\n== {number}. {chapter.title}")
        for piece in chapter.pieces:
            click.echo(f"{piece.number:5}  {script_line(piece, has_cast)}")
            if phonemes:
                click.echo(f"{'':5}  /{phonemes[piece.number - 1]}/")


def _count_left_out(report: "Report") -> None:
    if counts := [f"{reason}: {count:,}" for reason, count in report.left_out_counts.items()]:
        log.info("Left out of the reading (%s). --left-out lists the texts.", ", ".join(counts))


def _print_left_out(book: "Book") -> None:
    from tonearm.tasks.narration.report import count_reasons

    if not book.left_out:
        log.info("None of the book's text is left out.")
    for reason, count in count_reasons(book.left_out).items():
        click.echo(f"\n== Left out as {reason}: {count:,}")
        for entry in book.left_out:
            if entry.reason == reason:
                after = f", after “{_printable(entry.after)}”" if entry.after else ""
                click.echo(f"Chapter {entry.chapter + 1}{after}: {_printable(entry.text)}")


def _printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def _amount(amount: "Amount") -> str:
    noun = "piece" if amount.pieces == 1 else "pieces"
    return f"{amount.pieces:,} {noun}, {amount.size / 1e6:,.1f} MB"


def _print_summary(report: "Report", was_checked: bool) -> None:
    for piece in report.doubts:
        click.echo(f"{_clock(piece.start)}  piece {piece.number} {piece.fault}")
        click.echo(f"  text:  {piece.text}\n  heard: {piece.heard}")
    doubts = f"; {len(report.doubts):,} still doubtful" if was_checked else ""
    log.info(
        "Length: %s. Chapters: %d. Pieces: %d (%d made in this run, %d of them retaken)%s.",
        *(_clock(report.duration), len(report.chapters), len(report.pieces)),
        *(report.made, report.remade, doubts),
    )
