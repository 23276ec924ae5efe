"""How much of a model is on disk, which is also how far its download has come."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tonearm.contracts.checkpoint import Checkpoint

STALLED_SECONDS = 30  # A partial file that is older was left by a download that died.


def bytes_on_disk(checkpoint: Checkpoint) -> tuple[int, int]:
    """In whole files, and in those that any process is now downloading from its repositories."""
    parts = (checkpoint, *checkpoint.needs)
    whole = {path for part in parts for path in _files(part)}
    caches = {_cache(part) for part in parts if not part.find()}
    partial = (path for cache in caches for path in cache.glob("blobs/*.incomplete"))
    return _size(whole), _size(partial, since=time.time() - STALLED_SECONDS)


def missing_bytes(checkpoint: Checkpoint) -> int:
    """What is still to download, or 0 if the catalog does not know its size."""
    if checkpoint.is_here:
        return 0
    return max(checkpoint.megabytes * 10**6 - bytes_on_disk(checkpoint)[0], 0)


def _cache(part: Checkpoint) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{part.repo.replace('/', '--')}")


def _files(part: Checkpoint) -> Iterator[Path]:
    from huggingface_hub import try_to_load_from_cache

    names = part.gguf_files or part.files
    folder = part.folder
    if not folder:  # Files arrive in order, so the first tells where all will be.
        first = try_to_load_from_cache(part.repo, names[0], revision=part.revision)
        folder = Path(first).parents[names[0].count("/")] if isinstance(first, str) else None
    if folder:
        yield from part.paths_in(folder)


def _size(paths: Iterable[Path], since: float = 0) -> int:
    size = 0
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            size += status.st_size if status.st_mtime >= since else 0
    return size
