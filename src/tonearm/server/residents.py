"""The models that are loaded: on demand, within a memory budget, and until they are idle."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tonearm.cores import usable_bytes
from tonearm.errors import Error
from tonearm.models.catalog import QWEN_FAMILIES, LoadOptions
from tonearm.server.directory import Directory, Model
from tonearm.server.errors import Refusal
from tonearm.server.metrics import Metrics
from tonearm.server.settings import Settings
from tonearm.server.threads import in_thread
from tonearm.tasks.loading import load
from tonearm.tasks.speech import Speaker

log = logging.getLogger(__name__)
T = TypeVar("T")
IDLE_SECONDS = 900  # unless the operator chooses, for a model that the operator did not name
WEIGHTS_SHARE = 0.7  # Of a device's memory; the rest is for the state of streams.
ON_CPU = ("piper", "kokoro")
DEVICE_OPTIONS = ("device", "weights", "kv_cache", "random_weights")


@dataclass
class _Resident:
    size: float  # bytes
    loading: asyncio.Task[Any]
    users: int = 0
    used_at: float = field(default_factory=time.monotonic)

    @property
    def is_idle(self) -> bool:
        return not self.users and self.loading.done()


class Residents:
    def __init__(self, settings: Settings, directory: Directory, metrics: Metrics) -> None:
        self._settings, self._directory, self._metrics = settings, directory, metrics
        self._residents: dict[Model, _Resident] = {}
        self._blanks: dict[Model, Speaker] = {}
        self._closing: set[asyncio.Task[None]] = set()
        _check_options(settings)
        self._budget = _budget(settings, directory.has_gpu)

    def is_loaded(self, model: Model) -> bool:
        return model in self._residents and self._residents[model].loading.done()

    def is_loading(self, model: Model) -> bool:
        return model in self._residents and not self.is_loaded(model)

    @asynccontextmanager
    async def hold(self, model: Model, is_patient: bool = False) -> AsyncIterator[Any]:
        """What `tonearm.load` gives. It stays loaded until the block ends.

        Where the models in use fill the budget, a patient caller waits, and others are refused.
        """
        while is_patient and model not in self._residents and self._is_crowded(self._size(model)):
            await asyncio.sleep(0.5)
        resident = self._residents.get(model) or self._start_loading(model)
        resident.users += 1
        try:
            loading = resident.loading
            yield loading.result() if loading.done() else await asyncio.shield(loading)
        finally:
            resident.users -= 1
            resident.used_at = time.monotonic()

    async def blank(self, model: Model) -> Speaker:
        """A speaker that never loads its weights, to know its voices and to check requests."""

        def describe() -> Speaker:
            speaker = Speaker(model.source, LoadOptions(**self._options(model)))
            speaker.voices  # noqa: B018 (reads the config now, off the event loop)
            return speaker

        if model not in self._blanks:
            self._blanks[model] = await _opening(model, describe)
        return self._blanks[model]

    async def unload(self, model: Model) -> None:
        if model in self._residents and not self._residents[model].is_idle:
            raise Refusal(f"{model.name} is in use.", 409, "model")
        if model in self._residents:
            await asyncio.shield(self._evict(model))

    async def unload_idle_models(self) -> None:
        while True:
            await asyncio.sleep(1)
            for model, resident in list(self._residents.items()):
                is_named = model in self._directory.named.values()
                patience = self._settings.idle
                patience = (0 if is_named else IDLE_SECONDS) if patience is None else patience
                if resident.is_idle and time.monotonic() > resident.used_at + (
                    patience or math.inf
                ):
                    self._evict(model)

    async def close(self) -> None:
        for model in list(self._residents):
            self._evict(model)
        await asyncio.gather(*self._closing)

    def _start_loading(self, model: Model) -> _Resident:
        size = self._size(model)
        self._make_room(model, size)
        loading = asyncio.create_task(self._load(model, size, list(self._closing)))
        self._residents[model] = _Resident(size, loading)
        return self._residents[model]

    def _is_crowded(self, size: float) -> bool:
        """Past a budget that was only a guess, the device itself says whether a model fits."""
        busy = sum(other.size for other in self._residents.values() if not other.is_idle)
        return bool(self._settings.memory and busy and busy + size > self._budget)

    def _make_room(self, model: Model, size: float) -> None:
        if self._settings.memory and size > self._budget:
            needs = f"{model.name} needs {size / 1e9:.3g} GB"
            raise Refusal(f"{needs}, which is over the budget.", 503, "model", "model_unavailable")
        if self._is_crowded(size):
            message = f"The models in use leave no memory for {model.name}; try again shortly."
            raise Refusal(message, 429, code="rate_limit_exceeded")
        for other, resident in sorted(self._residents.items(), key=lambda item: item[1].used_at):
            if resident.is_idle and self._total() + size > self._budget:
                self._evict(other)

    async def _load(self, model: Model, size: float, closing: list[asyncio.Task[None]]) -> Any:
        try:
            await asyncio.gather(*closing)
            loaded = await _opening(model, partial(load, model.source, **self._options(model)))
        except Exception:
            self._residents.pop(model, None)
            raise
        self._metrics.loaded.labels(model.name).set(size)
        return loaded

    def _evict(self, model: Model) -> asyncio.Task[None]:
        async def close(resident: _Resident) -> None:
            with suppress(Error):  # It never loaded.
                await in_thread((await resident.loading).close)
                log.info("Unloaded %s.", model.name)

        task = asyncio.create_task(close(self._residents.pop(model)))
        self._metrics.loaded.labels(model.name).set(0)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task

    def _total(self) -> float:
        return sum(resident.size for resident in self._residents.values())

    def _size(self, model: Model) -> float:
        """That of its files, which is near enough what its weights take."""
        checkpoint = model.checkpoint
        size = checkpoint.megabytes * 1e6 * (2 if model.source in QWEN_FAMILIES else 1)
        for part in (checkpoint, *checkpoint.needs) if checkpoint.folder else ():
            paths = [part.folder / name for name in part.files] if part.folder else []
            size += sum(p.stat().st_size for p in paths if p.exists()) or part.megabytes * 1e6
        # ACE-Step reads its parts in turn where they do not all fit on the GPU.
        takes_turns = checkpoint.family == "ace_step" and self._directory.has_gpu
        return min(size, self._budget) if takes_turns else size

    def _options(self, model: Model) -> dict[str, Any]:
        names = () if model.checkpoint.family in ON_CPU else DEVICE_OPTIONS
        return {name: getattr(self._settings, name) for name in (*names, "max_batch")}


async def _opening(model: Model, work: Callable[[], T]) -> T:
    try:
        return await in_thread(work)
    except Error as error:
        log.error("Cannot load %s: %s", model.name, error)
        raise Refusal(str(error), 503, "model", "model_unavailable") from error


def _check_options(settings: Settings) -> None:
    """Fail at the start, and not at each request, on a setting that no model could have."""
    LoadOptions(max_batch=settings.max_batch)
    if settings.device not in (None, "cpu") or settings.weights or settings.kv_cache:
        from tonearm.runtime.device import choose_device
        from tonearm.runtime.precision import choose_precision

        choose_precision(choose_device(settings.device), settings.weights, settings.kv_cache)


def _budget(settings: Settings, has_gpu: bool) -> float:
    total: float = usable_bytes()
    if has_gpu:
        import torch

        from tonearm.runtime.device import choose_device

        device = choose_device(settings.device)
        total = torch.cuda.get_device_properties(device).total_memory
        if settings.memory:  # This binds the streams' state too.
            torch.cuda.set_per_process_memory_fraction(
                min(1.0, settings.memory * 1e9 / total), device
            )
    return settings.memory * 1e9 if settings.memory else WEIGHTS_SHARE * total
