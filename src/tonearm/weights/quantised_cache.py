"""Quantised matrices kept on disk, so that the next start only maps them.

A source has a folder, named by the state of its files, and each matrix is one file in it that
appears whole or not at all. So an interrupted run resumes, and two runs can share the work.
"""

import hashlib
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from tonearm import caches
from tonearm.errors import Error
from tonearm.files import cache_folder, write_atomically
from tonearm.weights.stored import StoredTensors
from tonearm.weights.tensors import Source

FORMAT = 1  # Raise this when the layout or the rounding in `quantised` changes.
SOURCES = "sources.json"


def file_for(source: Source, matrix: object) -> Path | None:
    """Where the matrix that is so described is kept. Random or adapted ones are not."""
    if not isinstance(source, StoredTensors):
        return None
    paths = tuple(str(path.resolve()) for path in source.paths)
    folder = _prepared(cache_folder() / "quantised" / _state(paths), paths)
    return folder / _digest([str(source.path), matrix])


def mapped(file: Path, size: int) -> Tensor | None:
    """None if it is missing or damaged. Checking it reads the pages that a first run would."""
    with suppress(OSError, RuntimeError):
        if file.stat().st_size == size:
            buffer = torch.from_file(str(file), shared=False, size=size, dtype=torch.int8)
            return buffer if caches.is_intact(file, buffer.numpy()) else None
    return None


def keep(file: Path, buffer: Tensor) -> None:
    caches.keep(file, buffer.numpy().data)


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def _state(paths: Sequence[str]) -> str:
    stats = [Path(path).stat() for path in paths]
    # On Windows ctime is when a name was first used, so only the inode shows a replacement.
    facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in stats]
    return _digest([FORMAT, paths, facts])


@cache
def _prepared(folder: Path, paths: tuple[str, ...]) -> Path:
    """Delete what was made from files that have changed or gone, and start this folder."""
    for listing in folder.parent.glob(f"*/{SOURCES}"):
        with suppress(OSError, ValueError, TypeError):
            if _state(json.loads(listing.read_bytes())) == listing.parent.name:
                continue
        shutil.rmtree(listing.parent, ignore_errors=True)
    with suppress(OSError, Error):
        folder.mkdir(parents=True, exist_ok=True)
        with write_atomically(folder / SOURCES) as out:
            out.write(json.dumps(paths).encode())
    return folder
