"""The models that are loaded: on demand, within a memory budget, and until they are idle."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tonearm.catalog.published import QWEN_SERIES
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.cores import returning_memory, usable_bytes
from tonearm.errors import Error
from tonearm.server.errors import Refusal
from tonearm.server.settings import Settings
from tonearm.server.state import downloads
from tonearm.server.state.metrics import Metrics
from tonearm.server.state.model_names import Model, ModelNames
from tonearm.server.threads import in_thread
from tonearm.tasks.checkpoints import pull
from tonearm.tasks.loading import load
from tonearm.tasks.speech.speaker import Speaker

log = logging.getLogger(__name__)
IDLE_SECONDS = 900  # unless the operator chooses, for a model that the operator did not name
WEIGHTS_SHARE = 0.7  # Of a device's memory; the rest is for the state of streams.
DEVICE_OPTIONS = ("device", "weights", "kv_cache", "random_weights")
UNUSED_OPTIONS = {"piper": DEVICE_OPTIONS, "kokoro": ("kv_cache",)}  # by family


@dataclass
class _LoadedModel:
    size: float  # bytes
    loading: asyncio.Task[Any]
    users: int = 0
    used_at: float = field(default_factory=time.monotonic)

    @property
    def is_idle(self) -> bool:
        return not self.users and self.loading.done()


class LoadedModels:
    def __init__(self, settings: Settings, model_names: ModelNames, metrics: Metrics) -> None:
        self._settings, self._model_names, self._metrics = settings, model_names, metrics
        self._loaded: dict[Model, _LoadedModel] = {}
        self._blanks: dict[Model, Speaker] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._pulls: dict[Model, asyncio.Task[None]] = {}
        self.downloads = downloads.Downloads()
        _check_options(settings)
        self._budget = _budget(settings, model_names.has_gpu)

    def is_loaded(self, model: Model) -> bool:
        return any(self._loaded[same].loading.done() for same in self._same_as(model))

    async def check_download(self, model: Model) -> None:
        """Refuse a model whose loading would download more than the request allows."""
        if model not in self._loaded and not self._options(model).get("random_weights"):
            await downloads.check(model)

    def is_pulling(self, model: Model) -> bool:
        return model in self._pulls

    async def pull(self, model: Model) -> None:
        """Start to fetch all that it can need."""

        async def fetch() -> None:
            try:
                with _opening(model):
                    await self.downloads.run(model.checkpoint, partial(pull, model.source))
            finally:
                del self._pulls[model]

        await downloads.check(model)
        if model not in self._pulls:
            self._pulls[model] = _unattended(fetch())

    @asynccontextmanager
    async def hold(self, model: Model, is_patient: bool = False) -> AsyncIterator[Any]:
        """What `tonearm.load` gives. It stays loaded until the block ends.

        Where the models in use fill the budget, a patient caller waits, and others are refused.
        """
        await self.check_download(model)
        while is_patient and model not in self._loaded and self._is_crowded(self._size(model)):
            await asyncio.sleep(0.5)
        entry = self._loaded.get(model) or self._start_loading(model)
        entry.users += 1
        try:
            loading = entry.loading
            yield loading.result() if loading.done() else await asyncio.shield(loading)
        finally:
            entry.users -= 1
            entry.used_at = time.monotonic()

    async def blank(self, model: Model) -> Speaker:
        """A speaker that never loads its weights, to know its voices and to check requests."""

        def describe() -> Speaker:
            speaker = Speaker(model.source, LoadOptions(**self._options(model)))
            speaker.voices  # noqa: B018 (reads the config now, off the event loop)
            return speaker

        if model not in self._blanks:
            with _opening(model):
                self._blanks[model] = await in_thread(describe)
        return self._blanks[model]

    async def unload(self, model: Model) -> None:
        if not all(self._loaded[same].is_idle for same in self._same_as(model)):
            message = f"{model.name} is in use; unload it when its work has ended."
            raise Refusal(message, 409, "model")
        await asyncio.shield(asyncio.gather(*map(self._evict, self._same_as(model))))

    async def unload_idle_models(self) -> None:
        while True:
            await asyncio.sleep(1)
            for model, entry in list(self._loaded.items()):
                is_named = model in self._model_names.named.values()
                patience = self._settings.idle
                patience = (0 if is_named else IDLE_SECONDS) if patience is None else patience
                if entry.is_idle and time.monotonic() > entry.used_at + (patience or math.inf):
                    self._evict(model)

    async def close(self) -> None:
        for model, entry in list(self._loaded.items()):
            # A download may take hours, and has nothing to close.
            if entry.loading.done() or model.checkpoint.is_here:
                self._evict(model)
        await asyncio.gather(*self._closing)

    def _same_as(self, model: Model) -> list[Model]:
        """A designed voice is loaded under its series' name, which the catalog does not list."""
        series_models = (Model(series, series, model.checkpoint) for series in QWEN_SERIES)
        return [same for same in dict.fromkeys([model, *series_models]) if same in self._loaded]

    def _start_loading(self, model: Model) -> _LoadedModel:
        size = self._size(model)
        self._make_room(model, size)
        loading = _unattended(self._load(model, size, list(self._closing)))
        self._loaded[model] = _LoadedModel(size, loading)
        return self._loaded[model]

    def _is_crowded(self, size: float) -> bool:
        """Past a budget that was only a guess, the device itself says whether a model fits."""
        busy = sum(other.size for other in self._loaded.values() if not other.is_idle)
        return bool(self._settings.memory and busy and busy + size > self._budget)

    def _make_room(self, model: Model, size: float) -> None:
        if self._settings.memory and size > self._budget:
            needs = f"{model.name} needs {size / 1e9:.3g} GB"
            message = f"{needs}, which is over the budget that the server's --memory sets."
            raise Refusal(message, 503, "model", "model_unavailable")
        if self._is_crowded(size):
            message = f"The models in use leave no memory for {model.name}; try again shortly."
            raise Refusal(message, 429, code="rate_limit_exceeded")
        for other, entry in sorted(self._loaded.items(), key=lambda item: item[1].used_at):
            if entry.is_idle and self._total() + size > self._budget:
                self._evict(other)

    async def _load(self, model: Model, size: float, closing: list[asyncio.Task[None]]) -> Any:
        def fetch_and_load() -> Any:
            options = self._options(model)
            if model.source in QWEN_SERIES and not options["random_weights"]:
                model.checkpoint.fetch()  # A series would wait for its first request.
            return load(model.source, **options)

        try:
            await asyncio.gather(*closing)
            with _opening(model):
                loaded = await self.downloads.run(model.checkpoint, fetch_and_load)
        except Exception:
            self._loaded.pop(model, None)
            raise
        self._metrics.loaded.labels(model.name).set(size)
        return loaded

    def _evict(self, model: Model) -> asyncio.Task[None]:
        async def close(entry: _LoadedModel) -> None:
            with suppress(Error):  # It never loaded.
                await in_thread(partial(_close, await entry.loading))
                log.info("Unloaded %s.", model.name)

        task = asyncio.create_task(close(self._loaded.pop(model)))
        self._metrics.loaded.labels(model.name).set(0)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task

    def _total(self) -> float:
        return sum(entry.size for entry in self._loaded.values())

    def _size(self, model: Model) -> float:
        """That of its files, which is near enough what its weights take."""
        checkpoint = model.checkpoint
        size = checkpoint.megabytes * 1e6 * (2 if model.source in QWEN_SERIES else 1)
        for part in (checkpoint, *checkpoint.needs) if checkpoint.folder else ():
            paths = [part.folder / name for name in part.files] if part.folder else []
            size += sum(p.stat().st_size for p in paths if p.exists()) or part.megabytes * 1e6
        # ACE-Step reads its parts in turn where they do not all fit on the GPU.
        takes_turns = checkpoint.family == "ace_step" and self._model_names.has_gpu
        return min(size, self._budget) if takes_turns else size

    def _options(self, model: Model) -> dict[str, Any]:
        unused = UNUSED_OPTIONS.get(model.checkpoint.family, ())
        names = [name for name in DEVICE_OPTIONS if name not in unused]
        return {name: getattr(self._settings, name) for name in (*names, "max_batch")}


def _close(loaded: Any) -> None:
    with returning_memory():
        loaded.close()


def _unattended(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """A task whose failure is kept elsewhere, so that asyncio need not log it if nobody waits."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda task: task.cancelled() or task.exception())
    return task


@contextmanager
def _opening(model: Model) -> Iterator[None]:
    try:
        yield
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
