"""Parts that take turns on a device, with stand-ins that have only a size."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.tools import eventually

import tonearm
from tonearm.runtime import offload
from tonearm.runtime.job_group import JobGroup
from tonearm.runtime.offload import Part, Residency
from tonearm.runtime.precision import choose_precision
from tonearm.weights.tensors import RandomTensors

CPU = torch.device("cpu")


@pytest.fixture
def home():
    return Residency(CPU, choose_precision(CPU, "fp32", None), JobGroup(CPU))


def part(name, open=lambda: RandomTensors(torch.float32), built=None):
    def build(weights):
        if built is not None:
            built.append(name)
        return weights("weight", 4)

    return Part(name, open, build)


def test_threads_share_a_part(home, monkeypatch):
    def slow_hash(self):  # Any look-up may give way to another thread.
        time.sleep(random.random() ** 8 / 1000)
        return id(self)

    monkeypatch.setattr(Part, "__hash__", slow_hash)
    shared = part("shared")
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda _: home.use(shared, len), range(500))) == 2000


def test_a_download_holds_up_no_other_part(home):
    ready, is_asked, has_arrived = part("ready"), threading.Event(), threading.Event()

    def download():
        is_asked.set()
        has_arrived.wait()
        return RandomTensors(torch.float32)

    with ThreadPoolExecutor(2) as threads:
        preparing = threads.submit(home.prepare, part("far", download))
        is_asked.wait()
        try:
            eventually(threads.submit(home.use, ready, len).done)
        finally:
            has_arrived.set()
        preparing.result()


def test_a_part_that_waits_for_room_is_not_read_once_the_model_is_closed(home, monkeypatch):
    monkeypatch.setattr(offload, "WORKING_BYTES", 1e18)
    built, waiting = [], []

    def close_meanwhile(_):
        waiting.append(thread.submit(home.use, part("second", built=built), len))
        eventually(lambda: home._changed._waiters)
        home._jobs.close()
        home.clear()

    with ThreadPoolExecutor(1) as thread:
        home.use(part("first", built=built), close_meanwhile)
        with pytest.raises(tonearm.Error, match="closed"):
            waiting[0].result()
    assert built == ["first"]
