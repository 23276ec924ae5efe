"""Qwen3-TTS behind the speech interface: what each checkpoint accepts, loading, and voices."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from tonearm import kernels
from tonearm.audio.clip import Samples
from tonearm.catalog.published import CATALOG
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import SAMPLING, PreparedModel, SpeechRequest, Take, VoiceSource
from tonearm.contracts.voice import MAX_SECONDS, MIN_SECONDS, VoiceData
from tonearm.errors import Error, unknown
from tonearm.models.device_model import DeviceModel
from tonearm.models.qwen3_tts.config import CONFIG_FILES, KINDS, Config, published, read_config
from tonearm.models.qwen3_tts.engine import Engine, Script
from tonearm.models.qwen3_tts.networks import MAX_PROMPT, WEIGHT_FILES, Networks
from tonearm.models.qwen3_tts.prompt import Prompt, SpeakerPrompt
from tonearm.runtime.device import memory_errors
from tonearm.runtime.sampling import Sampling
from tonearm.runtime.waits import Ints
from tonearm.text.languages import NAMES
from tonearm.text.pieces import MAX_SIZE
from tonearm.text.tokenizer import QwenTokenizer, StandInTokenizer
from tonearm.weights.stored import open_sources

NATIVE_SPEAKERS = {"zh": "vivian", "ja": "ono_anna", "ko": "sohee"}
DEFAULT_SPEAKER = "ryan"

Heard = tuple[SpeakerPrompt, list[Tensor] | None]
SETTINGS = (
    *("style", "max_frames", "feed", "repetition_penalty", *SAMPLING),
    *(f"predictor_{name}" for name in SAMPLING),
)
VOICE_SOURCES: dict[str, VoiceSource] = {
    "custom_voice": "preset",
    "voice_design": "description",
    "base": "reference",
}


class Synthesizer(DeviceModel[Engine]):
    piece_size = 250  # About 17 seconds. The model's pace drifts in much longer takes.
    language, speaks_markers = "auto", False
    takes_differ = may_skip_words = True
    reads_voice_files = reads_phonemes = times_words = False

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        super().__init__(checkpoint, options)
        self._max_batch = options.max_batch or (768 if self.device.type == "cuda" else 8)
        if checkpoint in CATALOG:
            size, kind = checkpoint.name.split("-")[2:]
            kinds = {title.lower(): name for name, title in KINDS.items()}
            self.config = published(size.replace("b", "").replace(".", "b"), kinds[kind])
        else:
            self.config = read_config(checkpoint.open(CONFIG_FILES))
        self.voice_source = VOICE_SOURCES[self.config.kind]
        self._voices: WeakKeyDictionary[VoiceData, Heard] = WeakKeyDictionary()
        self._prompts: dict[tuple[int, int | None, bool], Prompt] = {}
        self._voice_lock = threading.Lock()

    @property
    def voices(self) -> list[str]:
        return list(self.config.speakers)

    def _build(self) -> Engine:
        folder = None if self.is_random else self._checkpoint.open()
        config = self.config = read_config(folder) if folder else self.config
        sources, (dtype, bits, cache) = open_sources(folder, WEIGHT_FILES), self.precision
        networks = Networks(config, sources, self.device, dtype, bits)
        tokenizer = QwenTokenizer(folder) if folder else StandInTokenizer(config.text_vocabulary)
        ops = kernels.best_for(self.device, dtype)
        return Engine(config, networks, tokenizer, ops, self._max_batch, not folder, cache)

    def check(self, request: SpeechRequest) -> str:
        config, voice = self.config, request.voice
        request.accept_only(config.title, *SETTINGS)
        languages = [code for code, name in NAMES.items() if name in config.languages]
        if request.language not in ("auto", *languages):
            raise unknown("language", request.language, ["auto", *languages])
        if config.kind == "base" or (config.kind, config.size) == ("custom_voice", "0b6"):
            request.refuse(config.title, "style")
        if isinstance(voice, VoiceData):
            _check_clone(voice, config)
        elif config.kind == "base":
            raise Error(f"{config.title} only clones voices, so it needs a reference to clone.")
        elif config.kind == "voice_design":
            request.refuse(config.title, "voice")
            if not request.style:
                raise Error(f"{config.title} needs a style that describes the voice.")
        elif voice is not None and voice.lower() not in config.speakers:
            raise unknown("voice", voice, config.speakers)
        return request.language

    def prepare(self, request: SpeechRequest, is_live: bool) -> PreparedModel:
        engine = self.load()
        speaker_prompt, codec_state = self._cast(request)
        is_streamed = request.feed == "streamed" or (is_live and request.feed is None)
        prompt = self._prompt(engine, speaker_prompt, is_streamed)
        # No id is shorter than a byte, so this bounds every piece.
        if prompt.most_rows(MAX_SIZE) > MAX_PROMPT:
            raise Error("The style or the voice's reference leaves no room for text; shorten it.")
        script = Script(prompt, *_sampling(request, self.config), codec_state)
        wave = max(1, self._max_batch * 3 // 4)  # One request leaves slots for others.
        return PreparedModel(self.config.rate, wave, is_streamed, partial(self._start, script))

    def _start(self, script: Script, takes: Sequence[Take]) -> None:
        engine = self.load()
        self.jobs.submit([(take, engine.speak(take, script)) for take in takes])

    def warm_up(self) -> None:
        self.jobs.run([self.load().capture()])

    def close(self) -> None:
        self._voices.clear()
        super().close()

    def _prompt(self, engine: Engine, speaker_prompt: SpeakerPrompt, is_streamed: bool) -> Prompt:
        """Those of the built-in voices are few, so they are kept."""
        make = partial(Prompt, self.config, engine.tokenizer, speaker_prompt, is_streamed)
        if speaker_prompt.speaker is None or speaker_prompt.style:
            return make()
        key = speaker_prompt.speaker, speaker_prompt.language, is_streamed
        return self._prompts.get(key) or self._prompts.setdefault(key, make())

    def _cast(self, request: SpeechRequest) -> Heard:
        config, voice = self.config, request.voice
        language = config.languages.get(NAMES.get(request.language, ""))
        if isinstance(voice, VoiceData):
            speaker_prompt, codec_state = self._voices.get(voice) or self._hear(voice)
            return replace(speaker_prompt, language=language), codec_state
        if not config.speakers:
            return SpeakerPrompt(language, request.style), None
        wishes = voice, NATIVE_SPEAKERS.get(request.language), DEFAULT_SPEAKER, *config.speakers
        name = next(wish.lower() for wish in wishes if wish and wish.lower() in config.speakers)
        if request.language in ("auto", "zh"):
            language = config.dialects.get(name, language)
        return SpeakerPrompt(language, request.style, config.speakers[name]), None

    def _hear(self, voice: VoiceData) -> Heard:
        """Derive a voice's codes, embedding and codec state, once."""
        networks = self.load().networks
        assert networks.encoder and networks.speaker_encoder
        with self._voice_lock, memory_errors(self.device):
            if voice in self._voices:
                return self._voices[voice]
            samples = voice.audio.resample(self.config.rate).samples if voice.audio else None
            speaker_prompt, codec_state = SpeakerPrompt(embedding=voice.embedding), None
            if voice.text:
                codes = voice.codes
                if codes is None:
                    codes = networks.encoder(self._upload(samples)).int().cpu().numpy()
                decoded, codec_state = self.decode(codes)
                samples = decoded if samples is None else samples
                speaker_prompt = replace(
                    speaker_prompt, transcript=" ".join(voice.text.split()), codes=codes
                )
            if voice.embedding is None:
                embedding = networks.speaker_encoder(self._upload(samples)).cpu().numpy()
                speaker_prompt = replace(speaker_prompt, embedding=embedding)
            self._voices[voice] = speaker_prompt, codec_state
            return speaker_prompt, codec_state

    def _upload(self, samples: Samples | None) -> Tensor:
        return torch.tensor(samples, device=self.device)

    def decode(self, codes: Ints) -> tuple[Samples, list[Tensor]]:
        return self.jobs.run([self.load().hear(codes)])[0]


def _check_clone(voice: VoiceData, config: Config) -> None:
    if config.kind != "base":
        raise Error(f"{config.title} cannot clone a voice; choose a Base checkpoint.")
    if voice.embedding is not None and len(voice.embedding) != config.talker.width:
        raise Error(
            f"The voice's embedding has {len(voice.embedding)} values, "
            f"but {config.title} needs {config.talker.width}."
        )
    if (codes := voice.codes) is None:
        return
    if codes.shape[1] != config.codebooks or codes.min() < 0 or codes.max() >= config.codebook_size:
        raise Error(
            f"Each frame of the voice must be {config.codebooks} codes "
            f"from 0 to {config.codebook_size - 1}."
        )
    if not MIN_SECONDS <= len(codes) * config.frame_samples / config.rate <= MAX_SECONDS:
        raise Error(f"The voice's codes must last between {MIN_SECONDS} and {MAX_SECONDS} seconds.")


def _sampling(request: SpeechRequest, config: Config) -> tuple[Sampling, Sampling]:
    predictor = config.predictor_sampling
    if request.temperature == 0:
        predictor = replace(predictor, temperature=0)
    talker = config.talker_sampling.changed(vars(request))
    return talker, predictor.changed(vars(request), "predictor_")
