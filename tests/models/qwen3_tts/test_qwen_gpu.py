"""Fast equals plain at full size in bf16, on random weights. Run with -s to see the errors.

Another batch size or kernel rounds differently, and one flipped code changes all that follows.
So the codes are forced, and logits and samples are compared with an fp32 run of the same codes.
"""

import gc

import numpy as np
import pytest
import torch
from support.tools import engine_of, needs_gpu, relative_error, voiced

import tonearm
from tonearm import kernels
from tonearm.kernels import reference
from tonearm.kernels.ops import Draw
from tonearm.models.qwen3_tts import engine
from tonearm.runtime import cuda_memory
from tonearm.runtime.stage import GraphRunner, Runner

pytestmark = [needs_gpu, pytest.mark.slow]

FRAMES = 90
TEXT = "The harbour was quiet that morning, and nobody had yet seen the letter. " * 3
OTHERS = [TEXT[: 20 + 7 * index] for index in range(20)] * 2


class Forcing:
    """A back end that records the logits of slot 1, and feeds fixed codes in place of its draws."""

    def __init__(self, ops):
        self._ops, seeded = ops, torch.Generator().manual_seed(0)
        self.codes = torch.randint(2048, (FRAMES, 16), generator=seeded, dtype=torch.int32).cuda()
        self.logits = torch.zeros(2, FRAMES, 16, 2048, device="cuda")

    def __getattr__(self, name):
        return getattr(self._ops, name)

    def sample(self, logits, draws, salt, tokens, table, *, seen=None, owners=None):
        self._slots = self._slots if owners is None else owners
        steps = draws[:, Draw.STEP]
        self.logits[(self._slots == 1).long(), steps, salt] = logits[:, :2048].float()
        tokens.copy_(self.codes[steps, salt])
        return table[tokens]


def add_outliers(networks):
    """As in real weights: an early MLP puts values past fp16's range in a few channels."""
    for stack in (networks.talker.transformer, networks.predictor.transformer):
        stack.layers[1].up.weight[[7, len(stack.layers[1].up.weight) // 2 + 7]] *= 400
        stack.layers[1].down.weight[:, 7] /= 400**2
        stack.layers[2].down.weight[[3, 500]] *= 200


def forced(ops, run, weights="bf16", model="qwen3-tts-1.7b-customvoice"):
    forcing = Forcing(ops)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "best_for", lambda *_: forcing)
        with tonearm.load(model, weights=weights, random_weights=True) as tts:
            if not weights.startswith("int"):
                add_outliers(engine_of(tts).networks)
            torch.cuda.synchronize()
            samples = run(tts).samples
    return forcing.logits[1, :, 0], forcing.logits[1, :, 1:], samples


def alone(tts):
    return tts.speak(TEXT, max_frames=FRAMES)


def streamed(tts):
    return tonearm.Audio.join(list(tts.stream(TEXT, max_frames=FRAMES)))


def among(others):
    return lambda tts: tts.speak_many([TEXT, *OTHERS[:others]], max_frames=FRAMES)[0]


@pytest.mark.parametrize("model", ["qwen3-tts-1.7b-customvoice", "qwen3-tts-0.6b-customvoice"])
def test_fast_paths_are_as_close_to_fp32_as_plain_bf16_is(model):
    from tonearm.kernels import cuda

    exact = forced(reference, alone, "fp32", model)

    def errors(ops, run):
        results = forced(ops, run, model=model)
        return np.array([relative_error(*pair) for pair in zip(results, exact, strict=True)])

    plain = errors(reference, alone)
    print(f"\n{model}: talker logits, predictor logits, samples\nplain", plain)
    assert (plain < 0.1).all()
    for name, run in dict(alone=alone, streamed=streamed, of_3=among(2), of_41=among(40)).items():
        fast = errors(cuda, run)
        print(name, fast)
        assert (fast < 1.25 * plain).all()


@pytest.mark.parametrize(("weights", "limit"), [("int8", 0.03), ("int4", 0.03), ("fp32", 1e-4)])
def test_other_weights_equal_the_plain_path(weights, limit):
    """Two runs in bf16 are each within 0.02 of fp32."""
    ops = kernels.best_for(
        torch.device("cuda"), torch.float32 if weights == "fp32" else torch.bfloat16
    )
    assert ops.linear is not reference.linear
    model = "qwen3-tts-0.6b-customvoice"
    plain = forced(reference, alone, weights, model)
    for run in (alone, among(2)):
        pairs = zip(forced(ops, run, weights, model), plain, strict=True)
        errors = np.array([relative_error(*pair) for pair in pairs])
        print(weights, errors)
        assert (errors < limit).all()


def test_graphs_and_overlapping_launches_change_no_bit(monkeypatch):
    from tonearm.kernels.cuda import launch

    class Eager(Runner):
        has_fixed_shapes = True

    def run(is_warm):
        with tonearm.load("qwen3-tts", random_weights=True) as tts:
            if is_warm:
                tts.warm_up()
            results = list(tts.stream(TEXT, seed=1, max_frames=FRAMES))
            results += tts.speak_many(OTHERS, seed=1, max_frames=40)
            return tonearm.Audio.join([*results, tts.speak(TEXT * 4, seed=1)])

    fast = run(is_warm=True)
    monkeypatch.setattr(engine, "runner_for", Eager)
    monkeypatch.setattr(launch, "can_overlap", lambda _: False)
    plain = run(is_warm=False)
    np.testing.assert_array_equal(fast.codes, plain.codes)
    np.testing.assert_array_equal(fast.samples, plain.samples)


def test_a_clone_repeats_and_closing_gives_the_memory_back():
    voice = tonearm.Voice.from_clip(tonearm.Audio(voiced(23), 24000), TEXT)
    gc.collect()
    before, pools = torch.cuda.memory_allocated(), cuda_memory.mapped.total()
    with tonearm.load("qwen3-tts", random_weights=True) as tts:
        first, second = (tts.speak(TEXT, voice=voice, seed=3, max_frames=20) for _ in range(2))
    np.testing.assert_array_equal(first.samples, second.samples)
    assert torch.cuda.memory_allocated() - before < 100e6  # cuBLAS keeps a workspace a stream.
    assert cuda_memory.mapped.total() == pools


def test_after_warming_up_a_growing_crowd_needs_no_capture(monkeypatch):
    with tonearm.load("qwen3-tts-0.6b", random_weights=True, max_batch=64) as tts:
        tts.warm_up()
        monkeypatch.delattr(GraphRunner, "_capture")
        for count in (1, 5, 40):
            results = tts.speak_many(OTHERS[:count], max_frames=40)
            assert [len(audio.codes) for audio in results] == [40] * count


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_small_card_queues_streams_or_says_that_it_is_too_small(is_warm):
    total = torch.cuda.get_device_properties().total_memory
    try:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(2e9 / total)
        with pytest.raises(tonearm.Error, match="too little memory on cuda"):
            tonearm.load("qwen3-tts-1.7b-customvoice", random_weights=True)
        gc.collect()
        torch.cuda.set_per_process_memory_fraction(6.5e9 / total)
        with tonearm.load("qwen3-tts", random_weights=True) as tts:
            if is_warm:
                tts.warm_up()
            results = tts.speak_many([TEXT] * 200, max_frames=10)
            assert 1 < engine_of(tts).pool.slots.size < 200
        assert [len(audio.codes) for audio in results] == [10] * 200
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
