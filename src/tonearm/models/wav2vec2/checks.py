"""`tonearm models inspect` and `check` for wav2vec2."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import WHOLE, CheckResult
from tonearm.models.wav2vec2.aligner import AcousticModel
from tonearm.models.wav2vec2.network import RATE, Network

# What transformers gives for the buzz below from wav2vec2-base-960h: labels 4 to 9, on average.
LOG_PROBABILITIES = [-3.3442, -4.4654, -3.6521, -2.6264, -4.8890, -4.5101]


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    config = Network(checkpoint.local_folder(), torch.device("meta"), torch.float32, 32).config
    return {
        "model": "wav2vec2",
        "encoder": f"{config.layers} layers of width {config.width}",
        **WHOLE,
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[CheckResult]:
    turns = 2 * np.pi * np.arange(RATE // 2) / RATE
    buzz = np.sign(np.sin(120 * turns + 0.1)) * np.sin(700 * turns) * np.sin(turns)
    with closing(AcousticModel(checkpoint, replace(options, weights="fp32"))) as listener:
        ours = listener.run(buzz.astype(np.float32)).mean(0)[4:10]
    yield CheckResult.compare("letter probabilities", ours, LOG_PROBABILITIES, tolerance=0.05)
