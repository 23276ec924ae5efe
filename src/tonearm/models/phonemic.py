"""What Piper and Kokoro share: espeak-ng's phonemes, and a sentence at a time in ONNX Runtime.

Nothing here imports torch.
"""

import logging
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tonearm.audio.clip import Audio, Samples
from tonearm.audio.loudness import rms
from tonearm.errors import Error, ModelError
from tonearm.files import cache_folder
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.speech import SAMPLING, Reader, SpeechRequest, Take
from tonearm.models.voice import Voice
from tonearm.text.pieces import SENTENCE_SIZE

log = logging.getLogger(__name__)
WORKERS = 2  # A second sentence uses the cores that the first leaves idle.
WAVE_SIZE = 8
TARGET_RMS, MAX_PEAK, MAX_GAIN = 0.1, 0.9, 10
UNSUPPORTED = (
    *("style", "max_frames", "feed", "top_k", "top_p", "repetition_penalty"),
    *(f"predictor_{name}" for name in SAMPLING),
)
_DASH = re.compile(r"(?<=[^\s.…—–-])\s?(?:…|\.{3,}|[—–]+|--+)\s?(?=\w)")
_INITIAL = re.compile(r"(\b[A-Z][a-z]+ A)(?= [A-Z])")
_NUMBER_END = re.compile(r"(?<=\d)(?= (?!\d{3}\b))")
MAX_DIGITS = 50

Say = Callable[[Take, Any], Samples]  # It gives ONNX Runtime the run options that it is given.


class PhonemicSynthesizer(ABC):
    piece_size = SENTENCE_SIZE  # The voices were trained on single sentences.
    speaks_markers = False  # So that the default model refuses the same text on every machine.
    reads_phonemes = reads_voice_files = True
    takes_differ = may_skip_words = times_words = False
    language: str
    rate: int

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        self._checkpoint, name = checkpoint, checkpoint.name
        if options.device not in (None, "cpu"):
            raise Error(f"{name} runs on the CPU only.")
        if options.weights not in (None, "fp32") or options.random_weights or options.kv_cache:
            raise Error(f"{name} runs only on its own fp32 weights, and has no KV cache.")
        try:
            import piper  # noqa: F401
        except ImportError as error:
            raise Error(f"{name} needs the phonemiser in the piper-tts package.") from error
        self._workers = ThreadPoolExecutor(min(WORKERS, options.max_batch or WORKERS), "tonearm")
        self._session: Any = None
        self._lock = threading.Lock()
        self._is_closed = False

    @abstractmethod
    def _open(self, graph: Path) -> Any: ...

    @abstractmethod
    def _sayer(self, request: SpeechRequest) -> Say: ...

    def phonemes(self, request: SpeechRequest, text: str) -> str:
        raise Error(f"{self._checkpoint.name} cannot show its phonemes.")

    def load(self) -> None:
        with self._lock:
            if self._session is None and not self._is_closed:
                files = self._checkpoint.files[:2]
                self._session = self._open(self._checkpoint.fetch(files) / files[1])
                log.info("Using %s (language: %s) on cpu.", self._checkpoint.name, self.language)

    def warm_up(self) -> None:
        self.load()

    def _refuse_unsupported(self, request: SpeechRequest) -> None:
        if isinstance(request.voice, Voice):
            raise Error(f"{self._checkpoint.name} cannot clone a voice; choose qwen3-tts.")
        request.refuse(self._checkpoint.name, *UNSUPPORTED)

    def prepare(self, request: SpeechRequest, is_live: bool) -> Reader:
        say = self._sayer(request)
        self.load()
        return Reader(self.rate, WAVE_SIZE, False, partial(self._start, say))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._workers.shutdown()
        self._session = None

    def _start(self, say: Say, takes: Sequence[Take]) -> None:
        with self._lock:
            if self._is_closed:
                raise Error("The model is closed.")
            for take in takes:
                self._workers.submit(self._run, say, take)

    def _run(self, say: Say, take: Take) -> None:
        run = onnxruntime.RunOptions()
        run.log_severity_level = 4
        take.wake = lambda: setattr(run, "terminate", take.is_cancelled)
        try:
            if take.is_cancelled or self._is_closed:
                raise Error("The request was cancelled.")
            take.emit(Audio(_level(finite(say(take, run))), self.rate))
        except Exception as error:
            take.finish(error)
        else:
            take.finish()


def phonemiser(config: Any) -> Any:
    """piper-tts's, for one of its configs. It locks espeak-ng, whose state is global."""
    from piper import PiperVoice

    return PiperVoice(None, config, download_dir=cache_folder())


def phonemes(voice: Any, text: str) -> list[str]:
    # piper-tts would read what stands in double brackets as phonemes.
    text = text.replace("[", "(").replace("]", ")")
    # espeak-ng makes no pause at a dash, and takes a middle initial A for the article.
    text = _DASH.sub(", ", text)
    text = _INITIAL.sub(r"\1-", text) if voice.config.espeak_voice.startswith("en") else text
    # It drops what follows a clause's thousandth phoneme, which only numbers can reach.
    text = _NUMBER_END.sub(",", text) if sum(map(str.isdigit, text)) > MAX_DIGITS else text
    try:
        sentences = voice.phonemize(text)
    except (ImportError, RuntimeError) as error:
        raise Error(f"piper-tts cannot make phonemes for this voice ({error}).") from error
    # Its sentences also end at abbreviations, so ours are said whole.
    return [phoneme for sentence in sentences for phoneme in (" ", *sentence)][1:]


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


def finite(samples: Samples) -> Samples:
    if not np.isfinite(samples).all():
        raise ModelError("The model produced values that are not finite, so there is no audio.")
    return samples


def _level(samples: Samples) -> Samples:
    """Bring a sentence to one loudness, since voices differ widely in theirs."""
    gains = TARGET_RMS / (rms(samples) or 1), MAX_PEAK / (float(np.abs(samples).max()) or 1)
    return samples * np.float32(min(MAX_GAIN, *gains))
