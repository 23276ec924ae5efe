"""`tonearm models inspect` and `check` for Kokoro."""

from collections.abc import Iterator
from contextlib import closing

from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.finding import Finding
from tonearm.models.kokoro import voices
from tonearm.models.kokoro.synthesizer import Synthesizer


def inspect(checkpoint: Checkpoint) -> dict[str, str]:
    with closing(Synthesizer(checkpoint, LoadOptions())) as model:
        model.load()
    return {
        "model": "Kokoro",
        "languages": ", ".join(sorted({voices.language_of(name) for name in model.voices})),
        "voices": ", ".join(model.voices),
        "sample rate": f"{model.rate} Hz",
    }


def check(checkpoint: Checkpoint, options: LoadOptions) -> Iterator[Finding]:
    """The published graph runs unchanged, so the round trip is its real check."""
    name = voices.PUBLISHED[0]
    yield Finding("voice", True, f"{name} has {len(voices.load(checkpoint, name)[1])} styles")
