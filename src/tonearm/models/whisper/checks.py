"""`tonearm models inspect` and `check` for Whisper."""

from collections.abc import Iterator

import torch

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import WHOLE, CheckResult
from tonearm.models.whisper.config import read_config
from tonearm.models.whisper.networks import Networks
from tonearm.models.whisper.recognizer import WEIGHT_FILES
from tonearm.text.tokenizer import MarkedTokenizer
from tonearm.weights.stored import open_sources
from tonearm.weights.tensors import Weights


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    folder = checkpoint.local_folder()
    config, (source,) = read_config(folder), open_sources(folder, WEIGHT_FILES)
    Networks(config, Weights(source, torch.device("meta"), torch.float32))
    return {
        "model": "Whisper",
        "encoder": f"{config.encoder.layers} layers of width {config.encoder.width}",
        "decoder": f"{config.decoder.layers} layers",
        "languages": ", ".join(config.languages),
        "translates": "yes" if config.translates else "no",
        **WHOLE,
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[CheckResult]:
    """The weights themselves are checked by a round trip, from speech back to text."""
    folder = checkpoint.open()
    config, markers = read_config(folder), MarkedTokenizer(folder / "tokenizer.json").markers
    ids = config.ids
    expected = {code: ids.start + n for n, code in enumerate(config.languages, 1)}
    expected |= dict(endoftext=ids.end, startoftranscript=ids.start, startofprev=ids.previous)
    expected |= dict(translate=ids.translate, transcribe=ids.transcribe, notimestamps=ids.no_times)
    found = [markers.get(f"<|{name}|>", -1) for name in expected]
    yield CheckResult.compare("marker ids", found, list(expected.values()), 0)
