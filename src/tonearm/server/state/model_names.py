"""The names that a request may give a model: the operator's, the catalog's and OpenAI's.

Nothing else is ever resolved, so a request can name no path and no other repository.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tonearm.catalog.published import ALIASES, CATALOG, PIPER_NAME, QWEN_SERIES
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import SpeechRequest
from tonearm.errors import Error
from tonearm.server.errors import Refusal
from tonearm.server.settings import Settings
from tonearm.tasks.choice import default_for, uses_cuda
from tonearm.tasks.loading import default_whisper

# A model is the default for the first of its tasks, if the operator names it.
TASKS = {
    **dict.fromkeys(("qwen3_tts", "piper", "kokoro"), ("speech",)),
    "whisper": ("transcription", "translation", "alignment"),
    "wav2vec2": ("alignment",),
    "lfm3_audio": ("conversation", "speech", "transcription"),
    "ace_step": ("music",),
}
_WHISPERS = r"whisper-1|gpt-.*(transcribe|whisper).*"
STOCK = {
    "speech": re.compile(r"tts-1.*|gpt-.*(tts|realtime|audio).*"),
    **dict.fromkeys(("transcription", "translation", "alignment"), re.compile(_WHISPERS)),
    "conversation": re.compile(r"gpt-.*(realtime|audio).*"),
}
LISTED_STOCK = {
    **dict.fromkeys(("tts-1", "tts-1-hd", "gpt-4o-mini-tts"), "speech"),
    **dict.fromkeys(("whisper-1", "gpt-transcribe"), "transcription"),
    **dict.fromkeys(("gpt-4o-transcribe", "gpt-4o-mini-transcribe"), "transcription"),
    **dict.fromkeys(("gpt-realtime", "gpt-audio"), "conversation"),
}
MAX_NAME = 200


@dataclass(frozen=True)
class Model:
    name: str  # as clients see it
    source: str  # what `tonearm.load` takes
    checkpoint: Checkpoint
    # The server chose it, and it is not the default for its task.
    is_unasked: bool = field(default=False, compare=False)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """All that it may read. A series keeps a designed voice by cloning its first sentences."""
        if self.source not in QWEN_SERIES:
            return [self.checkpoint]
        return [self.checkpoint, resolve(self.checkpoint.name.replace("voicedesign", "base"))]

    @property
    def tasks(self) -> tuple[str, ...]:
        is_planner = self.checkpoint.family == "ace_step" and not self.checkpoint.needs
        return () if is_planner else TASKS.get(self.checkpoint.family, ())

    @staticmethod
    def of(checkpoint: Checkpoint) -> "Model":
        return Model(checkpoint.name, checkpoint.name, checkpoint)


class ModelNames:
    def __init__(self, settings: Settings) -> None:
        self._device, self.has_gpu = settings.device, uses_cuda(settings.device)
        self._known: dict[str, Model] = {}
        self._series: set[str] = set(QWEN_SERIES)
        for name in (*(c.name for c in CATALOG), *(c.repo for c in CATALOG), *ALIASES):
            self._known[name.lower()] = Model.of(resolve(name))
        self._known["whisper"] = self._known[default_whisper(settings.device)]
        self._defaults = {
            "conversation": "lfm3-audio",
            "music": "ace-step",
            "translation": default_whisper(settings.device, translate=True),
        }
        self.named: dict[str, Model] = {}
        for entry in settings.models:
            self._add(entry)

    def find(self, name: str | None, task: str) -> Model:
        if self.is_stock(name, task):
            if named := self.defaults(task):
                return self.named[named[0]]
            name = self._defaults.get(task, "whisper")
        model = self.get(name or "")
        if task not in model.tasks:
            raise Refusal(f"The model {model.name} cannot be used for {task}.", param="model")
        return model

    def get(self, name: str) -> Model:
        if model := self._known.get(name.strip().lower()):
            return model
        is_piper = len(name) < MAX_NAME and PIPER_NAME.fullmatch(name)
        if is_piper and resolve(name).is_here:
            return Model.of(resolve(name))
        message = f"There is no model {name!r}; choose one that /v1/models lists."
        raise Refusal(message, 404, "model", "model_not_found")

    def is_stock(self, name: str | None, task: str) -> bool:
        """Whether the name leaves the choice to the server."""
        name = (name or "default").strip().lower()
        if name in self._known or len(name) > MAX_NAME:
            return False
        return name == "default" or bool(task in STOCK and STOCK[task].fullmatch(name))

    def defaults(self, task: str) -> list[str]:
        """The names that the operator gave for this task."""
        task = "transcription" if task == "translation" else task
        return [name for name, model in self.named.items() if model.tasks[0] == task]

    def is_default_speaker(self, model: Model) -> bool:
        """Whether it is of the family that speaks when a request asks for nothing special."""
        named = [self.named[name].checkpoint.family for name in self.defaults("speech")]
        return model.checkpoint.family in (named or [self._plain_speaker.family])

    @cached_property
    def _plain_speaker(self) -> Checkpoint:
        return default_for(SpeechRequest(), LoadOptions(self._device), "")

    def series(self, name: str) -> str | None:
        """If the name stands for several checkpoints, among which each request chooses."""
        name = name.strip().lower()
        return name if name in self._series else None

    def listed(self) -> list[Model]:
        models = (*self.named.values(), *(self._known[c.name.lower()] for c in CATALOG))
        return [model for model in dict.fromkeys(models) if model.tasks]

    def _add(self, entry: str) -> None:
        name, source = entry.split("=", 1) if re.match(r"[\w.-]+=", entry) else ("", entry)
        if model := self._known.get(source.lower()):
            name = name or source
        else:
            checkpoint = resolve(source)
            name = name or (Path(source).resolve().name if checkpoint.folder else source)
            model = Model(name := re.sub(r"\.(onnx|gguf)$", "", name), source, checkpoint)
        if not model.tasks:
            raise Error(f"{source} is only a part of a model, so it cannot be served.")
        if name.lower() in self.named:
            raise Error(f"Two models are called {name}; tell them apart with NAME=MODEL.")
        if name.lower() != source.lower():
            self._series.discard(name.lower())
        self.named[name.lower()] = self._known[name.lower()] = model
