"""Opening a voice. Its rewritten, optimised graphs are cached for later starts."""

import hashlib
import logging
import platform
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tonearm import caches
from tonearm.cores import usable_cores
from tonearm.errors import Error
from tonearm.files import cache_folder
from tonearm.models.piper.session import Session, open_graph

log = logging.getLogger(__name__)
FORMAT = 2  # Raise this when `graph.rewrite` changes.
PARTS = "head", "tail"


def open_session(path: Path) -> Session:
    """Protobuf's and ONNX Runtime's errors share no base class, hence the wide handlers."""
    stem = _cache_path(path)
    cached = {part: stem.with_suffix(f".{part}.onnx") for part in PARTS}
    if all(map(caches.is_intact, cached.values())):  # Damaged weights would load, and speak noise.
        with suppress(Exception):
            return Session(*(_open(part, cached[part], optimises=False) for part in PARTS))

    from tonearm.models.piper.graph import rewrite

    try:
        graphs = dict(zip(PARTS, rewrite(path), strict=True))
        with suppress(Exception):
            return _open_and_keep(graphs, cached)
        session = Session(*(_open(part, graph) for part, graph in graphs.items()))
    except (Error, MemoryError):
        raise
    except OSError as error:
        raise _unreadable(path, error) from error
    except Exception as error:
        raise Error(f"{path} is truncated or is not an ONNX model.") from error
    log.warning(
        "The disk that holds %s is full or cannot be written, so this voice will start slowly.",
        cache_folder(),
    )
    return session


def _open(part: str, graph: Path | bytes, **options: Any) -> Any:
    return open_graph(graph, usable_cores() if part == "head" else 1, **options)


def _open_and_keep(graphs: dict[str, bytes], cached: dict[str, Path]) -> Session:
    folder = cached["head"].parent
    folder.mkdir(parents=True, exist_ok=True)
    for outdated in folder.glob("*.onnx*"):
        outdated.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        session = Session(*(_open(p, graphs[p], save_to=Path(scratch, p)) for p in PARTS))
        for part, path in cached.items():
            caches.seal(path, Path(scratch, part).read_bytes())
            Path(scratch, part).replace(path)
    return session


def _cache_path(path: Path) -> Path:
    try:
        status = path.stat()
    except OSError as error:
        raise _unreadable(path, error) from error
    # An optimised graph has its weights laid out for one CPU's vector width.
    cpu = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")
    state = FORMAT, onnxruntime.__version__, cpu, status.st_size, status.st_mtime_ns
    voice, version = (
        hashlib.sha256(repr(key).encode()).hexdigest()[:16] for key in (str(path.resolve()), state)
    )
    return cache_folder() / "piper" / voice / version


def _unreadable(path: Path, error: OSError) -> Error:
    return Error(f"Cannot read {path}: {error.strerror}.")
