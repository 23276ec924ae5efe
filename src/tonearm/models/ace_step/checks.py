"""`tonearm models inspect` and `check` for ACE-Step.

The figures were recorded in bf16 from the published weights by acestep.cpp. Each is the start
of a value that depends only on one token, one code or the first time step.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import WHOLE, CheckResult
from tonearm.contracts.song_plan import MAX_BPM, MIN_BPM, Plan
from tonearm.kernels import reference
from tonearm.models.ace_step.config import LATENT, RATE, LanguageConfig
from tonearm.models.ace_step.constraints import Writer
from tonearm.models.ace_step.encoders import LanguageModel
from tonearm.models.ace_step.parts import Parts
from tonearm.models.ace_step.pipeline import Pipeline
from tonearm.models.ace_step.planner import Planner
from tonearm.models.ace_step.rendering import Slices
from tonearm.models.ace_step.vae import Vae
from tonearm.runtime.device import choose_device
from tonearm.runtime.offload import Part, count_values
from tonearm.runtime.sampling import Sampling
from tonearm.runtime.waits import Work
from tonearm.weights.stored import open_tensors

TOLERANCE = 0.05  # of the largest figure
FIRST_TOKEN, FIRST_CODE = 2, 43316
TEMPO_TOKENS, PITCH = 8, 440
SHARED = {
    # Rounding alone moves the second value, from 1.05 on CUDA to 2.44 on a CPU.
    "text_hidden": [3.652379, None, 0.229843, -13.063987],
    "lyric_embed": [0.029175, 0.032227, -0.022339, -0.028809],
    "detok_output": [-0.124076, 1.434873, 0.309935, -0.624868],
}
TIME_PROJECTIONS = {
    "turbo": [0.260062, -0.161562, -0.09703, 0.052313],
    "sft": [0.154506, -0.116115, -0.086937, 0.082315],
    "xl-turbo": [0.016458, 0.108603, 0.065523, -0.074042],
    "xl-sft": [0.012546, 0.105322, 0.073633, -0.031913],
}


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    folder = checkpoint.local_folder()
    if checkpoint.needs:
        found = Parts(checkpoint, LoadOptions(), reference, 1)
        kind = "turbo" if found.config.is_turbo else "guided"
        facts = {"model": f"ACE-Step 1.5 {'XL' if found.config.is_xl else '2B'}, {kind}"}
        facts["silence"], parts = f"{len(found.silence)} frames", list[Part[Any]](found.all)
    else:
        path, config = (
            folder / checkpoint.files[1],
            LanguageConfig.read(folder / checkpoint.subfolder),
        )
        facts = {"model": "ACE-Step 1.5 planner"}
        parts = [Part("planner", lambda: open_tensors(path), lambda w: LanguageModel(w, config, 1))]
    facts |= {part.name: f"{count_values(part):,} parameters" for part in parts}
    return facts | WHOLE


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[CheckResult]:
    if choose_device(options.device).type == "cpu":  # The figures are not of its default 8 bits.
        options = replace(options, weights="bf16")
    with closing(Pipeline(checkpoint, options)) as studio:
        studio.load()
        yield from _figures(studio)
        yield _tempo(studio)
        yield _tone(studio)


def _figures(studio: Pipeline) -> Iterator[CheckResult]:
    parts, ops = studio.parts, studio.ops

    def compare(
        name: str, part: Part[Any], run: Callable[[Any], Tensor], golden: Any
    ) -> CheckResult:
        def step(model: Any) -> Slices[list[float]]:
            yield 0
            return run(model).flatten()[:4].tolist()

        (values,) = studio.in_turn(name, part, [step])
        ours, theirs = np.array([p for p in zip(values, golden, strict=True) if p[1] is not None]).T
        return CheckResult.compare(name, ours, theirs, TOLERANCE * abs(theirs).max())

    ids = parts.prompts.tokenizer.encode("# Instruction")
    token, code = [FIRST_TOKEN], torch.tensor([FIRST_CODE], device=studio.device)
    yield CheckResult.compare("token ids", ids, [FIRST_TOKEN, 29051], 0)
    yield compare("lyric embedding", parts.text, lambda m: m.embed(token), SHARED["lyric_embed"])
    yield compare("text encoder", parts.text, lambda m: m.encode(ops, token), SHARED["text_hidden"])
    hints = SHARED["detok_output"]
    yield compare("detokenizer", parts.conditioner, lambda m: m.codes.decode(ops, code), hints)
    variant = parts.variant.removeprefix("ace-step-").removeprefix("acestep-v15-")
    if golden := TIME_PROJECTIONS.get(variant):
        yield compare("time embedding", parts.dit, lambda m: m.time(ops, 1)[1], golden)


def _tempo(studio: Pipeline) -> CheckResult:
    """The rules make a valid plan of any logits, so this asks for a tempo without them."""
    rules = studio.parts.rules
    writer = Writer(rules, rules.prompts.song(Plan("A slow waltz for solo piano.")))
    writer.unread += rules.spell("bpm:")
    room = len(writer.unread) + TEMPO_TOKENS

    def write(planner: Planner, _: object) -> Work[str]:
        return planner.write(writer.line(TEMPO_TOKENS), room, Sampling(0, 0, 1), seed=0)

    (text,) = studio.run("planner", studio.parts.planner, [write], None)
    is_tempo = text.isdecimal() and MIN_BPM <= int(text) <= MAX_BPM
    return CheckResult("planner", is_tempo, f"wrote a tempo of {text!r}")


def _tone(studio: Pipeline) -> CheckResult:
    """One second, so that each bin of its spectrum is one hertz."""
    tone = 0.3 * torch.sin(2 * torch.pi * PITCH * torch.arange(RATE) / RATE)

    def through(vae: Vae) -> Slices[Tensor]:
        moments = yield from vae.encode(studio.ops, tone[:, None].repeat(1, 2).to(studio.device))
        return (yield from vae.decode(studio.ops, moments[:, :LATENT])).cpu()

    (samples,) = studio.in_turn("VAE", studio.parts.vae, [through])
    pitch = int(torch.fft.rfft(samples[:, 0]).abs().argmax())
    return CheckResult("VAE", abs(pitch / PITCH - 1) < 0.03, f"gave {PITCH} Hz back as {pitch} Hz")
