"""Running a voice in ONNX Runtime. Its rewritten, optimised graphs are cached for later starts."""

import hashlib
import platform
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tonearm.audio.clip import Samples
from tonearm.cores import usable_cores
from tonearm.errors import Error
from tonearm.files import cache_folder, write_atomically
from tonearm.models.phonemic import open_graph

FORMAT = 2  # Raise this when `graph.rewrite` changes.
SLICE_SIZE = 384  # columns, about half a second: a slice's tensors stay in the CPU's cache.


class Session:
    """The tail's convs are too narrow to share among threads, so each core takes whole slices."""

    def __init__(self, head: Any, tail: Any) -> None:
        self._head, self._tail = head, tail
        self._cut = tail.get_inputs()[0].name
        self._halo = int(tail.get_modelmeta().custom_metadata_map["halo"])
        self._workers = ThreadPoolExecutor(usable_cores(), "tonearm")

    def run(self, inputs: dict[str, Any], options: Any = None) -> Samples:
        (features,) = self._head.run(None, inputs, options)

        def vocode(start: int) -> Any:
            before = min(start, self._halo)
            columns = features[..., start - before : start + SLICE_SIZE + self._halo]
            (samples,) = self._tail.run(None, {self._cut: columns}, options)
            return samples.reshape(columns.shape[-1], -1)[before : before + SLICE_SIZE]

        slices = self._workers.map(vocode, range(0, features.shape[-1], SLICE_SIZE))
        return np.concatenate(list(slices)).ravel()


def open_session(path: Path) -> Session:
    stem, threads = _cache_path(path), {"head": usable_cores(), "tail": 1}
    cached = {part: stem.with_suffix(f".{part}.onnx") for part in threads}
    with suppress(Exception):  # A missing or damaged cache is made again.
        return Session(*(open_graph(cached[p], threads[p], optimises=False) for p in threads))

    from tonearm.models.piper.graph import rewrite

    with tempfile.TemporaryDirectory() as folder:
        try:
            parts = zip(threads, rewrite(path), strict=True)
            session = Session(
                *(open_graph(m, threads[p], save_to=Path(folder, p)) for p, m in parts)
            )
        except Error:
            raise
        except Exception as error:  # Protobuf and ONNX Runtime share no base class.
            raise Error(f"{path} is truncated or is not an ONNX model.") from error
        with suppress(OSError, Error):  # Without a cache, the next start is only slower.
            stem.parent.mkdir(parents=True, exist_ok=True)
            for outdated in stem.parent.glob("*.onnx"):
                outdated.unlink()
            for part, target in cached.items():
                with write_atomically(target) as file:
                    file.write(Path(folder, part).read_bytes())
    return session


def _cache_path(path: Path) -> Path:
    try:
        status = path.stat()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error
    # An optimised graph has its weights laid out for one CPU's vector width.
    cpu = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")
    state = FORMAT, onnxruntime.__version__, cpu, status.st_size, status.st_mtime_ns
    voice, version = (
        hashlib.sha256(repr(key).encode()).hexdigest()[:16] for key in (str(path.resolve()), state)
    )
    return cache_folder() / "piper" / voice / version
