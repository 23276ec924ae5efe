"""Whisper on a device: loading it, and starting its jobs."""

from dataclasses import replace

from tonearm import kernels
from tonearm.catalog.published import CATALOG
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.transcription import BRIEF_SECONDS, TranscriptionRequest
from tonearm.errors import Error, unknown
from tonearm.models.device_model import DeviceModel
from tonearm.models.whisper.config import BRIEF_POSITIONS, POSITIONS, RATE, published, read_config
from tonearm.models.whisper.engine import Engine, Hearing, Order
from tonearm.models.whisper.languages import whisper_code
from tonearm.models.whisper.networks import Networks
from tonearm.options import refuse
from tonearm.runtime.waits import Work
from tonearm.text.tokenizer import MarkedTokenizer, StandInTokenizer, Tokenizer
from tonearm.weights.stored import open_sources
from tonearm.weights.tensors import Weights

WEIGHT_FILES = ("model.safetensors",)


class Recognizer(DeviceModel[dict[int, Engine]]):
    """It has an engine for each length of window, over the same weights."""

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        refuse(options, "Whisper", "planner", "lora", "lora_strength")
        super().__init__(checkpoint, options)
        # On a CPU, each window has keys and values of its own to read, so more gain little.
        self.max_batch = options.max_batch or (64 if self.device.type == "cuda" else 4)
        is_built_in = self.is_random and checkpoint in CATALOG
        folder = None if is_built_in else checkpoint.open()
        self.config = config = read_config(folder) if folder else published(self.name)
        self.tokenizer: Tokenizer = (
            MarkedTokenizer(folder / "tokenizer.json")
            if folder
            else StandInTokenizer(config.ids.end)
        )
        self.load()

    def _build(self) -> dict[int, Engine]:
        dtype, bits, cache = self.precision
        (source,) = open_sources(None if self.is_random else self._checkpoint.open(), WEIGHT_FILES)
        networks = Networks(self.config, Weights(source, self.device, dtype, bits))
        shared = self.config, networks, self.tokenizer, kernels.best_for(self.device, dtype), cache
        sizes = POSITIONS, BRIEF_POSITIONS
        return {size: Engine(*shared, self.max_batch, self.is_random, size) for size in sizes}

    def hear(self, order: Order) -> Work[Hearing]:
        is_brief = order.request.brief and len(order.samples) <= BRIEF_SECONDS * RATE
        return self.load()[BRIEF_POSITIONS if is_brief else POSITIONS].hear(order)

    def accept(self, request: TranscriptionRequest) -> TranscriptionRequest:
        """The request, with its language as this model names it."""
        self.jobs.check_open()
        language = request.language and whisper_code(request.language)
        if language and language not in self.config.languages:
            raise unknown("language", request.language, ["auto", *self.config.languages])
        if request.translate and not self.config.translates:
            raise Error(f"{self.name} cannot translate; choose whisper-small or whisper-large-v3.")
        return replace(request, language=language)
