"""`tonearm models inspect` and `check` for LFM3-Audio.

The figures were recorded by onnxruntime/mobius, from the makers' code in fp32 at our revision.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import astuple

import torch

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import WHOLE, CheckResult
from tonearm.models.lfm3_audio.config import read_config
from tonearm.models.lfm3_audio.context import Context
from tonearm.models.lfm3_audio.engine import Reply
from tonearm.models.lfm3_audio.networks import WEIGHT_FILES, Networks
from tonearm.models.lfm3_audio.prompts import VOICES, Markers
from tonearm.models.lfm3_audio.synthesizer import Synthesizer
from tonearm.runtime.sampling import Sampling
from tonearm.weights.stored import open_sources

VOICE, TEXT = "american_english_female", "The quick brown fox jumps over the lazy dog."
# fmt: off
PROMPT = [
    124894, 124899, 23630, 207, 116068, 336, 9754, 296, 1972, 3478, 1492, 267, 6672, 7902, 22,
    124900, 207, 124899, 5922, 207, 597, 4104, 10299, 35886, 56085, 890, 278, 45698, 4448, 22,
    124900, 207, 124899, 63514, 207, 125012,
]
# fmt: on
FIRST_FRAME = [927, 603, 1912, 689, 1208, 399, 98, 1622, 1032, 1044, 1516, 1753]
SEED = 70193  # It gives each pass the codebooks that it had in the recording.
LEAST_EQUAL = 6  # Rounded weights change the near ties, and a fault changes all.


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    folder = checkpoint.local_folder()
    config = read_config(folder)
    Networks(config, open_sources(folder, WEIGHT_FILES), torch.device("meta"), torch.float32)
    return {
        "model": "LFM3-Audio",
        "backbone": f"{config.backbone.layers} layers of width {config.backbone.width}",
        "voices": ", ".join(VOICES),
        "licence": checkpoint.notice,
        **WHOLE,
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[CheckResult]:
    with closing(Synthesizer(checkpoint, options)) as model:
        engine, greedy = model.load(), Sampling(0)
        writer, reply = engine.prompts, Reply(greedy, greedy, SEED, max_tokens=0, max_frames=1)
        yield CheckResult.compare("marker ids", astuple(writer.markers), astuple(Markers()), 0)
        opening, turn = writer.reading(VOICE, TEXT)
        yield CheckResult.compare("prompt ids", writer.entries(opening, turn)[:, 0], PROMPT, 0)
        context = Context(len(opening) + len(turn) + 1)
        model.jobs.run([engine.run(context, opening, turn, {}, reply)])
        equal = sum(a == b for a, b in zip(reply.entries[0][0, 1:], FIRST_FRAME, strict=False))
        detail = f"{equal} of {len(FIRST_FRAME)} are equal, and {LEAST_EQUAL} must be"
        yield CheckResult("greedy codes", bool(equal >= LEAST_EQUAL), detail)
