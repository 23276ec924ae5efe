"""Kokoro behind the speech interface. It draws no noise, so every seed gives the same speech."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.audio.loudness import trimmed
from tonearm.cores import usable_cores
from tonearm.errors import Error
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.kokoro import voices
from tonearm.models.kokoro.spelling import Speller
from tonearm.models.kokoro.voices import Blend
from tonearm.models.phonemic import PhonemicSynthesizer, Say, finite, open_graph
from tonearm.models.speech import SpeechRequest, Take
from tonearm.weights.configs import config_errors, read_json

INPUTS = {"input_ids", "style", "speed"}


class Synthesizer(PhonemicSynthesizer):
    language, rate = "auto", 24_000

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        super().__init__(checkpoint, options)
        path = checkpoint.fetch(checkpoint.files[:1]) / checkpoint.files[0]
        with config_errors(path):
            vocab = {key: int(n) for key, n in read_json(path)["model"]["vocab"].items()}
        self._speller = cache(partial(Speller, vocab))

    @property
    def voices(self) -> list[str]:
        return voices.available(self._checkpoint)

    def check(self, request: SpeechRequest) -> str:
        self._refuse_unsupported(request)
        if request.temperature:
            request.refuse(self._checkpoint.name, "temperature")
        return self._blend(request).language

    def phonemes(self, request: SpeechRequest, text: str) -> str:
        return self._speller(self._blend(request).accent).phonemes(text)

    def _blend(self, request: SpeechRequest) -> Blend:
        return voices.choose(self._checkpoint, str(request.voice or ""), request.language)

    def _open(self, graph: Path) -> Any:
        try:
            session = open_graph(graph, usable_cores())
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise Error(f"{graph} is missing, truncated or not an ONNX model.") from error
        if {entry.name for entry in session.get_inputs()} != INPUTS:
            raise Error(f"{graph} is an ONNX model, but not Kokoro.")
        return session

    def _sayer(self, request: SpeechRequest) -> Say:
        accent, styles = voices.load(self._checkpoint, str(request.voice or ""), request.language)
        return partial(self._say, self._speller(accent), styles)

    def _say(self, speller: Speller, styles: Samples, take: Take, run: Any) -> Samples:
        parts = [self._run_graph(part.ids, styles, run) for part in speller.spell(take.piece.text)]
        # The model puts up to half a second of silence on each side, where pauses are ours to set.
        return np.concatenate([trimmed(part, self.rate) for part in parts])

    def _run_graph(self, ids: list[int], styles: Samples, options: Any) -> Samples:
        inputs = {
            "input_ids": np.array([[0, *ids, 0]], np.int64),
            "style": styles[None, len(ids) - 1],
            "speed": np.ones(1, "f4"),
        }
        samples: Samples = self._session.run(None, inputs, options)[0][0]
        return finite(samples)
