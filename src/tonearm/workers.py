"""A process to encode audio in.

PyAV lets go of the GIL a dozen times a packet, so threads that encode only queue for it, and hold
up the scheduler too. `multiprocessing` would run the user's script again in each process.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from tonearm.cores import usable_cores
from tonearm.errors import ModelError

T = TypeVar("T")
MAX_WORKERS = 14  # Each takes about 60 MB.


def spare_cores() -> int:
    """Beside the caller's thread and the scheduler's."""
    return max(0, min(usable_cores() - 2, MAX_WORKERS))


class Worker:
    """Runs a module's functions in turn. It ends with its parent, whose pipe then closes."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "tonearm-worker")
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def submit(self, function: Callable[..., T], /, *args: Any) -> Future[T]:
        return self._thread.submit(self._call, function, args)

    def shutdown(self, cancel_futures: bool = True) -> None:
        """At once, in the middle of any work."""
        self._process.kill()
        self._thread.shutdown(cancel_futures=cancel_futures)
        with suppress(OSError), self._process:
            pass

    def _call(self, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        try:
            self._process.stdin.write(pickle.dumps((function, args)))
            self._process.stdin.flush()
            result: T
            result, error = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as cause:
            raise ModelError("A process that was encoding the audio has stopped.") from cause
        if error:
            raise error
        return result


def _serve() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent may want to finish its work first.
        signal.signal(number, signal.SIG_IGN)
    calls, replies, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        while True:
            function, args = pickle.load(calls)
            try:
                reply = pickle.dumps((function(*args), None))
            except Exception as error:
                reply = pickle.dumps((None, error))
            replies.write(reply)
            replies.flush()


if __name__ == "__main__":
    _serve()
