"""A model on the CPU beside its floor, which is measured in the same run.

    python benchmarks/cpu_floor.py qwen3-tts-0.6b|qwen3-tts|lfm3-audio|ace-step [--weights W]
    python benchmarks/cpu_floor.py FOLDER --peer     a Qwen3-TTS CustomVoice, beside qwen-tts

A name runs on random weights. Each product, conv and attention of a request counts as the longer
of two times: its weights' bytes at the speed of a threaded sum over a large array, and its
arithmetic at the speed of a channels-last oneDNN conv. The floor is the sum of those.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import tonearm
from tonearm.kernels import cpu
from tonearm.runtime.cpu_tape import TapeRunner
from tonearm.runtime.stage import Stage
from tonearm.tasks.bench.measures import peak_gigabytes, words
from tonearm.weights.quantised import Quantised

FRAMES, SONG_SECONDS, CLIP_SECONDS = 25, 30, 7.5
STEPS = ("next_frame", "frame", "token", "_code_stage")  # the stages that decode
PIPES = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
SPEEDS = """
import sys, time, torch
def median(run):
    times = []
    for _ in range(8):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return sorted(times)[4]
last = torch.channels_last
x, w = (torch.randn(n, 384, 1, t).to(memory_format=last) for n, t in ((1, 4006), (384, 7)))
large, operations = torch.ones(250_000_000), 2 * 4000 * w.numel()
for _ in sys.stdin:
    print(1e9 / median(large.sum), operations / median(lambda: torch.conv2d(x, w)), flush=True)
"""
PEER = f"""
import sys, time, qwen_oracle
tts = qwen_oracle.load(sys.argv[1])
for text in sys.stdin:
    started = time.perf_counter()
    (wave,), _ = tts.generate_custom_voice(text.strip(), "ryan", max_new_tokens={FRAMES + 1})
    print("took", time.perf_counter() - started, len(wave) // 1920, flush=True)
"""


@cache
def meter():
    """Another process, so that our peak memory is our own."""
    return subprocess.Popen([sys.executable, "-c", SPEEDS], **PIPES)


def speeds():
    """Bytes and operations a second."""
    os.write(meter().stdin.fileno(), b"\n")
    return np.array(meter().stdout.readline().split(), float)


def size_of(weight):
    if isinstance(weight, Quantised):
        return Quantised.size(len(weight), weight.depth, 8 if weight.steps is None else 4)
    return weight.nbytes


def product(x, layer, *_, **__):
    depth = x.shape[-1] * getattr(layer, "taps", 1)
    return size_of(layer.weight), 2 * x[..., 0].numel() * depth * len(layer.weight)


def mix(q, k, v, window=None, *_):
    return 0, 4 * q.numel() * min(k.shape[1], 2 * (window or k.shape[1]))


def attend(qkv, layer, cache, span):
    seen = int((span.starts + span.counts).clamp(max=layer.window or 2**30).sum())
    size = seen * cache.pages[0, :, :, 0].nbytes if cache else 0
    return size, 2 * seen * span.length * layer.heads * layer.head_dim


def watch(request, is_counting):
    """Seconds in all, and each stage's launches as their seconds, or its ops as their costs."""
    notes, costs, launch = defaultdict(list), [], Stage.launch

    def timed(stage, *arguments):
        first, started = len(costs), time.perf_counter()
        result = launch(stage, *arguments)
        notes[stage.function.__name__].append(
            sum(size for size, _ in costs[first:]) if is_counting else time.perf_counter() - started
        )
        return result

    def counted(name, cost):
        op = getattr(cpu, name)
        return lambda *args, **options: costs.append(cost(*args, **options)) or op(*args, **options)

    kinds = dict(linear=product, conv=product, mix=mix, attend=attend) if is_counting else {}
    ops = {name: counted(name, cost) for name, cost in kinds.items()}
    ops["residual_unit"] = partial(cpu.residual_unit, conv=ops.get("conv", cpu.conv))
    repeats = (lambda *_: False) if is_counting else TapeRunner.repeats
    with (
        patch.dict(vars(cpu), ops),
        patch.object(Stage, "launch", timed),
        patch.object(TapeRunner, "repeats", repeats),
    ):
        started = time.perf_counter()
        request()
        return time.perf_counter() - started, notes, np.array(costs)


def report(name, request, runs, peer=None):
    _, sizes, costs = watch(request, is_counting=True)
    rows, steps = [], defaultdict(list)
    for _ in range(runs):
        before, (seconds, notes, _) = speeds(), watch(request, is_counting=False)
        rates = (before + speeds()) / 2  # A shared machine's memory drifts within seconds.
        rows.append([seconds, (costs / rates).max(1).sum(), *rates, peer() if peer else 0])
        for stage in notes.keys() & STEPS:
            speed = statistics.median(sizes[stage]) / statistics.median(notes[stage])
            steps[stage].append(speed / rates[0])
    seconds, floor, reading, arithmetic, theirs = np.median(rows, 0)
    print(f"{name}: {seconds:.2f} s, {seconds / floor:.2f} times its floor of {floor:.2f} s")
    print(f"  {reading / 1e9:.1f} GB/s, {arithmetic / 1e9:.0f} GFLOP/s")
    for stage, shares in steps.items():
        print(f"  {stage} reads at {statistics.median(shares):.0%} of that bandwidth")
    if peer:
        print(f"  qwen-tts: {theirs:.2f} s, {theirs / seconds:.1f} times as long")


def start_peer(folder):
    paths = Path(sys.prefix, "oracle"), Path(__file__).parents[1] / "tests/support"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    process = subprocess.Popen([sys.executable, "-c", PEER, folder], env=environment, **PIPES)

    def ask():
        os.write(process.stdin.fileno(), f"{words(30)}.\n".encode())
        _, seconds, frames = next(ln for ln in process.stdout if ln.startswith(b"took")).split()
        assert int(frames) == FRAMES
        return float(seconds)

    ask()
    return ask


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("--weights")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--peer", action="store_true")
    given = parser.parse_args()
    is_random = not Path(given.model).exists()
    model = tonearm.load(given.model, device="cpu", weights=given.weights, random_weights=is_random)

    def compose():
        lyrics = "\n".join(words(7) for _ in range(SONG_SECONDS // 5))
        metadata = dict(bpm=96, key="D minor", time_signature=4)
        model.compose(words(40), lyrics, duration=SONG_SECONDS, **metadata)

    def speak():
        assert len(model.speak(f"{words(30)}.", max_frames=FRAMES).codes) == FRAMES

    def first_audio():
        started, chunks = time.perf_counter(), model.stream(f"{words(30)}.", max_frames=1)
        list(chunks)
        return time.perf_counter() - started

    if isinstance(model, tonearm.Composer):
        report(f"a {SONG_SECONDS} s song", compose, given.runs)
    else:
        speak()
        peer = start_peer(given.model) if given.peer else None
        report(f"30 words, {FRAMES} frames", speak, given.runs, peer)
        print(f"first audio: {statistics.median(first_audio() for _ in range(5)):.3f} s")
    if isinstance(model, tonearm.Assistant):
        noise = np.random.default_rng().normal(0, 0.1, int(CLIP_SECONDS * 16_000)).astype("f4")
        clip = tonearm.Audio(noise, 16_000)
        model.transcribe(clip)
        report(f"transcribing {CLIP_SECONDS} s", lambda: model.transcribe(clip), given.runs)
    print(f"peak memory: {peak_gigabytes(None):.2f} GB, on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
