"""Keeping a voice that was designed from a description the same through a long text.

The model designs another speaker each time that it is asked. So it says one sample, and the
text is then spoken by cloning that.
"""

from dataclasses import replace

from tonearm.audio.clip import Audio
from tonearm.models.speech import Reader, SpeechRequest, Synthesizer
from tonearm.models.voice import Voice
from tonearm.tasks.cloning import SAMPLE
from tonearm.tasks.utterance import Utterance
from tonearm.text.pieces import Piece, split

SAMPLE_SIZE = 150  # bytes, about ten seconds


class DesignedVoice:
    """Prepares a request in the designing model's place."""

    def __init__(self, designer: Synthesizer, cloner: Synthesizer, pieces: list[Piece]) -> None:
        self._designer, self._cloner = designer, cloner
        # The text's own opening, as one piece: it is in the right language.
        opening = " ".join(piece.text for piece in pieces[:SAMPLE_SIZE])
        self._is_own = bool(opening)  # Text that is still arriving has none yet.
        self._sample = split(opening or SAMPLE, SAMPLE_SIZE, cloner.language)[0].text

    def prepare(self, request: SpeechRequest, is_live: bool) -> Reader:
        design = replace(request, speed=1.0, language=request.language if self._is_own else "en")
        sample = Utterance(self._designer, design, [self._sample])
        audio = Audio.join([chunk for _, chunk in sample.chunks(is_streamed=False)])
        voice = Voice(audio=audio, text=self._sample, codes=audio.codes)
        return self._cloner.prepare(replace(request, voice=voice, style=None), is_live)
