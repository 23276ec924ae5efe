"""Deciding whether a path may be written or removed, for every command and for the library.

An input is never written over. A name that the user typed is replaced. A name that tonearm chose is
replaced or removed only if a receipt proves that tonearm wrote exactly what the file holds.
"""

import filecmp
import hashlib
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tonearm.errors import Error
from tonearm.files import (
    PathLike,
    check_writable,
    data_folder,
    real_path,
    user_path,
    write_atomically,
    write_errors,
)

RECEIPT_VERSION = 1


class KeptError(Error):
    """A file that tonearm cannot prove to be its own is in an output's place."""


class EditedError(KeptError):
    """It is what tonearm made from the same origin, and has been changed since."""


class Outputs:
    """The files of one run. Claim each with `typed` or `chosen` before the work starts.

    `inputs` are paths, open files and "-" for standard input; anything else, such as None or audio
    in memory, is passed over. `receipts` is their folder, by default in the data folder.
    """

    def __init__(
        self,
        inputs: Iterable[object] = (),
        *,
        overwrite: bool = False,
        receipts: Path | None = None,
    ) -> None:
        self._inputs = {key: source for source in inputs if (key := _identity(source))}
        self._overwrite = overwrite
        self._receipts = receipts or data_folder() / "receipts"
        self._claimed: set[str] = set()
        self._origins: dict[str, str] = {}  # of the chosen names

    def typed(self, path: PathLike) -> None:
        """Claim a name that the user gave in full."""
        self._claim(path)
        if _is_recipe_of_a_song(real_path(path)) and not self._overwrite:
            raise KeptError(f"{path} is the recipe of the song beside it; choose another name.")
        check_writable(path)

    def chosen(self, path: PathLike, origin: str = "") -> None:
        """Claim a name that tonearm made up. Its folder need not exist yet.

        `origin` says what the file is made from. One that was made from something else is kept.
        After a `KeptError`, `write` still succeeds if the file holds just what is written.
        """
        self._claim(path)
        self._origins[_spelling(path)] = origin
        self._check_replaceable(path, origin)
        if user_path(path).parent.is_dir():
            check_writable(path)

    @contextmanager
    def write(self, path: PathLike, scratch: Path | None = None) -> Iterator[BinaryIO]:
        """`write_atomically` for a claimed name. A chosen one gets its receipt."""
        with write_atomically(path, scratch) as file, write_errors(path):
            yield file
            file.flush()
            self.approve(path, Path(file.name))

    def approve(self, path: PathLike, finished: Path) -> None:
        """Call just before moving `finished` to a claimed name, if `write` cannot be used."""
        if (origin := self._origins.get(_spelling(path))) is None:
            return
        if not _is_copy(path, finished):
            self._check_replaceable(path, origin)  # The work may have taken hours.
        with suppress(OSError):  # Without its receipt, the file is only kept next time.
            self._receipts.mkdir(parents=True, exist_ok=True)
            self._receipt(path, origin, finished).touch()
            self._origin_file(path).write_text(ascii(origin))

    def remove(self, path: PathLike, origin: str = "") -> bool:
        """Delete an earlier run's file if it is provably that. True if it was deleted."""
        if _identity(user_path(path)) in self._inputs or not self.is_own(path, origin):
            return False
        with write_errors(path):
            user_path(path).unlink()
        return True

    def is_own(self, path: PathLike, origin: str = "") -> bool:
        """Whether tonearm wrote this file, under this name and from `origin`, as it stands."""
        file = user_path(path)
        with suppress(OSError):
            return file.is_file() and self._receipt(path, origin, file).exists()
        return False

    def _claim(self, path: PathLike) -> None:
        if (key := _identity(real_path(path))) in self._inputs:
            source = self._inputs[key]
            name = getattr(source, "name", "-") if hasattr(source, "fileno") else source
            which = "that standard input reads" if name in ("-", "<stdin>") else name
            raise Error(f"The output {path} would overwrite the input {which}; give another name.")
        if _spelling(path) in self._claimed:
            raise Error(f"Two outputs would both be written to {path}; give one another name.")
        self._claimed.add(_spelling(path))

    def _check_replaceable(self, path: PathLike, origin: str) -> None:
        if self._overwrite or not os.path.lexists(user_path(path)) or self.is_own(path, origin):
            return
        advice = "move it away, or replace it with --overwrite"
        with suppress(OSError, ValueError):
            if self._origin_file(path).read_text() == ascii(origin):
                raise EditedError(f"{path} is kept, because it has been edited; {advice}.")
        raise KeptError(f"{path} is kept, because it may be a file of your own; {advice}.")

    def _origin_file(self, path: PathLike) -> Path:
        """It says what was last written at this very place, and so tells an edit from a clash."""
        return self._receipts / f"{hashlib.sha256(bytes(real_path(path))).hexdigest()}.origin"

    def _receipt(self, path: PathLike, origin: str, contents: Path) -> Path:
        """An empty file, whose name is all the proof. It holds if the output's folder is moved."""
        with contents.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(ascii((RECEIPT_VERSION, Path(path).name, origin)).encode())
        return self._receipts / digest.hexdigest()


def origin_of(source: PathLike, folder: PathLike) -> str:
    """Where an input lies, as seen from its output's folder, so that both can move together."""
    if source == "-":
        return "-"
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        return os.path.relpath(real_path(source), real_path(folder))
    return str(real_path(source))


def folded(name: str) -> str:
    """The same for two names that some file system would take as one."""
    return unicodedata.normalize("NFC", name).casefold()


def _identity(source: Any) -> tuple[int, int] | None:
    """The same for every name and link of one file, and None if `source` is no file."""
    with suppress(AttributeError, OSError, ValueError):
        if isinstance(source, str) and source == "-":
            source = sys.stdin
        is_path = isinstance(source, str | os.PathLike)
        status = user_path(source).stat() if is_path else os.fstat(source.fileno())
        return status.st_dev, status.st_ino
    return None


def _is_copy(path: PathLike, other: Path) -> bool:
    with suppress(OSError):
        return filecmp.cmp(user_path(path), other, shallow=False)
    return False


def _spelling(path: PathLike) -> str:
    return folded(str(real_path(path)))


def _is_recipe_of_a_song(path: Path) -> bool:
    """Such a file is half of another output, which the user did not name."""
    with suppress(OSError, ValueError):
        if path.suffix.lower() == ".json" and path.is_file() and path.with_suffix("").is_file():
            with path.open("rb") as file:
                return b'"tonearm recipe"' in file.read(1 << 20)
    return False
