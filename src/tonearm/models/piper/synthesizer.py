"""Piper voices behind the speech interface. Nothing here imports torch."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

from tonearm.audio.clip import Audio, Samples
from tonearm.errors import Error, ModelError, unknown
from tonearm.files import cache_folder
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.piper.session import open_session
from tonearm.models.speech import SAMPLING, Reader, SpeechRequest, Take
from tonearm.models.voice import Voice
from tonearm.text.languages import language_code
from tonearm.text.pieces import SENTENCE_SIZE
from tonearm.weights.configs import config_errors, read_json

log = logging.getLogger(__name__)
WORKERS = 2  # A second sentence uses the cores that the first leaves idle in its head.
WAVE_SIZE = 8
MAX_TEMPERATURE = 2  # It scales the noise in durations, which grow exponentially with it.
NOISE_PER_ID = 1024  # 192 channels for five frames; an id lasts about two and a half.
TARGET_RMS, MAX_PEAK, MAX_GAIN = 0.1, 0.9, 10
UNSUPPORTED = (
    *("style", "max_frames", "feed", "top_k", "top_p", "repetition_penalty"),
    *(f"predictor_{name}" for name in SAMPLING),
)


class Synthesizer:
    piece_size = SENTENCE_SIZE  # The voices were trained on single sentences.
    speaks_markers = False  # So that the default model refuses the same text on every machine.

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        if options.device not in (None, "cpu"):
            raise Error("Piper voices run on the CPU only.")
        if options.weights not in (None, "fp32") or options.random_weights:
            raise Error("Piper voices run only on their own fp32 weights.")
        try:
            from piper import PiperConfig
        except ImportError as error:
            raise Error("Piper voices need the phonemiser in the piper-tts package.") from error
        self._checkpoint = checkpoint
        path = checkpoint.fetch(checkpoint.files[:1]) / checkpoint.files[0]
        values = read_json(path)
        with config_errors(path):
            self.config = PiperConfig.from_dict(values)
            code = values.get("language", {}).get("code") or self.config.espeak_voice
            self.language = language_code(code)
        self.voices = list(self.config.speaker_id_map) or [checkpoint.name]
        self._workers = ThreadPoolExecutor(min(WORKERS, options.max_batch or WORKERS), "tonearm")
        self._voice: Any = None
        self._lock = threading.Lock()
        self._is_closed = False

    def load(self) -> None:
        from piper import PiperVoice

        with self._lock:
            if self._voice is None and not self._is_closed:
                session = open_session(self._checkpoint.fetch() / self._checkpoint.files[1])
                self._voice = PiperVoice(session, self.config, download_dir=cache_folder())
                log.info("Using %s (language: %s) on cpu.", self._checkpoint.name, self.language)

    def check(self, request: SpeechRequest) -> None:
        name = self._checkpoint.name
        if isinstance(request.voice, Voice):
            raise Error(f"{name} cannot clone a voice; choose qwen3-tts.")
        request.refuse(name, *UNSUPPORTED)
        if request.language not in ("auto", self.language):
            raise unknown("language", request.language, ["auto", self.language])
        if (request.temperature or 0) > MAX_TEMPERATURE:
            raise Error(f"{name} takes a temperature of at most {MAX_TEMPERATURE}.")
        self._speaker_id(request)

    def prepare(self, request: SpeechRequest, is_live: bool) -> Reader:
        self.load()
        return Reader(self.config.sample_rate, WAVE_SIZE, False, partial(self._start, request))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._workers.shutdown()
        self._voice = None

    def _speaker_id(self, request: SpeechRequest) -> int:
        default = self.config.default_speaker_id
        speakers = {self._checkpoint.name: default, **self.config.speaker_id_map}
        if not isinstance(request.voice, str):
            return default
        for name, speaker in speakers.items():
            if name.lower() == request.voice.lower():
                return speaker
        raise unknown("voice", request.voice, speakers)

    def _start(self, request: SpeechRequest, takes: Sequence[Take]) -> None:
        with self._lock:
            if self._is_closed:
                raise Error("The model is closed.")
            for take in takes:
                self._workers.submit(self._run, request, take)

    def _run(self, request: SpeechRequest, take: Take) -> None:
        run = onnxruntime.RunOptions()
        run.log_severity_level = 4
        take.wake = lambda: setattr(run, "terminate", take.is_cancelled)
        try:
            if take.is_cancelled or self._is_closed:
                raise Error("The request was cancelled.")
            samples = self._voice.session.run(self._inputs(request, take), run)
            take.emit(Audio(_level(samples), self.config.sample_rate))
        except Exception as error:
            take.finish(error)
        else:
            take.finish()

    def _inputs(self, request: SpeechRequest, take: Take) -> dict[str, Any]:
        # piper-tts would read what stands in double brackets as phonemes.
        text = take.piece.text.replace("[", "(").replace("]", ")")
        try:
            sentences = self._voice.phonemize(text)
        except (ImportError, RuntimeError) as error:
            raise Error(f"piper-tts cannot make phonemes for this voice ({error}).") from error
        # Its sentences also end at abbreviations, so ours are said whole.
        phonemes = [phoneme for sentence in sentences for phoneme in (" ", *sentence)][1:]
        ids, config = self._voice.phonemes_to_ids(phonemes), self.config
        heat = 1 if request.temperature is None else request.temperature
        scales = heat * config.noise_scale, config.length_scale, heat * config.noise_w_scale
        random = np.random.default_rng(take.seed)
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
            "noise": random.standard_normal(NOISE_PER_ID * len(ids), np.float32),
        }
        if config.num_speakers > 1:
            inputs["sid"] = np.array([self._speaker_id(request)], np.int64)
        return inputs


def _level(samples: Samples) -> Samples:
    """Bring a sentence to one loudness, since voices differ widely in theirs."""
    if not np.isfinite(samples).all():
        raise ModelError("The model produced values that are not finite, so there is no audio.")
    rms, peak = float(np.sqrt(np.square(samples).mean())), float(np.abs(samples).max())
    return samples * np.float32(min(MAX_GAIN, TARGET_RMS / (rms or 1), MAX_PEAK / (peak or 1)))
