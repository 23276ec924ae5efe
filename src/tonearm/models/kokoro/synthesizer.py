"""Kokoro behind the speech interface."""

import string
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from tonearm import kernels
from tonearm.audio.clip import Audio, Samples
from tonearm.audio.loudness import evened, sounding
from tonearm.audio.words import Word
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import PreparedModel, SpeechRequest, Take, VoiceSource
from tonearm.cores import return_free_memory
from tonearm.errors import Error
from tonearm.models.device_model import DeviceModel
from tonearm.models.fixed_voices import finite, refuse_unsupported, require_phonemiser
from tonearm.models.kokoro import voices
from tonearm.models.kokoro.clauses import opening_parts
from tonearm.models.kokoro.decoder import FRAME
from tonearm.models.kokoro.encoder import SYMBOLS
from tonearm.models.kokoro.engine import Engine
from tonearm.models.kokoro.network import Network, RandomWeights, open_graph
from tonearm.models.kokoro.source import RATE
from tonearm.models.kokoro.spelling import Sentence, Speller
from tonearm.models.kokoro.voices import Blend
from tonearm.runtime.aside import aside
from tonearm.runtime.waits import Idle, Ints, Steps
from tonearm.text.pieces import SENTENCE_SIZE
from tonearm.weights.configs import config_errors, read_json

MAX_BATCH, UNBATCHED_WAVE = 512, 8  # sentences
FIRST_SOUND = 0.06  # Seconds before the opening zero ends, at which the first word starts.
_STAND_IN_STYLES = np.full((voices.MAX_PHONEMES, voices.STYLE_WIDTH), 0.1, np.float32)


class Synthesizer(DeviceModel[Engine]):
    language, piece_size = "auto", SENTENCE_SIZE  # It was trained on single sentences.
    voice_source: VoiceSource = "preset"
    reads_phonemes = reads_voice_files = times_words = True
    # A seed changes only the faint noise in the voice's source.
    takes_differ = may_skip_words = speaks_markers = False

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        if options.kv_cache:
            raise Error(f"{checkpoint.name} has no KV cache; leave that option out.")
        require_phonemiser(checkpoint.name)
        super().__init__(checkpoint, options)
        self._max_batch = options.max_batch or MAX_BATCH
        vocab = _stand_in_vocab() if self.is_random else _read_vocab(checkpoint)
        self._speller = cache(partial(Speller, vocab))

    @property
    def voices(self) -> list[str]:
        return voices.available(self._checkpoint)

    def check(self, request: SpeechRequest) -> str:
        refuse_unsupported(self.name, request)
        if request.temperature:
            request.refuse(self.name, "temperature")
        return self._blend(request).language

    def phonemes(self, request: SpeechRequest, text: str) -> str:
        return self._speller(self._blend(request).accent).phonemes(text)

    def prepare(self, request: SpeechRequest, is_live: bool) -> PreparedModel:
        if self.is_random:
            accent, styles = self._blend(request).accent, _STAND_IN_STYLES
        else:
            accent, styles = voices.load(self._checkpoint, _name(request), request.language)
        wave = self._max_batch * 3 // 4  # One request leaves slots for others.
        wave = wave if self.load().is_batched else min(wave, UNBATCHED_WAVE)
        start = partial(self._start, request, self._speller(accent), styles)
        return PreparedModel(RATE, max(1, wave), False, start)

    def warm_up(self) -> None:
        self._speller("a").spell("Hello.")
        self.jobs.run([self.load().capture()])

    def _blend(self, request: SpeechRequest) -> Blend:
        return voices.choose(self._checkpoint, _name(request), request.language)

    def _build(self) -> Engine:
        files, (dtype, bits, _) = self._checkpoint.files[:2], self.precision
        source = (
            RandomWeights()
            if self.is_random
            else open_graph(self._checkpoint.fetch(files) / files[1])
        )
        network = Network(source, self.device, dtype, bits)
        return_free_memory()  # of the floats that were quantised
        return Engine(network, kernels.best_for(self.device, dtype), self._max_batch)

    def _start(
        self, request: SpeechRequest, speller: Speller, styles: Samples, takes: Sequence[Take]
    ) -> None:
        engine = self.load()
        self.jobs.submit([(take, _speak(engine, take, request, speller, styles)) for take in takes])


def _speak(
    engine: Engine, take: Take, request: SpeechRequest, speller: Speller, styles: Samples
) -> Steps:
    if take.can_wait:
        yield Idle()
    sentences = speller.spell(take.piece.text)
    if take.is_streamed and take.piece.index == 0:
        sentences[:1] = opening_parts(sentences[0], is_slow=not engine.is_batched)
    seed = 0 if request.seed is None else take.seed  # With none, a text still repeats.
    for sentence in sentences:
        style = styles[len(sentence.ids) - 1]
        samples, durations = yield from engine.say(sentence.ids, style, seed)
        finish = partial(_finished, samples, durations, sentence if request.words else None)
        # A batch takes the host about as long as it took a GPU, which others are waiting for.
        audio = (yield from aside(take, finish)) if engine.pool.in_use else finish()
        take.emit(audio, audio.duration)


def _finished(samples: Samples, durations: Ints, timed: Sentence | None) -> Audio:
    # The model puts up to half a second of silence on each side, where pauses are ours to set.
    kept = sounding(finite(samples), RATE)
    samples = evened(samples[kept])
    words = _timed(timed, durations, kept.start, len(samples)) if timed else ()
    return Audio(samples, RATE, words=words)


def _timed(sentence: Sentence, durations: Ints, first: int, count: int) -> tuple[Word, ...]:
    """In `count` samples from `first`. A token is heard while the one before it has its frames."""
    edges = (np.cumsum(durations) * FRAME - first) / RATE
    edges = np.concatenate([[edges[0] - FIRST_SOUND], edges]).clip(0, count / RATE).tolist()
    return tuple(Word(edges[start], edges[end], text) for text, start, end in sentence.words)


def _name(request: SpeechRequest) -> str:
    return str(request.voice or "")


def _read_vocab(checkpoint: Checkpoint) -> dict[str, int]:
    path = checkpoint.fetch(checkpoint.files[:1]) / checkpoint.files[0]
    with config_errors(path):
        vocab = {key: int(n) for key, n in read_json(path)["model"]["vocab"].items()}
    if not all(0 <= number < SYMBOLS for number in vocab.values()):
        raise Error(f"{path} is damaged or is not Kokoro's list of phonemes.")
    return vocab


def _stand_in_vocab() -> dict[str, int]:
    phonetic = "".join(map(chr, range(0x250, 0x304)))
    symbols = string.printable + phonetic + "ᵊᵻæðθβχŋçøœ…—“”"
    return {symbol: 1 + index % (SYMBOLS - 1) for index, symbol in enumerate(symbols)}
