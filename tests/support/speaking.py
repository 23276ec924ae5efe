"""Real voices made to slip as a model that decides when to stop can, and a voice of tones."""

from dataclasses import dataclass, field, replace

import numpy as np

from tonearm import Audio, Speaker, Word
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import PreparedModel
from tonearm.models.piper.synthesizer import Synthesizer as Piper

PIPER = "en_US-ljspeech-medium"


def let_piper_slip(monkeypatch, slips):
    """Its next takes say the texts in `slips`, and then their own. Returns the texts asked for."""
    prepare, asked = Piper.prepare, []

    def slipping(self, request, is_live):
        reader = prepare(self, request, is_live)

        def start(takes):
            for take in takes:
                asked.append(take.piece.text)
                if slips:
                    take.piece = replace(take.piece, text=slips.pop(0))
            reader.start(takes)

        return replace(reader, start=start)

    monkeypatch.setattr(Piper, "prepare", slipping)
    monkeypatch.setattr(Piper, "may_skip_words", True)
    return asked


@dataclass
class Tones:
    """A synthesizer that times its words. Each is a tone between silences, in its own chunk."""

    rate: int = 16_000
    takes: list = field(default_factory=list)
    piece_size, language, voices = 12, "en", ()
    voice_source = "preset"
    speaks_markers = takes_differ = may_skip_words = reads_voice_files = reads_phonemes = False
    times_words = True

    def __post_init__(self):
        self.speaker = Speaker(PIPER, LoadOptions())
        self.speaker._synthesizer = lambda checkpoint: self

    def check(self, request):
        return self.language

    def prepare(self, request, is_live):
        rate = 8000 if request.voice == "low" else self.rate
        return PreparedModel(
            rate, 4, False, lambda takes: [self._say(t, request, rate) for t in takes]
        )

    def _say(self, take, request, rate):
        self.takes.append(take)
        tone = 0.5 * np.sin(2 * np.pi * 400 * np.arange(rate * 3 // 10) / rate)
        samples = np.pad(tone, rate // 10).astype("f4")
        for text in take.piece.text.split():
            words = (Word(0.1, 0.4, text),) if request.words else ()
            take.emit(Audio(samples, rate, words=words), 0.5)
        take.finish()
