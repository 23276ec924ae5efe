"""Kokoro behind the speech interface. It draws no noise, so every seed gives the same speech."""

import math
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.audio.loudness import trimmed
from tonearm.cores import usable_cores
from tonearm.errors import Error, unknown
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.kokoro import voices
from tonearm.models.kokoro.spelling import respell
from tonearm.models.phonemic import (
    PhonemicSynthesizer,
    Say,
    finite,
    open_graph,
    phonemes,
    phonemiser,
)
from tonearm.models.speech import SpeechRequest, Take
from tonearm.text.languages import is_mostly_latin
from tonearm.weights.configs import config_errors, read_json

INPUTS = {"input_ids", "style", "speed"}


class Synthesizer(PhonemicSynthesizer):
    language, rate = "auto", 24_000

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        super().__init__(checkpoint, options)
        path = checkpoint.fetch(checkpoint.files[:1]) / checkpoint.files[0]
        with config_errors(path):
            self._ids = {key: int(n) for key, n in read_json(path)["model"]["vocab"].items() if n}

    @property
    def voices(self) -> list[str]:
        return voices.available(self._checkpoint)

    def check(self, request: SpeechRequest) -> str:
        self._refuse_unsupported(request)
        if request.temperature:
            request.refuse(self._checkpoint.name, "temperature")
        return voices.language_of(self._name(request))

    def _name(self, request: SpeechRequest) -> str:
        names, language = self.voices, request.language
        suitable = [name for name in names if language in ("auto", voices.language_of(name))]
        if not suitable:
            raise unknown("language", language, {"auto", *map(voices.language_of, names)})
        name = str(request.voice or suitable[0]).lower()
        if name not in names:
            raise unknown("voice", request.voice, names)
        if name not in suitable:
            raise Error(f"{name} does not speak {language}; choose from {', '.join(suitable)}.")
        return name

    def _open(self, graph: Path) -> Any:
        try:
            session = open_graph(graph, usable_cores())
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise Error(f"{graph} is missing, truncated or not an ONNX model.") from error
        if {entry.name for entry in session.get_inputs()} != INPUTS:
            raise Error(f"{graph} is an ONNX model, but not Kokoro.")
        return session

    def _sayer(self, request: SpeechRequest) -> Say:
        from piper import PhonemeType, PiperConfig

        name = self._name(request)
        config = PiperConfig(0, 1, self.rate, voices.ACCENTS[name[0]], {}, PhonemeType.ESPEAK)
        return partial(
            self._say, name, phonemiser(config), voices.read_styles(self._checkpoint, name)
        )

    def _say(self, name: str, voice: Any, styles: Samples, take: Take, run: Any) -> Samples:
        if voices.language_of(name) != "hi" and not is_mostly_latin(take.piece.text):
            raise Error(f"{name} cannot read the script of {take.piece.excerpt}")
        spelt = respell("".join(phonemes(voice, take.piece.text)), voice.config.espeak_voice)
        spelt = "".join(filter(self._ids.__contains__, spelt))
        # A sentence that is too long is said in parts of like length, cut between words.
        size = len(spelt) // math.ceil(len(spelt) / (voices.MAX_PHONEMES - 40) or 1) + 40
        parts = textwrap.wrap(spelt, size) or ["."]
        # The model puts up to half a second of silence on each side, where pauses are ours to set.
        return np.concatenate([trimmed(self._run_graph(p, styles, run), self.rate) for p in parts])

    def _run_graph(self, spelt: str, styles: Samples, options: Any) -> Samples:
        ids = np.array([[0, *map(self._ids.__getitem__, spelt), 0]], np.int64)
        inputs = {"input_ids": ids, "style": styles[len(spelt) - 1], "speed": np.ones(1, "f4")}
        samples: Samples = self._session.run(None, inputs, options)[0][0]
        return finite(samples)
