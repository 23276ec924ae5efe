"""The models that have names: their files, revisions, sizes and licences."""

import re
from collections.abc import Sequence
from typing import Any

from tonearm.contracts.checkpoint import Checkpoint

DEFAULT_PIPER = "en_US-ljspeech-medium"
QWEN_SERIES = {"qwen3-tts": "1.7b", "qwen3-tts-1.7b": "1.7b", "qwen3-tts-0.6b": "0.6b"}
QWEN_FILES = (
    "config.json",
    "generation_config.json",
    "vocab.json",
    "merges.txt",
    "speech_tokenizer/config.json",
    "speech_tokenizer/model.safetensors",
    "model.safetensors",
)
MODEL_FILES = ("config.json", "model.safetensors")
WHISPER_FILES = ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors")
ALIASES = {family: f"qwen3-tts-{size}-customvoice" for family, size in QWEN_SERIES.items()} | {
    "ace-step": "ace-step-turbo",
    "hexgrad/kokoro-82m": "kokoro",  # Its makers publish only a pickle.
    "whisper": "whisper-base",
    "whisper-turbo": "whisper-large-v3-turbo",
    "whisper-large": "whisper-large-v3",
}
RENDERER_FILES = (*MODEL_FILES, "silence_latent.pt")
PIPER_NAME = re.compile(r"([a-z]{2,3})_([a-z]{2})-(\w+)-(x_low|low|medium|high)", re.IGNORECASE)


def _qwen(variant: str, revision: str, megabytes: int, about: str) -> Checkpoint:
    name, repo = f"qwen3-tts-{variant.lower()}", f"Qwen/Qwen3-TTS-12Hz-{variant}"
    return Checkpoint(
        name, "qwen3_tts", QWEN_FILES, None, repo, revision, megabytes, "Apache-2.0", about
    )


def _whisper(size: str, revision: str, megabytes: int, licence: str = "Apache-2.0") -> Checkpoint:
    name, repo = f"whisper-{size}", f"openai/whisper-{size}"
    return Checkpoint(
        name, "whisper", WHISPER_FILES, None, repo, revision, megabytes, licence, "transcription"
    )


def piper_voice(name: str, megabytes: int = 0, about: str = "") -> Checkpoint:
    match = PIPER_NAME.fullmatch(name)
    assert match
    language, region, voice, quality = match.groups()
    locale, quality = f"{language.lower()}_{region.upper()}", quality.lower()
    name = f"{locale}-{voice}-{quality}"
    path = f"{language.lower()}/{locale}/{voice}/{quality}/{name}.onnx"
    return Checkpoint(
        name=name,
        family="piper",
        files=(f"{path}.json", path),
        repo="rhasspy/piper-voices",
        revision="787e2bde51f316fdd6727dbe37b765f37c766413",
        megabytes=megabytes,
        licence="see its model card",
        about=about,
    )


def _ace(
    name: str, place: str, files: Sequence[str], revision: str = "main", **facts: Any
) -> Checkpoint:
    """`place` is a folder of the main repository if it ends in a slash, or else a repository."""
    repo = f"ACE-Step/{place}"
    if place.endswith("/"):
        repo, revision = "ACE-Step/Ace-Step1.5", "19671f406d603126926c1b7e2adc169acbcade22"
        files = [place + file for file in files]
    return Checkpoint(name, "ace_step", tuple(files), None, repo, revision, licence="MIT", **facts)


ACE_PLANNERS = {
    size: _ace(
        f"ace-step-planner-{size}",
        place,
        MODEL_FILES,
        revision,
        megabytes=megabytes,
        about="planning songs",
    )
    for size, place, revision, megabytes in [
        ("0.6b", "acestep-5Hz-lm-0.6B", "148d8ea0225bdab342ee1ae3a354275ccd60ca80", 1326),
        ("1.7b", "acestep-5Hz-lm-1.7B/", "", 3709),
        ("4b", "acestep-5Hz-lm-4B", "0a3ec94b557aea7d508da38b31cfe7341f6ff737", 8379),
    ]
}
ACE_TEXT = _ace("text encoder", "Qwen3-Embedding-0.6B/", (*MODEL_FILES, "vocab.json", "merges.txt"))
ACE_VAE = _ace("VAE", "vae/", ("config.json", "diffusion_pytorch_model.safetensors"))


def _renderer(variant: str, revision: str = "main") -> Checkpoint:
    place = f"acestep-v15-{variant}{'/' if variant == 'turbo' else ''}"
    about = "songs, edits, stems" if variant.endswith("base") else "songs, edits"
    megabytes = 5242 + (19_949 if variant.startswith("xl") else 4792)
    facts = dict(megabytes=megabytes, about=about, needs=ACE_SHARED)
    return _ace(f"ace-step-{variant}", place, RENDERER_FILES, revision, **facts)


LFM3_AUDIO = Checkpoint(
    name="lfm3-audio",
    family="lfm3_audio",
    files=(
        *("config.json", "generation_config.json", "audio_tokenizer/config.json", "tokenizer.json"),
        *("audio_tokenizer/model.safetensors", "model.safetensors"),
    ),
    repo="LiquidAI/LFM3-Audio-2B",
    revision="2d6c1f99c129b3ef07a8d168bc0ff08e2bdb93f1",
    megabytes=4200,
    licence="LFM Open 1.0",
    about="chat, speech, transcription",
    notice="LFM3-Audio's licence allows commercial use only below USD 10 million annual revenue.",
)
KOKORO = Checkpoint(
    name="kokoro",
    family="kokoro",
    files=("tokenizer.json", "onnx/model.onnx"),  # Each voice is fetched when it first speaks.
    repo="onnx-community/Kokoro-82M-v1.0-ONNX",
    revision="1939ad2a8e416c0acfeecc08a694d14ef25f2231",
    megabytes=326,
    licence="Apache-2.0",
    about="41 voices in 6 languages",
)
WAV2VEC2 = Checkpoint(
    name="wav2vec2",
    family="wav2vec2",
    files=("config.json", "vocab.json", "model.safetensors"),
    repo="facebook/wav2vec2-base-960h",
    revision="22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
    megabytes=378,
    licence="Apache-2.0",
    about="aligning English",
)
ACE_SHARED = ACE_TEXT, ACE_VAE, ACE_PLANNERS["1.7b"]
CATALOG = [
    _qwen("1.7B-CustomVoice", "0c0e3051f131929182e2c023b9537f8b1c68adfe", 4520, "voices, style"),
    _qwen("1.7B-VoiceDesign", "5ecdb67327fd37bb2e042aab12ff7391903235d3", 4520, "described voice"),
    _qwen("1.7B-Base", "fd4b254389122332181a7c3db7f27e918eec64e3", 4544, "cloning"),
    _qwen("0.6B-CustomVoice", "85e237c12c027371202489a0ec509ded67b5e4b5", 2498, "voices"),
    _qwen("0.6B-Base", "5d83992436eae1d760afd27aff78a71d676296fc", 2516, "cloning"),
    piper_voice(DEFAULT_PIPER, 64, "American woman"),
    piper_voice("en_US-john-medium", 64, "American man"),
    piper_voice("en_GB-cori-high", 114, "British woman"),
    KOKORO,
    *map(_renderer, ("turbo", "turbo-shift1", "turbo-shift3", "turbo-continuous")),
    _renderer("sft", "c410d249e71ea9385a7b586865e65b1473e1098d"),
    _renderer("base", "e432212fec32b8965a14ffa57ae653438d6abd14"),
    _renderer("xl-turbo", "d4a0b288b83ebb7e25a8c0b32c573c22e134e8ee"),
    _renderer("xl-sft", "d06de46b4622f781cf07f4a013a67d591ca52819"),
    _renderer("xl-base", "220c1166efbdd9583eafcb12eb160594bbfcb241"),
    *ACE_PLANNERS.values(),
    LFM3_AUDIO,
    _whisper("tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af", 154),
    _whisper("base", "e37978b90ca9030d5170a5c07aadb050351a65bb", 293),
    _whisper("small", "973afd24965f72e36ca33b3055d56a652f456b4d", 970),
    _whisper("medium", "abdf7c39ab9d0397620ccaea8974cc764cd0953e", 3058),
    _whisper("tiny.en", "87c7102498dcde7456f24cfd30239ca606ed9063", 154),
    _whisper("base.en", "911407f4214e0e1d82085af863093ec0b66f9cd6", 293),
    _whisper("small.en", "e8727524f962ee844a7319d92be39ac1bd25655a", 970),
    _whisper("medium.en", "2e98eb6279edf5095af0c8dedb36bdec0acd172b", 3058),
    _whisper("large-v2", "ae4642769ce2ad8fc292556ccea8e901f1530655", 6176),
    _whisper("large-v3", "06f233fe06e710322aca913c1bc4249a0d71fce1", 3090),
    _whisper("large-v3-turbo", "41f01f3fe87f28c78e2fbf8b568835947dd65ed9", 1620, "MIT"),
    WAV2VEC2,
]
