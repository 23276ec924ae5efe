"""The scheduler's rules, with stages that only record what they are given."""

import math
import random
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pytest
from support.tools import eventually

from tonearm.runtime.job import Job, in_background
from tonearm.runtime.scheduler import CROWD, FULL_LAUNCHES, LONG_PATIENCE, PATIENCE, Scheduler
from tonearm.runtime.waits import Admit, Call, Idle, Loop, Reach


@dataclass
class Result:
    outputs: list
    has_outputs: bool = True

    def wait(self):
        return self.outputs


@dataclass(eq=False)
class FakeStage:
    name: str
    log: list
    function: object = staticmethod(lambda rows: rows * 10)

    def capacity(self, length):
        return 3

    def launch(self, rows, length):
        self.log.append((self.name, rows[:, 0].tolist()))
        return Result([self.function(rows)])


class FakePool:
    def __init__(self, size):
        self.free = list(range(size))

    def acquire(self, lengths):
        return [self.free.pop()] if self.free else None


@pytest.fixture(params=[0, 1], ids=["at once", "one step late"])
def scheduler(request):
    scheduler = Scheduler(nullcontext, request.param)
    yield scheduler
    scheduler.stop()


def start(scheduler, *bodies, deadlines=None, jobs=None):
    jobs, later = jobs or [Job(lambda: None) for _ in bodies], time.monotonic() + 1000
    for job, deadline in zip(jobs, deadlines or [], strict=False):
        job.deadline = later + deadline
    scheduler.submit((job, body(job)) for job, body in zip(jobs, bodies, strict=True))
    return jobs


def finish(jobs):
    eventually(lambda: all(job.is_finished for job in jobs))
    return jobs


def calling(stage, value):
    def body(job):
        (row,) = yield Call(stage, np.array([value]))
        job.outputs.append(int(row[0]))

    return body


def counting_loop(log, ends_at):
    stage = FakeStage("loop", log, lambda rows: rows[:, 1] == ends_at[rows[:, 0]])
    return Loop(stage, lambda slots, steps: np.stack([slots, steps], 1), len(ends_at))


def test_calls_batch_up_to_capacity_with_the_nearest_deadlines_first(scheduler):
    log = []
    stage, other = FakeStage("a", log), FakeStage("b", log)
    bodies = [calling(stage, value) for value in range(4)] + [calling(other, 4)]
    jobs = finish(start(scheduler, *bodies, deadlines=[9, 8, 7, 1, 5]))
    assert log == [("a", [3, 2, 1]), ("b", [4]), ("a", [0])]
    assert [job.outputs[0] for job in jobs] == [0, 10, 20, 30, 40]


def test_urgent_work_delays_other_work_only_for_a_while(scheduler):
    log = []
    loop = counting_loop(log, np.array([-1]))

    def urgent(job):
        yield Reach(loop, 0, 30, 30)

    finish(start(scheduler, urgent, calling(FakeStage("idle", log), 7), deadlines=[0]))
    assert log.index(("idle", [7])) == PATIENCE


def marked(**marks):
    return Job(lambda: None, **marks)


@pytest.mark.parametrize("is_shared", [True, False], ids=["one stage", "a stage each"])
def test_awaited_work_goes_first_and_the_shortest_first_of_all(scheduler, is_shared):
    log = []
    with in_background():
        check = marked(size=1)
    jobs = [check, marked(size=900), marked(size=60)]
    jobs += [marked(size=9, is_urgent=True), marked(size=2), marked(size=1, is_urgent=True)]
    stages = [FakeStage("a", log)] * 6 if is_shared else [FakeStage("a", log) for _ in jobs]
    finish(start(scheduler, *map(calling, stages, range(6)), jobs=jobs))
    assert [value for _, values in log for value in values] == [5, 4, 3, 2, 1, 0]


def test_short_work_is_admitted_before_a_backlog_of_streams(scheduler):
    pool, order = FakePool(1), []

    def body(job):
        slots = yield Admit(pool, [1])
        order.append(job.size)
        pool.free += slots
        yield Call(FakeStage("a", []), np.array([0]))

    jobs = [*(marked(size=8, is_urgent=True) for _ in range(1000)), marked(size=2)]
    finish(start(scheduler, *[body] * len(jobs), jobs=jobs))
    assert order[0] == 2


@pytest.mark.parametrize(("is_streamed", "patience"), [(False, LONG_PATIENCE), (True, PATIENCE)])
def test_long_work_gives_way_for_longer_to_someone_who_waits(scheduler, is_streamed, patience):
    log = []
    loop = counting_loop(log, np.array([-1]))

    def short(job):
        yield Reach(loop, 0, 300, 300)

    jobs = [marked(size=2), marked(size=100, is_streamed=is_streamed)]
    finish(start(scheduler, short, calling(FakeStage("long", log), 7), jobs=jobs))
    assert log.index(("long", [7])) == patience


def crowd_beside(scheduler, log, bodies, deadlines, loop_deadline):
    loop = counting_loop(log, np.full(CROWD, -1))

    def member(slot):
        def body(job):
            yield Reach(loop, slot, 4, 4)

        return body

    members = map(member, range(CROWD))
    finish(start(scheduler, *members, *bodies, deadlines=[loop_deadline] * CROWD + deadlines))
    return [name for name, _ in log]


def test_in_a_crowd_small_urgent_calls_take_turns_with_the_loop(scheduler):
    log = []
    stage = FakeStage("small", log)
    stage.launch = lambda *rows: replace(
        FakeStage.launch(stage, *rows), has_outputs=False, outputs=[]
    )

    def body(job):
        for _ in range(3):
            yield Call(stage, np.array([0]))

    assert crowd_beside(scheduler, log, [body], [0], 5) == ["small", "loop"] * 3 + ["loop"]


@pytest.mark.parametrize(("deadline", "ahead"), [(9, FULL_LAUNCHES), (math.inf, 0)])
def test_in_a_crowd_listeners_full_launches_keep_pace_with_the_loop(scheduler, deadline, ahead):
    log = []
    stage = FakeStage("full", log)
    bodies = [calling(stage, value) for value in range(12)]
    names = crowd_beside(scheduler, log, bodies, [deadline] * 12, 0)
    assert names[: 2 * ahead + 2] == (["full"] * ahead + ["loop"]) * 2


def test_a_jobs_call_goes_before_its_own_loop_after_it_has_emitted(scheduler):
    log = []
    loop = counting_loop(log, np.array([-1]))

    def body(job):
        yield Reach(loop, 0, 1, 30)
        job.emit("audio", seconds=1)
        yield Call(FakeStage("call", log), np.array([0]))
        loop.leave(0)

    finish(start(scheduler, body, deadlines=[0]))
    assert [name for name, _ in log[:2]] == ["loop", "call"]


def test_a_fault_while_draining_reaches_the_caller_and_spares_the_thread(scheduler):
    with pytest.raises(ZeroDivisionError):
        scheduler.drain(lambda: 1 / 0)
    (job,) = finish(start(scheduler, calling(FakeStage("a", []), 4)))
    assert list(job.outputs) == [40]


def test_a_late_end_flag_does_not_end_the_slots_next_job(scheduler):
    loop, pool = counting_loop([], np.array([2])), FakePool(1)

    def body(steps):
        def run(job):
            (slot,) = yield Admit(pool, [0])
            yield Reach(loop, slot, steps, steps)
            job.outputs.append((int(loop.steps[slot]), bool(loop.has_ended[slot])))
            loop.leave(slot)
            pool.free.append(slot)

        return run

    jobs = finish(start(scheduler, body(3), body(2)))
    assert jobs[1].outputs[0] == (2, False)


def test_every_slot_comes_back_after_any_mix_of_ends_cancels_and_errors(scheduler):
    chance, pool = random.Random(0), FakePool(4)
    loop = counting_loop([], np.array([3, 5, 8, 13]))
    good, broken = FakeStage("good", []), FakeStage("broken", [], lambda rows: 1 / 0)

    def body(fate):
        def run(job):
            (slot,) = yield Admit(pool, [0])
            try:
                yield Reach(loop, slot, 100, 100)
                yield Call(broken if fate == "stage error" else good, np.array([slot]))
                assert fate != "job error"
                while fate == "cancel":
                    yield None
            finally:
                loop.leave(slot)
                pool.free.append(slot)

        return run

    fates = chance.choices(["success", "cancel", "job error", "stage error"], k=200)
    jobs = start(scheduler, *map(body, fates))
    for job, fate in zip(jobs, fates, strict=True):
        if fate == "cancel":
            job.cancel()
    finish(jobs)
    assert [job.error is None for job in jobs] == [fate == "success" for fate in fates]
    assert sorted(pool.free) == [0, 1, 2, 3] and not loop.limits.any()


def test_idle_work_fills_the_time_that_the_device_takes(scheduler):
    log, done = [], []

    class Slow(Result):
        is_done = property(lambda _: len(done) >= 4)

    stage = FakeStage("slow", log)
    stage.launch = lambda rows, _: Slow([rows])

    def idling(job):
        yield Idle()
        done.append(job)

    def waiting(job):
        yield Call(stage, np.array([1]))
        log.append(len(done))

    jobs = finish(start(scheduler, *[idling] * 9, waiting))
    assert log == [4] and done == jobs[:9]
