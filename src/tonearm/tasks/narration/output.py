"""Where a narration goes: one audio file, or a folder with a file a chapter."""

import filecmp
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tonearm import notices
from tonearm.audio.encode import FORMATS, Format, nearest_rate
from tonearm.errors import Error, unknown
from tonearm.files import PathLike, real_path, write_atomically, write_errors
from tonearm.outputs import Outputs

# The fast coder is twice as quick as the default one, and this rate is generous for speech.
AAC = Format("mp4", "aac", 64_000, {"brand": "M4A ", "flush_packets": "0"}, {"aac_coder": "fast"})
BOOK_FORMATS = FORMATS | {"m4b": AAC, "m4a": AAC, "mp3": Format("mp3", "libmp3lame", 192_000)}
SUBTITLE_FORMATS = ("srt", "vtt")
SHOP_MP3_RATE = 44_100
LISTING = "placed"  # the folder in which version 0.1.0 named the chapters that it wrote


@dataclass(frozen=True)
class Output:
    path: Path
    extension: str
    is_folder: bool

    @staticmethod
    def parse(output: PathLike, format: str | None) -> "Output":
        path, suffix = real_path(output), Path(output).suffix[1:].lower()
        is_folder = (
            path.is_dir() or not suffix.isalnum() or os.fspath(output).endswith(("/", os.sep))
        )
        extension = str(format or ("mp3" if is_folder else suffix)).lower()
        if extension not in BOOK_FORMATS:
            raise unknown("format", extension, BOOK_FORMATS)
        if not is_folder and extension != suffix:
            raise Error(
                f"The format is for a folder of chapters, but {output} is one file, whose "
                "extension gives its format."
            )
        if not os.fspath(output) or not path.name or (is_folder and path.is_file()):
            raise Error(
                f"Cannot make a folder of chapters at {os.fspath(output)!r}; give another name."
            )
        return Output(path, extension, is_folder)

    @property
    def pieces(self) -> Path:
        """Shared by book.m4b, book.mp3 and book/, so that another format costs no speech."""
        return self.path.with_name(f"{self.path.name if self.is_folder else self.path.stem}.pieces")

    @property
    def parts(self) -> Path:
        """The folder of what is encoded for this output alone."""
        return self.pieces / f"{'chapters' if self.is_folder else 'book'}-{self.extension}"

    @property
    def receipts(self) -> Path:
        """Kept with the pieces, so that a chapter written for another output is never replaced."""
        return self.pieces / "receipts"

    def files(self, chapters: int) -> list[Path]:
        """Chapters are named by number alone, since a title is not to be trusted with a path."""
        if not self.is_folder:
            return [self.path]
        width = max(2, len(str(chapters)))
        return [self.path / f"{n:0{width}}.{self.extension}" for n in range(1, chapters + 1)]

    def rate_for(self, rate: int) -> int:
        format = BOOK_FORMATS[self.extension]
        return SHOP_MP3_RATE if self.extension == "mp3" else nearest_rate(format, rate)

    def claim(self, outputs: Outputs, chapters: int) -> None:
        if not self.is_folder:
            outputs.typed(self.path)
            return
        self._adopt_listed_chapters()
        for path in self.files(chapters):
            outputs.chosen(path)

    def adopt(self, path: Path) -> None:
        """Give a receipt to a file that its contents prove to be this book's."""
        outputs = Outputs(overwrite=True, receipts=self.receipts)
        outputs.chosen(path)
        outputs.approve(path, path)

    def place_chapters(self, outputs: Outputs, parts: Sequence[Path]) -> None:
        """All are copied and approved first, so that a failure leaves the older ones together."""
        staging, paths = self.parts / "staging", self.files(len(parts))
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        for part, path in zip(parts, paths, strict=True):
            if not (path.is_file() and filecmp.cmp(part, path, shallow=False)):
                copy_whole(part, staging / path.name)
            outputs.approve(path, part)
        if not self.path.exists():
            staging.rename(self.path)
        for staged in sorted(staging.glob("*")):
            # A move is a copy onto another disk, and on Windows onto an older file.
            shutil.move(staged, self.path / staged.name, copy_whole)
        self._remove_outdated(outputs, sorted(set(self.numbered_files()).difference(paths)))
        shutil.rmtree(self.parts / LISTING, ignore_errors=True)

    def numbered_files(self) -> list[Path]:
        return [path for path in self.path.glob(f"*.{self.extension}") if path.stem.isdecimal()]

    def _remove_outdated(self, outputs: Outputs, paths: Sequence[Path]) -> None:
        kept = []
        for path in paths:
            if outputs.remove(path):
                for format in SUBTITLE_FORMATS:
                    outputs.remove(path.with_suffix(f".{format}"))
            else:
                kept.append(path.name)
        if kept:
            notices.tell(
                f"{self.path} also holds {', '.join(kept)}, which a player may take for part of "
                "the book. Files that this book did not write, or that were edited, are left alone."
            )

    def _adopt_listed_chapters(self) -> None:
        """Version 0.1.0 gave no receipts, but it listed its chapters and kept a copy of each."""
        if not (listing := self.parts / LISTING).is_dir():
            return
        copies = list(self.parts.glob("*.encoded"))
        with write_errors(self.path):
            for path in (self.path / entry.name for entry in listing.iterdir()):
                if path.is_file() and any(filecmp.cmp(path, c, shallow=False) for c in copies):
                    self.adopt(path)


def copy_whole(source: PathLike, target: PathLike, scratch: Path | None = None) -> None:
    with write_atomically(target, scratch) as file, Path(source).open("rb") as whole:
        shutil.copyfileobj(whole, file)
