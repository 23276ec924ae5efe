"""Piper voices behind the speech interface."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.errors import Error, unknown
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.phonemic import PhonemicSynthesizer, Say, phonemes, phonemiser
from tonearm.models.piper.session import Session, open_session
from tonearm.models.speech import SpeechRequest, Take
from tonearm.text.languages import language_code
from tonearm.weights.configs import config_errors, read_json

MAX_TEMPERATURE = 2  # It scales the noise in durations, which grow exponentially with it.
NOISE_PER_ID = 1024  # 192 channels for five frames; an id lasts about two and a half.


class Synthesizer(PhonemicSynthesizer):
    takes_differ, reads_voice_files = True, False

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        super().__init__(checkpoint, options)
        from piper import PiperConfig

        path = checkpoint.fetch(checkpoint.files[:1]) / checkpoint.files[0]
        values = read_json(path)
        with config_errors(path):
            self.config = PiperConfig.from_dict(values)
            code = values.get("language", {}).get("code") or self.config.espeak_voice
            self.language, self.rate = language_code(code), self.config.sample_rate
        self.voices = list(self.config.speaker_id_map) or [checkpoint.name]
        self._phonemiser = phonemiser(self.config)

    def check(self, request: SpeechRequest) -> str:
        self._refuse_unsupported(request)
        if request.language not in ("auto", self.language):
            raise unknown("language", request.language, ["auto", self.language])
        if (request.temperature or 0) > MAX_TEMPERATURE:
            name = self._checkpoint.name
            raise Error(f"{name} takes a temperature of at most {MAX_TEMPERATURE}.")
        self._speaker_id(request)
        return self.language

    def phonemes(self, request: SpeechRequest, text: str) -> str:
        return "".join(phonemes(self._phonemiser, text))

    def _open(self, graph: Path) -> Session:
        return open_session(graph)

    def _sayer(self, request: SpeechRequest) -> Say:
        return partial(self._say, request)

    def _speaker_id(self, request: SpeechRequest) -> int:
        default = self.config.default_speaker_id
        speakers = {self._checkpoint.name: default, **self.config.speaker_id_map}
        if not isinstance(request.voice, str):
            return default
        for name, speaker in speakers.items():
            if name.lower() == request.voice.lower():
                return speaker
        raise unknown("voice", request.voice, speakers)

    def _say(self, request: SpeechRequest, take: Take, run: Any) -> Samples:
        ids = self._phonemiser.phonemes_to_ids(phonemes(self._phonemiser, take.piece.text))
        config, heat = self.config, 1 if request.temperature is None else request.temperature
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
        samples: Samples = self._session.run(inputs, run)
        return samples
