"""Running a voice in ONNX Runtime."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tonearm.audio.clip import Samples
from tonearm.cores import usable_cores
from tonearm.models.piper.workers import Workers
from tonearm.runtime.job import Job

SLICE_SIZE = 384  # columns, about half a second: a slice's tensors stay in the CPU's cache.


class Session:
    """The tail's convs are too narrow to share among threads, so each core takes whole slices."""

    def __init__(self, head: Any, tail: Any) -> None:
        self._head, self._tail = head, tail
        self._cut = tail.get_inputs()[0].name
        self._halo = int(tail.get_modelmeta().custom_metadata_map["halo"])
        self._workers = Workers(usable_cores())

    def run(
        self, inputs: dict[str, Any], job: Job[Any] | None = None, options: Any = None
    ) -> Samples:
        """The job gives its slices their place in the queue."""
        job = job or Job(lambda: None)
        (features,) = self._head.run(None, inputs, options)

        def vocode(start: int) -> Any:
            before = min(start, self._halo)
            columns = features[..., start - before : start + SLICE_SIZE + self._halo]
            (samples,) = self._tail.run(None, {self._cut: columns}, options)
            return samples.reshape(columns.shape[-1], -1)[before : before + SLICE_SIZE]

        starts = range(0, features.shape[-1], SLICE_SIZE)
        slices = [self._workers.submit(job, partial(vocode, start)) for start in starts]
        return np.concatenate([future.result() for future in slices]).ravel()

    def close(self) -> None:
        self._workers.close()


def open_graph(
    model: Path | bytes, threads: int, *, optimises: bool = True, save_to: Path | None = None
) -> Any:
    """A session on the CPU. `save_to` gets the graph as it was optimised."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Failures arrive as exceptions.
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # A pattern serves one length, and lengths seldom repeat.
    # Threads that spin while they wait would take the cores from other sentences.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if save_to:
        options.optimized_model_filepath = str(save_to)
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
