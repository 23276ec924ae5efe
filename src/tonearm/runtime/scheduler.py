"""One thread a device, which batches the jobs that wait on the same stage. It touches no tensor."""

import math
import os
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tonearm.errors import Error
from tonearm.runtime.job import Job, Rank
from tonearm.runtime.waits import (
    NEVER,
    Admit,
    Admitting,
    Call,
    Idle,
    Ints,
    Launchable,
    Launched,
    Loop,
    Reach,
    Steps,
    Wait,
)

# Work that has watched this many launches go ahead of it is next, whatever its deadline.
# Counting launches rather than time keeps a lone request's batches the same on every run.
PATIENCE = 8
# That of long work while someone is kept waiting, since one of its launches may take seconds.
LONG_PATIENCE = 256
# A loop with this many rows is crowded. Only throughput then keeps every listener supplied, so work
# goes in rounds, in which the loop has one launch and each line of calls only one that is not full.
CROWD = 32
FULL_LAUNCHES = 2  # Of one line in a round, that go before the loop whatever its deadline.
CROWDED_LOOKAHEAD = 6  # A round's calls are queued while the device runs the loop.

Action = Callable[[], object]


class _Option(NamedTuple):
    """A launch that could be next. Its first three fields order it."""

    rank: Rank
    is_loop: bool
    since: int  # the launch since which it has waited
    can_wait: bool
    launch: Action


class Scheduler:
    """`lookahead` launches are queued on the device before the oldest one's result is read."""

    def __init__(self, context: Callable[[], AbstractContextManager[Any]], lookahead: int) -> None:
        self._context, self._lookahead = context, lookahead
        self._inbox: queue.SimpleQueue[Action] = queue.SimpleQueue()
        self._jobs: dict[Job[Any], tuple[Steps, Wait]] = {}
        self._contexts: dict[Job[Any], Context] = {}  # the caller's, which collects its notices
        self._lines: dict[Admitting, dict[Job[Any], Admit]] = {}
        self._calls: dict[tuple[Launchable, int], dict[Job[Any], tuple[Call, int]]] = {}
        self._loops: dict[Loop, int] = {}  # and the launch since which each has waited
        self._reached: dict[Job[Any], Reach] = {}  # each job's latest
        self._idle: deque[Job[Any]] = deque()
        self._in_flight: deque[tuple[Launched, Action]] = deque()
        self._launches = 0
        self._round: Counter[tuple[int, int]] = Counter()  # launches by stage's id and length
        self.process = os.getpid()
        self._is_running = True
        self._thread = threading.Thread(target=self._run, name="tonearm-scheduler", daemon=True)
        self._thread.start()

    def submit(self, jobs: Iterable[tuple[Job[Any], Steps]]) -> None:
        """Start these jobs together, before anything more is launched."""
        batch = list(jobs)
        for job, _ in batch:
            job.wake = partial(self._inbox.put, partial(self._wake, job))
        self._inbox.put(partial(self._start, batch, copy_context()))

    def drain(self, then: Action = lambda: None) -> None:
        """Return once everything posted so far is handled and nothing launched is unread.

        `then` runs on the scheduler's thread first.
        """
        done: Future[None] = Future()

        def finish() -> None:
            try:
                then()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        self._inbox.put(partial(self._land, 0))
        self._inbox.put(self._prune)
        self._inbox.put(finish)
        if self._thread.is_alive():
            done.result()

    def stop(self) -> None:
        self._inbox.put(partial(setattr, self, "_is_running", False))
        self._thread.join()

    def _run(self) -> None:
        with self._context():
            while self._is_running:
                if not self._inbox.empty() or not self._turn():
                    self._inbox.get()()
            for job in list(self._jobs):
                self._end(job, Error("The program is exiting."))

    def _turn(self) -> bool:
        """Launch the most urgent work and read old results. False if there was nothing to do."""
        if has_idle := bool(self._idle):  # One a turn, however busy the host is.
            self._resume(self._idle.popleft())
        self._admit()
        if launch := self._choose(self._prune()):
            self._launches += 1
            launch()
        elif self._in_flight:
            self._land(keep=len(self._in_flight) - 1)
        else:
            return has_idle
        return True

    def _land(self, keep: int) -> None:
        while len(self._in_flight) > keep:
            launched, land = self._in_flight.popleft()
            while self._idle and not launched.is_done:
                self._resume(self._idle.popleft())
            land()

    def _prune(self) -> dict[Loop, Ints]:
        """Forget stages that nothing waits for, so that a closed model can be freed.

        Returns each loop's slots that are ready.
        """
        self._lines = {pool: line for pool, line in self._lines.items() if line}
        self._calls = {key: calls for key, calls in self._calls.items() if calls}
        ready = {loop: slots for loop in self._loops if len(slots := loop.ready_slots())}
        self._loops = {loop: self._loops[loop] for loop in ready}
        return ready

    def _admit(self) -> None:
        now = time.monotonic()
        for pool, line in list(self._lines.items()):
            for job, wait in sorted(line.items(), key=lambda item: item[0].rank(now)):
                try:
                    slots = pool.acquire(wait.lengths)
                except Exception as error:
                    self._end(job, error)
                    continue
                if slots is None:
                    break
                del line[job]
                self._resume(job, slots)

    def _choose(self, ready: dict[Loop, Ints]) -> Action | None:
        """The lowest rank goes first. On a tie, calls go before loops."""
        options: list[_Option] = []
        now = time.monotonic()
        is_crowded, is_behind = any(len(slots) >= CROWD for slots in ready.values()), False
        lookahead = self._lookahead * (CROWDED_LOOKAHEAD if is_crowded else 1)
        for (stage, length), calls in self._calls.items():
            turns, is_full = self._round[id(stage), length], len(calls) >= stage.capacity(length)
            if is_crowded and turns and not is_full:
                continue
            since = next(iter(calls.values()))[1]
            rank, can_wait = min(job.rank(now) for job in calls), all(j.can_wait for j in calls)
            is_behind |= is_crowded and is_full and turns < FULL_LAUNCHES and rank[0] < math.inf
            launch = partial(self._launch_calls, stage, length, lookahead)
            options.append(_Option(rank, False, since, can_wait, launch))
        for loop, slots in ready.items():
            rank = (math.inf, math.inf) if is_behind else loop.rank(slots, now)
            can_wait = bool(loop.can_wait[slots].all())
            launch = partial(self._launch_loop, loop, slots)
            options.append(_Option(rank, True, self._loops[loop], can_wait, launch))
        if not options:
            return None
        best = min(options, key=lambda option: option[:3])
        is_due = best.rank[0] == now
        overtaken = [
            option
            for option in options
            if self._launches - option.since
            >= (LONG_PATIENCE if is_due and option.can_wait else PATIENCE)
        ]
        return min(overtaken, key=lambda option: option.since, default=best).launch

    def _launch_calls(self, stage: Launchable, length: int, lookahead: int) -> None:
        calls = self._calls[stage, length]
        self._round[id(stage), length] += 1
        now = time.monotonic()
        jobs = sorted(calls, key=lambda job: (job.rank(now), not calls[job][0].goes_first))
        del jobs[stage.capacity(length) :]
        rows = np.stack([calls.pop(job)[0].row for job in jobs])
        # Those left over start to wait afresh, or a long line would keep every turn to itself.
        for job, (call, _) in calls.items():
            calls[job] = call, self._launches
        try:
            launched = stage.launch(rows, length)
        except Exception as error:
            return self._fail(jobs, error)
        self._in_flight.append((launched, partial(self._land_calls, launched, jobs)))
        if not launched.has_outputs:
            for job in jobs:
                self._resume(job)
        return self._land(keep=lookahead)

    def _land_calls(self, launched: Launched, jobs: list[Job[Any]]) -> None:
        try:
            outputs = launched.wait()
        except Exception as error:
            return self._fail(jobs, error)
        if outputs:
            for row, job in enumerate(jobs):
                self._resume(job, [output[row] for output in outputs])
        return None

    def _launch_loop(self, loop: Loop, slots: Ints) -> None:
        self._loops[loop] = self._launches
        self._round.clear()
        jobs = loop.jobs[slots]
        try:
            launched = loop.stage.launch(loop.inputs(slots, loop.steps[slots]), 1)
        except Exception as error:
            return self._fail(jobs, error)
        land = partial(self._land_loop, launched, loop, slots, jobs, loop.runs[slots])
        self._in_flight.append((launched, land))
        loop.steps[slots] += 1
        for job in jobs[loop.steps[slots] >= loop.wake_at[slots]]:
            self._wake(job)
        return self._land(keep=self._lookahead)

    def _land_loop(self, launched: Launched, loop: Loop, slots: Ints, jobs: Any, runs: Any) -> None:
        try:
            (has_ended,) = launched.wait()
        except Exception as error:
            return self._fail(jobs, error)
        has_ended = np.logical_and(has_ended, loop.runs[slots] == runs)  # A slot may have moved on.
        loop.has_ended[slots[has_ended]] = True
        for job in jobs[has_ended]:
            self._wake(job)
        return None

    def _start(self, jobs: list[tuple[Job[Any], Steps]], context: Context) -> None:
        for job, steps in jobs:
            self._jobs[job], self._contexts[job] = (steps, None), context.copy()
            self._wake(job)

    def _wake(self, job: Job[Any]) -> None:
        if job not in self._jobs:
            return
        wait = self._jobs[job][1]
        if job.is_cancelled:
            self._end(job, Error("The request was cancelled."))
        elif wait is None or isinstance(wait, Reach):
            if wait:
                wait.loop.wake_at[wait.slot] = NEVER
            self._resume(job)

    def _resume(self, job: Job[Any], value: Any = None) -> None:
        if job not in self._jobs:
            return None
        steps = self._jobs[job][0]
        try:
            wait = self._contexts[job].run(steps.send, value)
        except StopIteration:
            return self._end(job, None)
        except Exception as error:
            return self._end(job, error)
        self._jobs[job] = steps, wait
        if isinstance(wait, Admit):
            self._lines.setdefault(wait.pool, {})[job] = wait
        elif isinstance(wait, Idle):
            self._idle.append(job)
        elif isinstance(wait, Call):
            self._calls.setdefault((wait.stage, wait.length), {})[job] = wait, self._launches
            if (last := self._reached.get(job)) and last.loop.jobs[last.slot] is job:
                last.loop.deadlines[last.slot] = job.deadline  # Or the loop would outrank its call.
        elif isinstance(wait, Reach):
            loop, slot, self._reached[job] = wait.loop, wait.slot, wait
            loop.jobs[slot], loop.deadlines[slot] = job, job.deadline
            loop.sizes[slot], loop.can_wait[slot] = job.size, job.can_wait
            loop.limits[slot], loop.wake_at[slot] = wait.limit, wait.steps
            self._loops.setdefault(loop, self._launches)
        return None

    def _fail(self, jobs: Iterable[Job[Any]], error: Exception) -> None:
        for job in jobs:
            self._end(job, error)

    def _end(self, job: Job[Any], error: Exception | None) -> None:
        if job not in self._jobs:
            return
        steps, _ = self._jobs.pop(job)
        self._reached.pop(job, None)
        for line in self._lines.values():
            line.pop(job, None)
        for calls in self._calls.values():
            calls.pop(job, None)
        self._contexts.pop(job).run(steps.close)
        job.wake = lambda: None
        job.finish(error)
