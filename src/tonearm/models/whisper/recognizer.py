"""Whisper on a device: loading it, and starting its jobs."""

import logging
from dataclasses import replace
from functools import partial

from tonearm import kernels
from tonearm.errors import Error, unknown
from tonearm.models.catalog import CATALOG, Checkpoint, LoadOptions
from tonearm.models.options import refuse
from tonearm.models.transcription import BRIEF_SECONDS, TranscriptionRequest
from tonearm.models.whisper.config import (
    BRIEF_POSITIONS,
    POSITIONS,
    RATE,
    published,
    read_config,
)
from tonearm.models.whisper.engine import Engine, Hearing, Order
from tonearm.models.whisper.languages import whisper_code
from tonearm.models.whisper.networks import Networks
from tonearm.runtime.device import (
    choose_device,
    finish_uploads,
    memory_errors,
    release_memory,
)
from tonearm.runtime.jobs import Jobs
from tonearm.runtime.precision import choose_precision
from tonearm.runtime.waits import Work
from tonearm.text.tokenizer import MarkedTokenizer, StandInTokenizer, Tokenizer
from tonearm.weights.stored import open_sources
from tonearm.weights.tensors import Weights

log = logging.getLogger(__name__)
WEIGHT_FILES = ("model.safetensors",)


class Recognizer:
    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        refuse(options, "Whisper", "planner", "lora", "lora_strength")
        self.name, self.is_random = checkpoint.name, options.random_weights
        self.device = device = choose_device(options.device)
        dtype, bits, cache = choose_precision(
            device, options.weights, options.kv_cache, checkpoint.weights
        )
        # On a CPU, each window has keys and values of its own to read, so more gain little.
        self.max_batch = options.max_batch or (64 if device.type == "cuda" else 4)
        is_built_in = self.is_random and checkpoint in CATALOG
        folder = None if is_built_in else checkpoint.open()
        self.config = config = read_config(folder) if folder else published(self.name)
        self.tokenizer: Tokenizer = (
            MarkedTokenizer(folder / "tokenizer.json")
            if folder
            else StandInTokenizer(config.ids.end)
        )
        self.jobs = Jobs(device)
        self.jobs.make_room()
        with memory_errors(device):
            (source,) = open_sources(None if self.is_random else folder, WEIGHT_FILES)
            networks = Networks(config, Weights(source, device, dtype, bits))
            ops = kernels.best_for(device, dtype)
            engine = partial(
                Engine, config, networks, self.tokenizer, ops, cache, self.max_batch, self.is_random
            )
            self.engines = {size: engine(size) for size in (POSITIONS, BRIEF_POSITIONS)}
        finish_uploads(device)
        log.info("Using %s on %s.", self.name, device)

    def hear(self, order: Order) -> Work[Hearing]:
        is_brief = order.request.brief and len(order.samples) <= BRIEF_SECONDS * RATE
        engines = self.engines
        self.jobs.check_open()
        return engines[BRIEF_POSITIONS if is_brief else POSITIONS].hear(order)

    def accept(self, request: TranscriptionRequest) -> TranscriptionRequest:
        """The request, with its language as this model names it."""
        self.jobs.check_open()
        language = request.language and whisper_code(request.language)
        if language and language not in self.config.languages:
            raise unknown("language", request.language, ["auto", *self.config.languages])
        if request.translate and not self.config.translates:
            raise Error(f"{self.name} cannot translate; choose whisper-small or whisper-large-v3.")
        return replace(request, language=language)

    def close(self) -> None:
        self.jobs.close()
        self.engines = {}
        release_memory(self.device)
