"""From the fields that ask for speech, on any protocol, to a model and a voice that speak it."""

import re
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from dataclasses import fields, replace
from functools import partial
from typing import Any, Literal

from pydantic import model_validator

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.catalog.published import DEFAULT_PIPER, PIPER_NAME, QWEN_SERIES
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import SpeechRequest, VoiceSource
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error
from tonearm.models.kokoro import voices as kokoro
from tonearm.server.errors import Refusal, blaming
from tonearm.server.http.bodies import Body, Upload, VoiceName, also, name_as_ignored, read_clip
from tonearm.server.ids import Json
from tonearm.server.services import voices as store
from tonearm.server.services.listeners import listeners
from tonearm.server.state.model_names import Model
from tonearm.server.state.replica import Replica
from tonearm.server.threads import in_thread
from tonearm.tasks import choice
from tonearm.tasks.speech.speaker import Speaker

SHORT_TEXT = 1000  # characters; splitting a longer one would hold up the event loop
# OpenAI's voices, each as a Qwen3-TTS speaker and a Kokoro voice, whose name tells its gender.
STOCK_VOICES = {
    "alloy": ("serena", "af_alloy"),
    "ash": ("ryan", "am_michael"),
    "ballad": ("aiden", "bm_george"),
    "cedar": ("ryan", "am_fenrir"),
    "coral": ("vivian", "af_bella"),
    "echo": ("aiden", "am_echo"),
    "fable": ("dylan", "bm_fable"),
    "marin": ("serena", "af_heart"),
    "nova": ("vivian", "af_nova"),
    "onyx": ("uncle_fu", "am_onyx"),
    "sage": ("sohee", "af_sarah"),
    "shimmer": ("ono_anna", "af_aoede"),
    "verse": ("eric", "am_puck"),
}
_STOCK_NAME = re.compile(rf"\b(?:{'|'.join(STOCK_VOICES)})\b", re.IGNORECASE)
PIPER_MAN = "en_US-john-medium"
_OPTIONS = [field.name for field in fields(SpeechRequest)]


class SpeechFields(Body):
    model: str | None = None
    voice: VoiceName | None = also("voice", "speaker")
    style: str | None = also("instructions", "instruct", "style")
    language: str | None = also("language", "lang_code")
    speed: float | None = None
    seed: int | None = None
    max_frames: int | None = also("max_frames", "max_new_tokens", "max_tokens")
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    predictor_temperature: float | None = None
    predictor_top_k: int | None = None
    predictor_top_p: float | None = None
    feed: str | None = None
    normalize: bool | None = None
    words: bool | None = None
    check: bool | None = None
    pronunciations: dict[str, str] | None = None
    choose: dict[str, str] | None = None
    non_streaming_mode: bool | None = None
    task_type: Literal["CustomVoice", "VoiceDesign", "Base"] | None = None
    ref_audio: Upload = also("ref_audio", "voice_ref")
    ref_text: str | None = also("ref_text", "reference_text")
    x_vector_only_mode: bool = False
    speaker_embedding: list[float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, values: Any) -> Any:
        """vLLM-Omni, audio.cpp and Kokoro-FastAPI put some settings in an object."""
        for name in ("extra_params", "options", "normalization_options"):
            if isinstance(values, dict) and isinstance(values.get(name), dict):
                values = values[name] | {key: v for key, v in values.items() if key != name}
        return values


async def speak(
    replica: Replica,
    fields: SpeechFields,
    text: str | AsyncIterable[str],
    is_streamed: bool = True,
) -> AsyncGenerator[Audio, None]:
    """The request is checked before any weights are fetched or loaded."""
    sample = text if isinstance(text, str) else ""
    replica.check_length(len(sample), "input")
    model, options = await choose(replica, fields, sample)
    options["check"] = fields.check

    async def start(speaker: Speaker, **lent: Any) -> AsyncGenerator[Audio, None]:
        begin = partial(speaker.astream, text, eager=is_streamed, **options | lent)
        return begin() if len(sample) <= SHORT_TEXT else await in_thread(begin)

    if not replica.models.is_loaded(model):
        await (await start(await replica.models.blank(model))).aclose()
    spoken = replica.metrics.spoken.labels(model.name)
    async with (
        replica.models.hold(model) as speaker,
        listeners(replica, speaker, options, sample, is_streamed) as lent,
        aclosing(await start(speaker, **lent)) as chunks,
    ):
        async for chunk in chunks:
            spoken.inc(chunk.duration)
            yield chunk


async def check(replica: Replica, fields: SpeechFields) -> None:
    """Refuse now what `speak` would refuse, whatever the text."""
    model, options = await choose(replica, fields, "")
    speaker = await replica.models.blank(model)
    await speaker.astream("Hi.", check=fields.check, **options).aclose()


async def choose(replica: Replica, fields: SpeechFields, sample: str) -> tuple[Model, Json]:
    """The model, and the options for its `Speaker`."""
    options = fields.pick(_OPTIONS)
    if fields.non_streaming_mode is not None:
        options.setdefault("feed", "whole" if fields.non_streaming_mode else "streamed")
    request = SpeechRequest.parse(options | {"voice": None})
    voice = await _voice(replica, fields)
    stock = _stock(voice)
    # A style alone designs a voice, but not beside a stock name.
    is_designed = not fields.voice or fields.task_type == "VoiceDesign"
    wanted = SpeechRequest(
        None if stock else voice, request.language, request.style if is_designed else None
    )
    model = await _model(replica, fields.model, wanted, sample, _is_man(stock))
    is_unnamed = replica.model_names.is_stock(fields.model, "speech")
    if is_unnamed:
        model = replace(model, is_unasked=not replica.model_names.is_default_speaker(model))
    if fields.task_type == "VoiceDesign" and await _voice_source(replica, model) != "description":
        raise Refusal(f"{model.name} cannot design a voice; choose qwen3-tts.", param="model")
    language = kokoro.LANGUAGES.get(request.language, request.language)
    if language != request.language and model.checkpoint.family != "kokoro":
        options["language"] = language  # Only Kokoro knows its letters.

    async def own(voice: str | VoiceData | None) -> str | VoiceData | None:
        """The model's voice that is most like a stock one, if it has any."""
        if not (stock := _stock(voice)):
            return voice
        qwen, kokoros = STOCK_VOICES[stock]
        wishes = [stock, qwen]
        if language in ("auto", "en"):
            wishes += [kokoros, f"american_english_{'male' if _is_man(stock) else 'female'}"]
        voices = (await replica.models.blank(model)).voices
        return next((wish for wish in wishes if wish in voices), None)

    if request.cast:
        cast = {who: await _named(replica, str(name)) for who, name in request.cast.items()}
        options["cast"] = {who: await own(voice) for who, voice in cast.items()}
    options |= {"voice": await own(voice), "pronunciations": request.pronunciations}
    # OpenAI's clients send instructions as a matter of course, whatever model will answer.
    is_optional = request.style and is_unnamed and not _is_piper(voice)
    if is_optional and not await _takes_style(replica, model, options):
        del options["style"]
        name_as_ignored("instructions")
        notices.tell("This voice cannot follow a style or instructions, so it speaks as usual.")
    return model, options


async def _takes_style(replica: Replica, model: Model, options: Json) -> bool:
    try:
        (await replica.models.blank(model)).roles(SpeechRequest.parse(options))
    except Error as error:  # Any other fault is raised again when the speech begins.
        return error.option != "style"
    return True


async def _named(replica: Replica, name: str) -> str | VoiceData | None:
    name = replica.settings.voices.get(name.lower(), name)
    if kokoro.is_blend(name):
        return _STOCK_NAME.sub(lambda stock: STOCK_VOICES[stock[0].lower()][1], name)
    return await store.find(replica, name) or (None if name.lower() == "default" else name)


async def _voice(replica: Replica, fields: SpeechFields) -> str | VoiceData | None:
    name, task = (fields.voice or "default").strip(), fields.task_type
    is_cloned = fields.ref_audio is not None or fields.speaker_embedding is not None
    if fields.ref_text and fields.ref_audio is None:
        raise Refusal("The ref_text needs the ref_audio that it belongs to.", param="ref_audio")
    if (is_cloned or task == "VoiceDesign") and name.lower() not in ("default", *STOCK_VOICES):
        raise Refusal("Give a voice, a reference or a design, but only one.", param="voice")
    if task == "VoiceDesign" and not fields.style:
        raise Refusal("VoiceDesign needs instructions that describe it.", param="instructions")
    voice: str | VoiceData | None = None
    if is_cloned:
        voice = await _clone(replica, fields)
    elif task != "VoiceDesign":
        voice = await _named(replica, name)
    if task and (task == "Base") != isinstance(voice, VoiceData):
        needs = "needs" if task == "Base" else "cannot take"
        raise Refusal(f"The {task} task {needs} a ref_audio or a saved voice.", param="ref_audio")
    return voice


async def _clone(replica: Replica, fields: SpeechFields) -> VoiceData:
    if fields.speaker_embedding is not None and fields.ref_audio is not None:
        raise Refusal("Give a ref_audio or a speaker_embedding, not both.", param="ref_audio")
    if fields.speaker_embedding is not None:
        with blaming("speaker_embedding"):
            return VoiceData.from_embedding(fields.speaker_embedding)
    with blaming("ref_audio"):
        clip = await in_thread(partial(read_clip, fields.ref_audio, "ref_audio"))
        return await store.from_clip(replica, clip, fields.ref_text, fields.x_vector_only_mode)


async def _model(
    replica: Replica, name: str | None, request: SpeechRequest, sample: str, is_man: bool
) -> Model:
    """The choice is the library's, by voice, language and design alone: no other setting may
    start a large download.
    """
    model_names, voice = replica.model_names, request.voice
    if model_names.is_stock(name, "speech"):
        name = str(voice) if _is_piper(voice) else await _named_default(replica, request)
    if name is None:
        checkpoint = choice.default_for(request, LoadOptions(replica.settings.device), sample)
        name = PIPER_MAN if is_man and checkpoint.name == DEFAULT_PIPER else checkpoint.name
        name = "qwen3-tts" if name.endswith("voicedesign") else name
    if series := model_names.series(name):
        checkpoint = choice.variant_for(series, request)
        if checkpoint.name.endswith("voicedesign"):  # The series keeps it one through a long text.
            return Model(series, series, checkpoint)
        name = checkpoint.name
    return model_names.find(name, "speech")


async def _named_default(replica: Replica, request: SpeechRequest) -> str | None:
    """The first of the operator's speech models that is the kind of model needed."""
    model_names, names = replica.model_names, replica.model_names.defaults("speech")
    if kokoro.is_named(request.voice):
        return next((n for n in names if model_names.get(n).checkpoint.family == "kokoro"), None)
    sources = {name: await _voice_source(replica, model_names.get(name)) for name in names}
    if isinstance(request.voice, VoiceData):
        return next((n for n in names if model_names.series(n) or sources[n] == "reference"), None)
    wanted = "description" if request.voice is None and request.style else "preset"
    return min(names, key=lambda n: (sources[n] == "reference", sources[n] != wanted), default=None)


async def _voice_source(replica: Replica, model: Model) -> VoiceSource:
    """A series is asked about the one of its checkpoints that was chosen."""
    own = Model.of(model.checkpoint) if model.source in QWEN_SERIES else model
    return (await replica.models.blank(own)).voice_source


def _is_piper(voice: str | VoiceData | None) -> bool:
    """Such a voice is a model's name too."""
    return isinstance(voice, str) and bool(PIPER_NAME.fullmatch(voice))


def _stock(voice: str | VoiceData | None) -> str | None:
    return voice.lower() if isinstance(voice, str) and voice.lower() in STOCK_VOICES else None


def _is_man(stock: str | None) -> bool:
    return stock is not None and STOCK_VOICES[stock][1][1] == "m"
