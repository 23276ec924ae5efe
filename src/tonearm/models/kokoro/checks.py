"""`tonearm models inspect` and `check` for Kokoro."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import WHOLE, CheckResult
from tonearm.models.kokoro import voices
from tonearm.models.kokoro.network import Network, open_graph
from tonearm.models.kokoro.source import RATE
from tonearm.models.kokoro.synthesizer import Synthesizer

# What ONNX Runtime makes of "Hello." with the published graph, in the voice af_heart.
HELLO = [50, 83, 54, 156, 31, 4]
DURATIONS = [18, 2, 2, 2, 5, 15, 9, 1]  # frames
LEVELS = [-50.0, -50.0, -23.9, -21.1, -27.0, -49.9, -50.0, -50.0]  # dB, in eighths


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    files, names = checkpoint.files[:2], voices.available(checkpoint)
    source = open_graph(checkpoint.fetch(files) / files[1])
    Network(source, torch.device("meta"), torch.float32, 32)
    return {
        "model": "Kokoro",
        "languages": ", ".join(sorted(set(map(voices.language_of, names)))),
        "voices": ", ".join(names),
        "sample rate": f"{RATE} Hz",
        **WHOLE,
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[CheckResult]:
    _, styles = voices.load(checkpoint, "af_heart")
    with closing(Synthesizer(checkpoint, replace(options, weights="fp32"))) as model:
        work = model.load().say(HELLO, styles[len(HELLO) - 1], seed=0)
        [(samples, durations)] = model.jobs.run([work])
    yield CheckResult.compare("durations", durations, DURATIONS, tolerance=0)
    powers = np.square(samples).reshape(8, -1).mean(1)
    yield CheckResult.compare("loudness", 10 * np.log10(powers + 1e-5), LEVELS, tolerance=1.5)
