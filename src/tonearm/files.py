"""Where files go, and writing one so that it appears whole or not at all."""

import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tonearm.errors import Error

PathLike = str | os.PathLike[str]


class WriteError(Error):
    """The system refused a write."""

    reason = ""  # The system's own words, without the path, which a server keeps to itself.


def user_path(path: PathLike) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, an unknown user's name stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real_path(path: PathLike) -> Path:
    """With every link followed. Unlike `Path.resolve`, a loop of links is no error."""
    return Path(os.path.realpath(user_path(path)))


def cache_folder() -> Path:
    """For what tonearm derives and can derive again."""
    if home := os.environ.get("TONEARM_HOME"):
        return user_path(home) / "cache"
    import platformdirs

    return platformdirs.user_cache_path("tonearm", appauthor=False)


def data_folder() -> Path:
    """For what the user saves."""
    if home := os.environ.get("TONEARM_HOME"):
        return user_path(home)
    import platformdirs

    return platformdirs.user_data_path("tonearm", appauthor=False)


def checksum(path: Path) -> str:
    """To tell whether a kept file is still as it was written."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"


@contextmanager
def write_errors(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        failure = WriteError(f"Cannot write {name}: {error.strerror or error}.")
        failure.reason = error.strerror or "the cause is not known"
        raise failure from error


def check_writable(path: PathLike) -> None:
    _, partial, file = _open_beside(path)
    file.close()
    partial.unlink()


def _open_beside(path: PathLike, scratch: Path | None = None) -> tuple[Path, Path, BinaryIO]:
    with write_errors(path):
        target = real_path(path)
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise Error(f"Cannot write {path}: it is a folder, a device or a read-only file.")
        partial = (scratch or target.parent) / f".tonearm-{os.urandom(6).hex()}.part"
        return target, partial, partial.open("xb")


@contextmanager
def write_atomically(path: PathLike, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Fails on entry if `path` cannot be written. An old file stays until the new one is whole.

    Until then the new one lies beside it, or in `scratch`, a folder on the same disk.
    """
    target, partial, file = _open_beside(path, scratch)
    try:
        if target.exists():
            shutil.copymode(target, partial)
        yield file
        with write_errors(path):
            file.flush()
            os.fsync(file.fileno())
            file.close()
            _replace(partial, target)
    finally:
        with suppress(OSError):  # A full disk fails this flush too, and has been reported.
            file.close()
        partial.unlink(missing_ok=True)


def _replace(partial: Path, target: Path) -> Path:
    """Windows refuses while anything has either open: a client that polls, or a virus scanner."""
    for seconds in (0.01, 0.03, 0.1, 0.3, 1):
        with suppress(PermissionError):
            return partial.replace(target)
        time.sleep(seconds)
    return partial.replace(target)
