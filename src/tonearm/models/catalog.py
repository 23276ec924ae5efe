"""The models that have names, and finding the checkpoint that a name, hub id or path means."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tonearm.errors import Error
from tonearm.files import PathLike, user_path
from tonearm.models.options import number
from tonearm.weights import hub
from tonearm.weights.configs import read_json

log = logging.getLogger(__name__)
MAX_BATCH = 4096
DEFAULT_PIPER = "en_US-ljspeech-medium"
QWEN_FAMILIES = {"qwen3-tts": "1.7b", "qwen3-tts-1.7b": "1.7b", "qwen3-tts-0.6b": "0.6b"}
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
ALIASES = {family: f"qwen3-tts-{size}-customvoice" for family, size in QWEN_FAMILIES.items()} | {
    "ace-step": "ace-step-turbo",
    "whisper": "whisper-base",
    "whisper-turbo": "whisper-large-v3-turbo",
    "whisper-large": "whisper-large-v3",
}
RENDERER_FILES = (*MODEL_FILES, "silence_latent.pt")
PIPER_NAME = re.compile(r"([a-z]{2,3})_([a-z]{2})-(\w+)-(x_low|low|medium|high)", re.IGNORECASE)
HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*")


@dataclass(frozen=True)
class LoadOptions:
    device: str | None = None
    weights: str | None = None
    random_weights: bool = False
    max_batch: int | None = None
    planner: PathLike | None = None
    lora: PathLike | None = None
    lora_strength: float | None = None

    def __post_init__(self) -> None:
        if self.max_batch is not None:
            number("max_batch", self.max_batch, (int, 1, MAX_BATCH))
        if self.lora_strength is not None:
            number("lora_strength", self.lora_strength, (float, -10, 10))


@dataclass(frozen=True)
class Checkpoint:
    name: str
    family: str  # the package under `tonearm.models`
    files: tuple[str, ...]
    folder: Path | None = None  # if it is not on the hub
    repo: str = ""
    revision: str = "main"
    megabytes: int = 0
    licence: str = ""
    about: str = ""
    notice: str = ""  # What its licence makes a user need to know.
    needs: tuple["Checkpoint", ...] = ()  # what it runs with by default

    def find(self) -> Path | None:
        """The folder that holds its files, if they are all on this machine."""
        return self.folder or hub.find(self.repo, self.revision, self.files)

    def fetch(self, files: Sequence[str] = ()) -> Path:
        """The folder that holds these files, or all of them, after any download."""
        if self.notice and not files and not self.find():
            log.warning("%s", self.notice)
        return self.folder or hub.fetch(self.repo, self.revision, files or self.files)

    def local_folder(self) -> Path:
        if not self.is_here:
            raise Error(f"{self.name} is not whole on this machine; pull it first.")
        return self.fetch()

    @property
    def is_here(self) -> bool:
        return all(part.find() for part in (self, *self.needs))

    @property
    def subfolder(self) -> str:
        """Where its files lie within that folder."""
        return self.files[0].rpartition("/")[0]

    def at(self, folder: Path) -> "Checkpoint":
        """The same model, with its files directly in a folder on this machine."""
        return replace(self, folder=folder, files=tuple(Path(name).name for name in self.files))

    def module(self, name: str) -> Any:
        """One of the family's modules. They are imported late because some import torch."""
        return import_module(f"tonearm.models.{self.family}.{name}")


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


def _piper(name: str, megabytes: int = 0, about: str = "") -> Checkpoint:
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
        ("0.6b", "acestep-5Hz-lm-0.6B", "main", 1326),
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
    files=("tokenizer.json", "onnx/model.onnx", "voices/af_heart.bin"),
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
    _piper(DEFAULT_PIPER, 64, "American woman"),
    _piper("en_US-john-medium", 64, "American man"),
    _piper("en_GB-cori-high", 114, "British woman"),
    KOKORO,
    *map(_renderer, ("turbo", "turbo-shift1", "turbo-shift3", "turbo-continuous", "sft")),
    _renderer("base", "e432212fec32b8965a14ffa57ae653438d6abd14"),
    _renderer("xl-turbo"),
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
    _whisper("large-v2", "main", 6176),
    _whisper("large-v3", "main", 3090),
    _whisper("large-v3-turbo", "41f01f3fe87f28c78e2fbf8b568835947dd65ed9", 1620, "MIT"),
    WAV2VEC2,
]


def resolve(model: PathLike) -> Checkpoint:
    """A catalog name wins over a folder of the same name; write `./name` for the folder."""
    if isinstance(model, str):
        name = model.strip().lower()
        for checkpoint in CATALOG:
            # A hub id is pinned too. Where several models share one, it means the first.
            if ALIASES.get(name, name) in (checkpoint.name.lower(), checkpoint.repo.lower()):
                return checkpoint
        if PIPER_NAME.fullmatch(model):
            return _piper(model)
    path = user_path(model)
    if str(model) and os.path.exists(path):  # noqa: PTH110 (it takes a name of any length)
        return _local(path)
    if isinstance(model, str) and HUB_ID.fullmatch(model) and not os.path.isdir(path.parent):  # noqa: PTH112
        found = _local(hub.fetch(model, "main", ["config.json"]), model)
        return replace(found, folder=None, repo=model, needs=found.needs and ACE_SHARED)
    names = ", ".join([*QWEN_FAMILIES, *(checkpoint.name for checkpoint in CATALOG)])
    raise Error(f"Unknown model {str(model)!r}; give a path, a hub id or one of {names}.")


def _local(path: Path, name: str | None = None) -> Checkpoint:
    name, path = name or str(path), path.absolute()
    graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    if len(graphs) == 1 and graphs[0].suffix.lower() == ".onnx":
        return Checkpoint(
            name, "piper", (f"{graphs[0].name}.json", graphs[0].name), graphs[0].parent
        )
    # ACE-Step's own `checkpoints` folder holds each part in a folder of its own.
    renderers = sorted(
        path.glob("acestep-v15-*/config.json"), key=lambda p: p.parent.name != "acestep-v15-turbo"
    )
    path = renderers[0].parent if renderers else path
    if not (path / "config.json").is_file():
        raise Error(f"{name} is neither a folder with a config.json nor one Piper .onnx voice.")
    config = read_json(path / "config.json")
    kind = config.get("model_type")
    if str(kind).startswith("lfm3") and (
        "omni" in str(kind) or any("vision" in key for key in config)
    ):
        raise Error(f"{name} is LFM3-Omni, which has other prompts; tonearm runs LFM3-Audio.")
    if kind == "lfm3_audio":
        return Checkpoint(name, "lfm3_audio", LFM3_AUDIO.files, path, notice=LFM3_AUDIO.notice)
    if kind == "qwen3_tts":
        return Checkpoint(name, "qwen3_tts", QWEN_FILES, path)
    if kind == "whisper":
        return Checkpoint(name, "whisper", WHISPER_FILES, path)
    if kind == "wav2vec2":
        return Checkpoint(name, "wav2vec2", WAV2VEC2.files, path)
    if kind == "style_text_to_speech_2":
        return Checkpoint(name, "kokoro", KOKORO.files, path)
    if kind == "acestep":
        needs = tuple(_beside(path, part) for part in ACE_SHARED)
        return Checkpoint(name, "ace_step", RENDERER_FILES, path, needs=needs)
    if kind == "qwen3":
        return Checkpoint(name, "ace_step", MODEL_FILES, path)
    raise Error(f"{name} is a model of type {kind!r}, which tonearm cannot run.")


def _beside(renderer: Path, part: Checkpoint) -> Checkpoint:
    """The copy of a part that lies beside a renderer's folder, if any. Any planner will do."""
    pattern = "acestep-5Hz-lm-*" if part in ACE_PLANNERS.values() else part.subfolder
    folders = filter(_holds_weights, renderer.parent.glob(pattern))
    found = sorted(folders, key=lambda path: (path.name != part.subfolder, path.name))
    return part.at(found[0]) if found else part


def _holds_weights(folder: Path) -> bool:
    """An interrupted download leaves a folder with none."""
    return any(folder.glob("*.safetensors"))


def resolve_planner(choice: PathLike, renderer: Checkpoint) -> Checkpoint:
    size = str(choice).lower().removeprefix("ace-step-planner-")
    if size not in ACE_PLANNERS:
        planner = resolve(choice)
        if planner.family != "ace_step" or planner.needs:
            raise Error(f"{choice} is not a planner; choose 0.6b, 1.7b, 4b or a planner's folder.")
        return planner
    local = renderer.folder and renderer.folder.parent / f"acestep-5Hz-lm-{size.upper()}"
    return ACE_PLANNERS[size].at(local) if local and _holds_weights(local) else ACE_PLANNERS[size]
