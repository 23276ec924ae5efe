"""Keeping a voice that was designed from a description the same through a long text.

The model designs another speaker each time that it is asked. So it says one sample, and the
text is then spoken by cloning that.
"""

from dataclasses import replace

from tonearm.audio.clip import Audio
from tonearm.contracts.speech import PreparedModel, SpeechRequest, Synthesizer
from tonearm.contracts.voice import VoiceData
from tonearm.tasks.speech.cloning import SAMPLE
from tonearm.tasks.speech.listeners import Listening
from tonearm.tasks.speech.roles import Role
from tonearm.tasks.speech.utterance import Utterance
from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import Piece, split
from tonearm.text.script import NARRATOR

SAMPLE_SIZE = 150  # bytes, about ten seconds


def prepare_designed(
    designer: Role,
    cloner: Synthesizer,
    pieces: list[Piece],
    listening: Listening | None,
    request: SpeechRequest,
    is_live: bool,
) -> PreparedModel:
    # The text's own opening is in the right language. Text that is still arriving has none yet.
    opening = " ".join(piece.text for piece in pieces[:SAMPLE_SIZE])
    text = split(opening or SAMPLE, SAMPLE_SIZE, "auto", Diction(normalize=False))[0].text
    design = replace(request, speed=1.0, language=request.language if opening else "en")
    as_it_is = replace(design, normalize=False, pronunciations=None, cast=None, words=False)
    listening = listening and replace(listening, aligner=None)
    roles = {NARRATOR: replace(designer, request=as_it_is)}
    sample = Utterance(roles, [text], is_streamed=False, listening=listening)
    audio = Audio.join([chunk for _, chunk in sample.chunks()])
    voice = VoiceData(audio=audio, text=text, codes=audio.codes)
    return cloner.prepare(replace(request, voice=voice, style=None), is_live)
