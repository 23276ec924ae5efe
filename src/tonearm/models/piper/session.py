"""Opening a voice in ONNX Runtime. Its rewritten, optimised graph is cached for the next start."""

import hashlib
import platform
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tonearm.errors import Error
from tonearm.files import cache_folder, write_atomically

FORMAT = 1  # Raise this when `graph.rewrite` changes.
INPUTS = {"input", "input_lengths", "scales", "noise"}


def open_session(path: Path) -> Any:
    cached = _cache_path(path)
    with suppress(Exception):  # A missing or damaged cache is made again.
        return _session(cached, is_optimised=True)

    from tonearm.models.piper.graph import rewrite

    with tempfile.TemporaryDirectory() as folder:
        optimised = Path(folder, "voice.onnx")
        try:
            session = _session(rewrite(path), save_to=optimised)
        except Exception as error:  # Protobuf and ONNX Runtime share no base class.
            raise Error(f"{path} is truncated or is not an ONNX model.") from error
        if {entry.name for entry in session.get_inputs()} - {"sid"} != INPUTS:
            raise Error(f"{path} is an ONNX model, but not a Piper voice.")
        with suppress(OSError, Error):  # Without a cache, the next start is only slower.
            cached.parent.mkdir(parents=True, exist_ok=True)
            for outdated in cached.parent.glob("*.onnx"):
                outdated.unlink()
            with write_atomically(cached) as file:
                file.write(optimised.read_bytes())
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
    return cache_folder() / "piper" / voice / f"{version}.onnx"


def _session(model: Path | bytes, is_optimised: bool = False, save_to: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Failures arrive as exceptions.
    if is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if save_to:
        options.optimized_model_filepath = str(save_to)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
