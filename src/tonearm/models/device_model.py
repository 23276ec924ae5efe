"""What every model that runs on a device's scheduler has: its precision, loading and closing."""

import logging
import threading
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.runtime.device import choose_device, finish_uploads, memory_errors, release_memory
from tonearm.runtime.job_group import JobGroup
from tonearm.runtime.precision import choose_precision

log = logging.getLogger(__name__)
E = TypeVar("E")


class DeviceModel(ABC, Generic[E]):
    """Its engine is all that it keeps on the device."""

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        self._checkpoint, self.name = checkpoint, checkpoint.name
        self.device, self.is_random = choose_device(options.device), options.random_weights
        self.precision = choose_precision(
            self.device, options.weights, options.kv_cache, checkpoint.weights
        )
        self.jobs, self._load_lock = JobGroup(self.device), threading.Lock()
        self._engine: E | None = None

    @abstractmethod
    def _build(self) -> E: ...

    def load(self) -> E:
        with self._load_lock:
            self.jobs.check_open()
            if self._engine is None:
                self.jobs.make_room()
                with memory_errors(self.device):
                    self._engine = self._build()
                finish_uploads(self.device)
                log.info("Using %s on %s.", self.name, self.device)
            return self._engine

    def close(self) -> None:
        self.jobs.close()  # It waits for the scheduler, where a job may be waiting for the lock.
        with self._load_lock:
            self._engine = None
        release_memory(self.device)
