"""The models that have names, and finding the checkpoint that a name, hub id or path means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.weights import hub
from tonearm.weights.configs import read_json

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
PIPER_NAME = re.compile(r"([a-z]{2,3})_([a-z]{2})-(\w+)-(x_low|low|medium|high)", re.IGNORECASE)
HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*")


@dataclass(frozen=True)
class LoadOptions:
    device: str | None = None
    weights: str | None = None
    random_weights: bool = False
    max_batch: int | None = None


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

    def find(self) -> Path | None:
        """The folder that holds its files, if they are all on this machine."""
        return self.folder or hub.find(self.repo, self.revision, self.files)

    def fetch(self, files: Sequence[str] = ()) -> Path:
        """The folder that holds these files, or all of them, after any download."""
        return self.folder or hub.fetch(self.repo, self.revision, files or self.files)

    def module(self, name: str) -> Any:
        """One of the family's modules. They are imported late because some import torch."""
        return import_module(f"tonearm.models.{self.family}.{name}")


def _qwen(variant: str, revision: str, megabytes: int, about: str) -> Checkpoint:
    name, repo = f"qwen3-tts-{variant.lower()}", f"Qwen/Qwen3-TTS-12Hz-{variant}"
    return Checkpoint(
        name, "qwen3_tts", QWEN_FILES, None, repo, revision, megabytes, "Apache-2.0", about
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


CATALOG = [
    _qwen("1.7B-CustomVoice", "0c0e3051f131929182e2c023b9537f8b1c68adfe", 4520, "voices, style"),
    _qwen("1.7B-VoiceDesign", "5ecdb67327fd37bb2e042aab12ff7391903235d3", 4520, "described voice"),
    _qwen("1.7B-Base", "fd4b254389122332181a7c3db7f27e918eec64e3", 4544, "cloning"),
    _qwen("0.6B-CustomVoice", "85e237c12c027371202489a0ec509ded67b5e4b5", 2498, "voices"),
    _qwen("0.6B-Base", "5d83992436eae1d760afd27aff78a71d676296fc", 2516, "cloning"),
    _piper(DEFAULT_PIPER, 64, "American woman"),
    _piper("en_US-john-medium", 64, "American man"),
    _piper("en_GB-cori-high", 114, "British woman"),
]


def resolve(model: PathLike) -> Checkpoint:
    """A catalog name wins over a folder of the same name; write `./name` for the folder."""
    if isinstance(model, str):
        name = model.strip().lower()
        if name in QWEN_FAMILIES:
            name = f"qwen3-tts-{QWEN_FAMILIES[name]}-customvoice"
        name = name.replace("qwen/qwen3-tts-12hz-", "qwen3-tts-")  # Their hub ids are pinned too.
        for checkpoint in CATALOG:
            if name == checkpoint.name.lower():
                return checkpoint
        if PIPER_NAME.fullmatch(model):
            return _piper(model)
    path = Path(model).expanduser()
    if str(model) and path.exists():
        return _local(path)
    if isinstance(model, str) and HUB_ID.fullmatch(model) and not path.parent.is_dir():
        found = _local(hub.fetch(model, "main", ["config.json"]), model)
        return replace(found, folder=None, repo=model)
    names = ", ".join([*QWEN_FAMILIES, *(checkpoint.name for checkpoint in CATALOG)])
    raise Error(f"Unknown model {str(model)!r}; give a path, a hub id or one of {names}.")


def _local(path: Path, name: str | None = None) -> Checkpoint:
    name, path = name or str(path), path.absolute()
    graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    if len(graphs) == 1 and graphs[0].suffix.lower() == ".onnx":
        return Checkpoint(
            name, "piper", (f"{graphs[0].name}.json", graphs[0].name), graphs[0].parent
        )
    if not (path / "config.json").is_file():
        raise Error(f"{name} is neither a folder with a config.json nor one Piper .onnx voice.")
    kind = read_json(path / "config.json").get("model_type")
    if kind != "qwen3_tts":
        raise Error(f"{name} is a model of type {kind!r}, which tonearm cannot run.")
    return Checkpoint(name, "qwen3_tts", QWEN_FILES, path)
