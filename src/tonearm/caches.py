"""Checking a derived file before it is trusted. Its checksum lies beside it, as NAME.sum."""

import mmap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tonearm.errors import Error
from tonearm.files import PathLike, write_atomically

BLOCK = 512  # bytes: a disk's sector


def keep(path: Path, data: Any) -> None:
    """Write any bytes-like object. A failure is no error, since the next start is only slower."""
    with suppress(OSError, Error):
        with write_atomically(path) as file:
            file.write(data)
        seal(path, data)


def seal(path: PathLike, data: Any) -> None:
    with suppress(OSError):
        _sum_file(path).write_bytes(_checksum(path, data))


def is_intact(path: PathLike, data: Any = None) -> bool:
    """Whether the file holds what was sealed. `data` is its contents, if already mapped."""
    with suppress(OSError, ValueError):  # An empty file cannot be mapped.
        if data is not None:
            return _sum_file(path).read_bytes() == _checksum(path, data)
        with (
            Path(path).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        ):
            return is_intact(path, mapped)
    return False


@contextmanager
def checked_numba_cache() -> Iterator[None]:
    """Functions that are declared in this block with `cache=True` have their files checked.

    Numba itself fails for ever on a file that is cut, and runs whatever machine code it finds.
    """
    from numba.core import caching

    unchecked: Any = caching.IndexDataCacheFile

    class Checked(unchecked):  # type: ignore[misc]
        def _load_index(self) -> Any:
            return super()._load_index() if is_intact(self._index_path) else {}

        def _load_data(self, name: str) -> Any:
            return super()._load_data(name) if is_intact(self._data_path(name)) else None

        @contextmanager
        def _open_for_write(self, path: str) -> Iterator[Any]:
            with super()._open_for_write(path) as file:
                yield file
            seal(path, Path(path).read_bytes())

    vars(caching)["IndexDataCacheFile"] = Checked
    try:
        yield
    finally:
        vars(caching)["IndexDataCacheFile"] = unchecked


def _sum_file(path: PathLike) -> Path:
    return Path(f"{path}.sum")


def _checksum(path: PathLike, data: Any) -> bytes:
    """A CRC of the name and of each block's sum. A CRC of all the bytes is far slower."""
    contents = np.frombuffer(data, np.uint8)
    blocks, rest = np.split(contents, [len(contents) - len(contents) % BLOCK])
    sums = np.einsum("ij->i", blocks.view("<u8").reshape(-1, BLOCK // 8))
    facts = ascii(Path(path).name).encode() + sums.tobytes() + rest.tobytes()
    return f"{len(contents)} {zlib.crc32(facts):08x}\n".encode()
