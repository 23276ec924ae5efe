"""Piper voices behind the speech interface."""

import logging
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime

from tonearm import notices
from tonearm.audio.clip import Audio, Samples
from tonearm.audio.loudness import evened
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import PreparedModel, SpeechRequest, Take, VoiceSource
from tonearm.cores import returning_memory
from tonearm.errors import Error, unknown
from tonearm.models.fixed_voices import finite, refuse_unsupported, require_phonemiser
from tonearm.models.piper.loading import open_session
from tonearm.models.piper.session import Session
from tonearm.models.piper.spelling import Speller, repunctuated
from tonearm.models.piper.workers import Workers
from tonearm.text.languages import language_code
from tonearm.text.pieces import SENTENCE_SIZE
from tonearm.weights.configs import config_errors, read_json

log = logging.getLogger(__name__)
WORKERS = 2  # A second sentence uses the cores that the first leaves idle.
WAVE_SIZE = 8
MAX_TEMPERATURE = 2  # It scales the noise in durations, which grow exponentially with it.
NOISE_PER_ID = 1024  # 192 channels for five frames; an id lasts about two and a half.
MAX_PHRASE = 60  # phonemes. Voices babble only on short phrases.
# Seconds for a phrase and for each of its phonemes, past which it is slow. They usually take 0.06.
SLOW_PHRASE, SLOW_PHONEME = 0.2, 0.085
BABBLE_RATIO = 1.25  # of a slow take's length to that of a sound one


class Synthesizer:
    piece_size = SENTENCE_SIZE  # The voices were trained on single sentences.
    speaks_markers = False  # So that the default model refuses the same text on every machine.
    voice_source: VoiceSource = "preset"
    takes_differ = True
    may_skip_words = reads_voice_files = times_words = False

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        self._checkpoint, name = checkpoint, checkpoint.name
        if options.device not in (None, "cpu"):
            raise Error(f"{name} runs on the CPU only.")
        if options.weights not in (None, "fp32") or options.random_weights or options.kv_cache:
            raise Error(f"{name} runs only on its own fp32 weights, and has no KV cache.")
        require_phonemiser(name)
        from piper import PiperConfig

        path = checkpoint.fetch(checkpoint.files[:1]) / checkpoint.files[0]
        values = read_json(path)
        with config_errors(path):
            self.config = PiperConfig.from_dict(values)
            code = values.get("language", {}).get("code") or self.config.espeak_voice
            self.language, self.rate = language_code(code), self.config.sample_rate
        self.voices = list(self.config.speaker_id_map) or [name]
        self._speller = Speller(name, self.config)
        self.reads_phonemes = self._speller.reads_ipa
        most = min(options.max_batch or WORKERS + 1, WORKERS + 1)
        self._workers = Workers(min(most, WORKERS), spare=int(most > WORKERS))
        self._session: Session | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def load(self) -> Session:
        with self._lock:
            if self._is_closed:
                raise Error("The model is closed.")
            if self._session is None:
                self._session = open_session(self._checkpoint.fetch() / self._checkpoint.files[1])
                log.info("Using %s (language: %s) on cpu.", self._checkpoint.name, self.language)
            return self._session

    def warm_up(self) -> None:
        self.load()

    def check(self, request: SpeechRequest) -> str:
        refuse_unsupported(self._checkpoint.name, request)
        if request.language not in ("auto", self.language):
            raise unknown("language", request.language, ["auto", self.language])
        if (request.temperature or 0) > MAX_TEMPERATURE:
            name = self._checkpoint.name
            raise Error(f"{name} takes a temperature of at most {MAX_TEMPERATURE}.")
        self._speaker_id(request)
        return self.language

    def phonemes(self, request: SpeechRequest, text: str) -> str:
        return "".join(self._speller.spell(text))

    def prepare(self, request: SpeechRequest, is_live: bool) -> PreparedModel:
        self.load()
        return PreparedModel(self.rate, WAVE_SIZE, False, partial(self._start, request))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._workers.close()
        if self._session:
            with returning_memory():
                self._session.close()
                self._session = None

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
        for take in takes:
            self._workers.submit(take, notices.carried(partial(self._run, request, take)))

    def _run(self, request: SpeechRequest, take: Take) -> None:
        run = onnxruntime.RunOptions()
        run.log_severity_level = 4
        take.wake = lambda: setattr(run, "terminate", take.is_cancelled)
        try:
            if take.is_cancelled:
                raise Error("The request was cancelled.")
            take.emit(Audio(evened(finite(self._say(request, take, run))), self.rate))
        except Exception as error:
            take.finish(error)
        else:
            take.finish()

    def _say(self, request: SpeechRequest, take: Take, run: Any) -> Samples:
        """Some voices babble for seconds on a phrase such as "Chapter three.", as if their
        recordings went on there. So a slow phrase is tried with other punctuation and noise.
        """
        session, phonemes = self.load(), self._speller.spell(take.piece.text)
        random = np.random.default_rng(take.seed)
        first = best = session.run(self._inputs(request, phonemes, random), take, run)
        slow = (SLOW_PHRASE + SLOW_PHONEME * len(phonemes)) * self.config.length_scale * self.rate
        for other in repunctuated(phonemes) if len(phonemes) <= MAX_PHRASE else ():
            if len(best) <= slow:
                break
            best = min(best, session.run(self._inputs(request, other, random), take, run), key=len)
        return best if len(first) > BABBLE_RATIO * len(best) else first

    def _inputs(
        self, request: SpeechRequest, phonemes: list[str], random: np.random.Generator
    ) -> dict[str, Any]:
        ids = self._speller.ids(phonemes)
        config, heat = self.config, 1 if request.temperature is None else request.temperature
        scales = heat * config.noise_scale, config.length_scale, heat * config.noise_w_scale
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
            "noise": random.standard_normal(NOISE_PER_ID * len(ids), np.float32),
        }
        if config.num_speakers > 1:
            inputs["sid"] = np.array([self._speaker_id(request)], np.int64)
        return inputs
