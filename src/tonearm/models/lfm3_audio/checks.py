"""`tonearm models inspect` and `check` for LFM3-Audio.

The ids are those in the tests of transformers' port, which ran the published tokenizer.
"""

from collections.abc import Iterator
from dataclasses import astuple

import torch

from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.finding import Finding
from tonearm.models.lfm3_audio import prompts
from tonearm.models.lfm3_audio.config import read_config
from tonearm.models.lfm3_audio.networks import WEIGHT_FILES, Networks
from tonearm.models.lfm3_audio.prompts import Markers, Prompts
from tonearm.text.tokenizer import MarkedTokenizer
from tonearm.weights.stored import open_sources

LIVE_PROMPT = [
    124894,
    124899,
    23630,
    207,
    116068,
    3737,
    11365,
    58,
    22,
    124900,
    207,
    124899,
    63514,
    207,
]


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    folder = checkpoint.local_folder()
    config = read_config(folder)
    Networks(config, open_sources(folder, WEIGHT_FILES), torch.device("meta"), torch.float32)
    return {
        "model": "LFM3-Audio",
        "backbone": f"{config.backbone.layers} layers of width {config.backbone.width}",
        "voices": ", ".join(prompts.VOICES),
        "licence": checkpoint.notice,
        "tensors": "all present, with the right shapes and none left over",
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[Finding]:
    """The weights themselves are checked by a round trip, from speech back to text."""
    folder = checkpoint.open()
    tokenizer = MarkedTokenizer(folder / "tokenizer.json")
    writer = Prompts(read_config(folder), tokenizer, Markers.find(tokenizer.markers))
    yield Finding.compare("marker ids", astuple(writer.markers), astuple(Markers()), 0)
    prompt = writer.slots(writer.opening(prompts.LIVE), writer.assistant())
    yield Finding.compare("prompt ids", prompt[:, 0], LIVE_PROMPT, 0)
