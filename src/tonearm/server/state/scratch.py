"""Temporary folders for clients' audio, which the next start clears if their server was killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = "tonearm-scratch-"


@contextmanager
def folder() -> Iterator[Path]:
    """It stays locked while it is in use. The system frees the lock when a process dies."""
    with tempfile.TemporaryDirectory(prefix=PREFIX) as outer, _lock(Path(outer)):
        (files := Path(outer, "files")).mkdir()
        yield files


def clear_abandoned() -> None:
    # A folder with no `files` yet may be about to be locked.
    for files in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/files"):
        if files.parent.is_symlink():
            continue
        with suppress(OSError):  # It is in use, or another user's.
            with _lock(files.parent):
                shutil.rmtree(files)
            shutil.rmtree(files.parent)


def _lock(outer: Path) -> FileLock:
    return FileLock(outer / "lock", timeout=0, thread_local=False)
