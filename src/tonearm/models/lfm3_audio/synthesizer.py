"""LFM3-Audio on a device: loading it, speaking with it, and starting its replies."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from tonearm import kernels
from tonearm.audio.clip import Audio
from tonearm.catalog.published import CATALOG
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import SAMPLING, PreparedModel, SpeechRequest, Take, VoiceSource
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error, ModelError, unknown
from tonearm.models.device_model import DeviceModel
from tonearm.models.lfm3_audio.codec import MAX_ENCODED_FRAMES
from tonearm.models.lfm3_audio.config import (
    CONFIG_FILES,
    FRAME_SAMPLES,
    PUBLISHED,
    RATE,
    read_config,
)
from tonearm.models.lfm3_audio.context import Context
from tonearm.models.lfm3_audio.engine import Engine, Reply
from tonearm.models.lfm3_audio.networks import WEIGHT_FILES, Networks
from tonearm.models.lfm3_audio.prompts import ACCENTS, LANGUAGES, VOICES, Markers, Prompts
from tonearm.runtime.device import memory_errors
from tonearm.runtime.job import Job
from tonearm.runtime.waits import Ints, Steps
from tonearm.text.tokenizer import MarkedTokenizer, StandInTokenizer
from tonearm.weights.stored import open_sources

NAME = "LFM3-Audio"


class Synthesizer(DeviceModel[Engine]):
    piece_size = 150  # So that pieces come to about 200 characters, which it says best.
    language, speaks_markers = "auto", True
    voice_source: VoiceSource = "preset"
    takes_differ = may_skip_words = True
    reads_voice_files = reads_phonemes = times_words = False
    voices = tuple(VOICES)

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        super().__init__(checkpoint, options)
        self.max_batch = options.max_batch or (256 if self.device.type == "cuda" else 8)
        self.config = (
            PUBLISHED if checkpoint in CATALOG else read_config(checkpoint.open(CONFIG_FILES))
        )

    def _build(self) -> Engine:
        folder = None if self.is_random else self._checkpoint.open()
        config = self.config = read_config(folder) if folder else self.config
        sources, (dtype, bits, cache) = open_sources(folder, WEIGHT_FILES), self.precision
        networks = Networks(config, sources, self.device, dtype, bits)
        if folder:
            tokenizer = MarkedTokenizer(folder / "tokenizer.json")
            writer = Prompts(config, tokenizer, Markers.find(tokenizer.markers))
        else:
            writer = Prompts(config, StandInTokenizer(Markers.start - 1), Markers())
        ops = kernels.best_for(self.device, dtype)
        return Engine(config, networks, writer, ops, self.max_batch, self.is_random, cache)

    def sweep(self) -> None:
        """Free the places of the conversations that have ended, without waiting."""

        def steps(engine: Engine) -> Steps:
            engine.places.sweep()
            yield from ()

        if self._engine:
            with suppress(Error):  # The model is closing, which frees them all.
                self.jobs.submit([(Job(lambda: None), steps(self._engine))])

    def warm_up(self) -> None:
        self.jobs.run([self.load().capture()])

    def check(self, request: SpeechRequest) -> str:
        if isinstance(request.voice, VoiceData):
            raise Error(f"{NAME} cannot clone a voice; choose qwen3-tts.")
        request.accept_only(NAME, "max_frames", "repetition_penalty", *SAMPLING)
        language = VOICES[_voice(request)]
        # An English voice is what text in no stated language gets, so it tells nothing.
        return request.language if language == "en" else language

    def prepare(self, request: SpeechRequest, is_live: bool) -> PreparedModel:
        self.load()
        return PreparedModel(
            RATE, max(1, self.max_batch * 3 // 4), False, partial(self._start, request)
        )

    def encode(self, audio: Audio) -> Ints:
        samples = audio.resample(RATE).samples
        if not 0 < len(samples) <= MAX_ENCODED_FRAMES * FRAME_SAMPLES:
            raise Error("Audio to encode must not be empty, nor longer than a minute.")
        if not (encoder := self.load().networks.encoder):
            raise Error("This GGUF has no codec encoder; use lfm3-audio, or convert that.")
        with memory_errors(self.device):
            codes = encoder(torch.tensor(samples, device=self.device))
        return np.asarray(codes.cpu(), np.int32)

    def _start(self, request: SpeechRequest, takes: Sequence[Take]) -> None:
        engine = self.load()
        self.jobs.submit([(take, _speak(engine, request, take)) for take in takes])


def _voice(request: SpeechRequest) -> str:
    """A voice is only words in the prompt: an accent and a gender."""
    if request.language not in ("auto", *LANGUAGES):
        raise unknown("language", request.language, ["auto", *LANGUAGES])
    if not isinstance(request.voice, str):
        return f"{ACCENTS.get(request.language, ACCENTS['en'])[0]}_female"
    voice = request.voice.lower()
    if voice not in VOICES:
        raise unknown("voice", request.voice, VOICES)
    if request.language not in ("auto", VOICES[voice]):
        raise Error(f"The voice {voice} does not speak {request.language}; leave one of them out.")
    return voice


def _speak(engine: Engine, request: SpeechRequest, take: Take) -> Steps:
    def emit(entries: Ints, audio: Audio | None) -> None:
        if audio:
            take.emit(audio, audio.duration)

    writer, config, text = engine.prompts, engine.config, take.piece.text
    sampling = config.audio_sampling.changed(vars(request))
    frames = take.frame_limit(len(writer.tokenizer.encode(text)), engine.is_random)
    reply = Reply(config.text_sampling, sampling, take.seed, 0, frames, emit, take.is_streamed)
    reply.ends_with_audio = True
    opening, turn = writer.reading(_voice(request), text)
    yield from engine.run(Context(len(opening) + len(turn) + frames), opening, turn, {}, reply)
    if reply.was_cut and not (take.max_frames or engine.is_random):
        raise take.runaway()
    if not reply.was_cut:
        take.check_ending()
    if not reply.frames:
        raise ModelError(f"The model made no sound for {take.piece.excerpt}.")
