"""ACE-Step's fast paths against its plain ones, at full size. Run with -s to see the errors."""

import gc

import numpy as np
import pytest
import torch
from support.tools import needs_gpu, relative_error, voiced

import tonearm
from tonearm import kernels
from tonearm.kernels import reference
from tonearm.kernels.ops import Draw
from tonearm.models.ace_step import planner, rendering
from tonearm.runtime.stage import Runner

pytestmark = [needs_gpu, pytest.mark.slow]

LYRICS = "The harbour was quiet that morning, and nobody had seen the letter\n" * 40
PLAN = tonearm.Plan("slow piano waltz", LYRICS, 84, 31, "D minor", 3, "en")
SOURCE = tonearm.Audio(np.stack([voiced(21, 48000, pitch) for pitch in (110, 170)], 1), 48000)


class Forcing:
    """A back end that records the first song's guided logits, and feeds fixed codes."""

    def __init__(self, ops):
        self._ops, seeded = ops, torch.Generator().manual_seed(0)
        self.codes = torch.randint(64000, (PLAN.code_count,), generator=seeded).cuda()
        self.logits = torch.zeros(PLAN.code_count, 64000, device="cuda")

    def __getattr__(self, name):
        return getattr(self._ops, name)

    def sample(self, logits, draws, salt, tokens):
        self.logits[draws[:1, Draw.STEP]] = logits[:1]
        tokens.copy_(self.codes[draws[:, Draw.STEP]])


def forced(ops, weights, takes=1):
    """Guided logits, a song's latents and samples, and a repaint's source latents."""
    forcing, jobs, decode = Forcing(ops), [], rendering.Rendering.decode
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "best_for", lambda *_: forcing)
        patch.setattr(rendering.Rendering, "decode", lambda j, v: jobs.append(j) or decode(j, v))
        with tonearm.load("ace-step-base", weights=weights, random_weights=True) as music:
            song = music.compose_many(PLAN, takes=takes, seed=1, steps=4)[0]
            music.compose(repaint=SOURCE, span=(3, 9), seed=1, steps=2)
    return forcing.logits, jobs[0].latents, song.samples, jobs[-1]._scene.source


def test_fast_paths_are_as_close_to_fp32_as_plain_bf16_is():
    from tonearm.kernels import cuda

    exact = forced(reference, "fp32")

    def errors(ops, takes=1):
        results = forced(ops, "bf16", takes)
        return np.array([relative_error(*pair) for pair in zip(results, exact, strict=True)])

    plain = errors(reference)
    print("\nguided logits, latents, samples, source latents\nplain", plain)
    assert (plain < 0.15).all()
    for takes in (1, 3):
        fast = errors(cuda, takes)
        print(f"{takes} takes", fast)
        assert (fast < 1.25 * plain).all()


def test_graphs_and_overlapping_launches_change_no_bit(monkeypatch):
    from tonearm.kernels.cuda import launch

    class Eager(Runner):
        has_fixed_shapes = True

    def run():
        with tonearm.load("ace-step", random_weights=True) as music:
            options = dict(duration=20, seed=1, rewrite_caption=True, max_reasoning_tokens=20)
            songs = music.compose_many("pop", LYRICS, takes=3, **options)
            songs.append(music.compose("pop", LYRICS, **options))
            np.testing.assert_array_equal(music.remake(songs[1]).samples, songs[1].samples)
            return [*songs, music.compose("jazz", cover=SOURCE, reference=SOURCE, seed=1)]

    fast = run()
    monkeypatch.setattr(planner, "runner_for", Eager)
    monkeypatch.setattr(launch, "can_overlap", lambda _: False)
    for ours, plain in zip(fast, run(), strict=True):
        assert ours.plan == plain.plan
        np.testing.assert_array_equal(ours.samples, plain.samples)


def test_a_four_minute_song_completes_in_six_gigabytes():
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(
        6e9 / torch.cuda.get_device_properties().total_memory
    )
    try:
        with tonearm.load("ace-step", random_weights=True) as music:
            for _ in range(2):
                assert music.compose("pop", LYRICS, duration=240).duration == 240
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
