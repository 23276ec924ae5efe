"""Looking after models: which there are, downloading them, and making sure that they are right."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from tonearm.errors import RunawayError
from tonearm.files import PathLike
from tonearm.models.catalog import LoadOptions, resolve
from tonearm.models.finding import Finding
from tonearm.tasks.loading import load

log = logging.getLogger(__name__)
ROUND_TRIP = "The quick brown fox jumps over the lazy dog."


def pull(model: PathLike) -> Path:
    """Download whatever a model needs that is not here yet, and return its folder."""
    checkpoint = resolve(model)
    if checkpoint.notice and checkpoint.is_here:  # A download says it by itself.
        log.warning("%s", checkpoint.notice)
    for part in checkpoint.needs:
        part.fetch()
    return checkpoint.fetch() / checkpoint.subfolder


def inspect(model: PathLike) -> dict[str, str]:
    """Say what a checkpoint is, or fail naming a tensor that does not fit."""
    checkpoint = resolve(model)
    facts: dict[str, str] = checkpoint.module("checks").inspect(checkpoint)
    return facts


def check(model: PathLike, device: str | None = None) -> Iterator[Finding]:
    """Run a model and compare its results with figures known from its published weights."""
    checkpoint = resolve(model)
    yield from checkpoint.module("checks").check(checkpoint, LoadOptions(device))
    if checkpoint.family == "lfm3_audio":
        yield _round_trip(model, device)


def _round_trip(model: PathLike, device: str | None) -> Finding:
    try:
        with load(model, device=device) as assistant:
            heard = assistant.transcribe(assistant.speak(ROUND_TRIP, seed=0, max_frames=100)).text
    except RunawayError as error:
        return Finding("round trip", False, str(error))
    said, written = (re.findall(r"\w+", text.lower()) for text in (ROUND_TRIP, heard))
    return Finding("round trip", said == written, f"heard {heard!r}")
