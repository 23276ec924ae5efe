"""Fast equals plain for LFM3-Audio at full size, by the method of test_qwen_gpu.py."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.tools import needs_gpu, relative_error, voiced

import tonearm
from tonearm import kernels
from tonearm.kernels import reference
from tonearm.kernels.ops import Draw
from tonearm.models.lfm3_audio import engine
from tonearm.models.lfm3_audio.stages import TEXT_SALT
from tonearm.runtime.stage import Runner

pytestmark = [needs_gpu, pytest.mark.slow]

TOKENS, FRAMES = 20, 50
SIZES = {"max_tokens": TOKENS, "max_frames": FRAMES, "seed": 1}
SAID = tonearm.Audio(voiced(24), 24000)  # 300 entries, so past every window


class Forcing:
    """A back end that records the logits of slot 1, and feeds fixed draws."""

    def __init__(self, ops):
        self._ops, seeded = ops, torch.Generator().manual_seed(0)
        self.codes = torch.randint(2016, (FRAMES, 12), generator=seeded, dtype=torch.int32).cuda()
        self.text = torch.zeros(2, FRAMES, 4096, device="cuda")
        self.audio = torch.zeros(2, FRAMES, 12, 2017, device="cuda")

    def __getattr__(self, name):
        return getattr(self._ops, name)

    def sample(self, logits, draws, salt, out, *, seen, owners):
        steps = draws[:, Draw.STEP]
        if salt == TEXT_SALT:
            self.text[(owners == 1).long(), steps] = logits[:, :4096].float()
            out.copy_(self.codes[steps, 0])
        else:
            self.audio[(owners // 12 == 1).long(), steps, owners % 12] = logits.float()
            out.copy_(self.codes[steps, owners % 12])


def spoken(events):
    return tonearm.Audio.join([event.audio for event in events if event.audio])


def second_turn(chat):
    list(chat.send(SAID))
    return spoken(chat.send("And then what happened?"))


def forced(ops, others=0, weights="bf16"):
    forcing = Forcing(ops)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "best_for", lambda *_: forcing)
        with tonearm.load("lfm3-audio", weights=weights, random_weights=True) as model:
            chats = [model.chat(**SIZES) for _ in range(1 + others)]
            list(chats[0].send("This turn takes slot 1."))
            with ThreadPoolExecutor(len(chats)) as threads:
                audio, *_ = threads.map(second_turn, chats)
    return forcing.text[1, :TOKENS], forcing.audio[1], audio.samples


def test_fast_paths_are_as_close_to_fp32_as_plain_bf16_is():
    from tonearm.kernels import cuda

    exact = forced(reference, weights="fp32")

    def errors(*options):
        pairs = zip(forced(*options), exact, strict=True)
        return np.array([relative_error(*pair) for pair in pairs])

    plain = errors(reference)
    print("\ntext logits, depth logits, samples\nplain", plain)
    assert (plain < 0.1).all()
    for others in (0, 11):
        fast = errors(cuda, others)
        print(f"among {others} others", fast)
        assert (fast < 1.25 * plain).all()


def test_graphs_and_overlapping_launches_change_no_bit(monkeypatch):
    from tonearm.kernels.cuda import launch

    class Eager(Runner):
        has_fixed_shapes = True

    def run():
        with tonearm.load("lfm3-audio", random_weights=True) as model:
            speech = model.speak("Hello there.", seed=1, max_frames=FRAMES)
            return tonearm.Audio.join([speech, second_turn(model.chat(**SIZES))])

    fast = run()
    monkeypatch.setattr(engine, "runner_for", Eager)
    monkeypatch.setattr(launch, "can_overlap", lambda _: False)
    plain = run()
    np.testing.assert_array_equal(fast.codes, plain.codes)
    np.testing.assert_array_equal(fast.samples, plain.samples)
