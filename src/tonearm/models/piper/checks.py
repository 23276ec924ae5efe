"""`tonearm models inspect` and `check` for Piper voices."""

from collections.abc import Iterator

import numpy as np

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import CheckResult
from tonearm.models.piper.loading import open_session
from tonearm.models.piper.session import open_graph
from tonearm.models.piper.synthesizer import Synthesizer


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    synthesizer = Synthesizer(checkpoint, LoadOptions())
    open_session(checkpoint.fetch() / checkpoint.files[1])
    config = synthesizer.config
    return {
        "model": "Piper voice",
        "languages": synthesizer.language,
        "voices": ", ".join(config.speaker_id_map) or "one",
        "sample rate": f"{config.sample_rate} Hz",
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[CheckResult]:
    """With its noise off, the rewritten graph must give what the published one gives."""
    config, path = Synthesizer(checkpoint, options).config, checkpoint.fetch() / checkpoint.files[1]
    ids = np.arange(60, dtype=np.int64)[None] % config.num_symbols
    inputs = {"input": ids, "input_lengths": np.array([60]), "scales": np.array([0, 1, 0], "f4")}
    if config.num_speakers > 1:
        inputs["sid"] = np.array([0])
    ours = open_session(path).run(inputs | {"noise": np.ones(1, np.float32)})
    published = open_graph(path, threads=1)
    yield CheckResult.compare(
        "waveform", ours, published.run(None, inputs)[0].ravel(), tolerance=1e-3
    )
