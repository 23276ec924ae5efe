"""Looking after models: which there are, downloading them, and making sure that they are right."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from tonearm.catalog.gguf import describe_storage
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.checks import CheckResult
from tonearm.contracts.voice import VoiceData
from tonearm.errors import RunawayError
from tonearm.files import PathLike
from tonearm.models.kokoro import voices
from tonearm.tasks.choice import variants_of
from tonearm.tasks.loading import load, sized

log = logging.getLogger(__name__)
ROUND_TRIP = "The quick brown fox jumps over the lazy dog."
REFERENCE = "We walked along the river until the evening, and then we took the last train home."
LEAST_LIKENESS = 0.75  # Of the words. A small listener mishears one or two.
SPEAKERS, LISTENERS = ("qwen3_tts", "piper", "kokoro", "lfm3_audio"), ("whisper", "lfm3_audio")


def pull(model: PathLike) -> Path:
    """Download whatever any request to a model can need, and return its folder or GGUF file."""
    checkpoint = resolve(sized(model, None))
    if checkpoint.notice and checkpoint.is_here:  # A download says it by itself.
        log.warning("%s", checkpoint.notice)
    for part in (*checkpoint.needs, *variants_of(model)):
        part.fetch()
    if checkpoint.family == "kokoro":
        voices.fetch_all(checkpoint)
    return checkpoint.fetch() / (
        checkpoint.gguf_files[0] if checkpoint.gguf_files else checkpoint.subfolder
    )


def inspect(model: PathLike) -> dict[str, str]:
    """Say what a checkpoint is, or fail naming a tensor that does not fit."""
    checkpoint = resolve(sized(model, None))
    facts: dict[str, str] = checkpoint.module("checks").inspect(checkpoint)
    return facts | describe_storage(checkpoint)


def check(model: PathLike, device: str | None = None) -> Iterator[CheckResult]:
    """Run a model and compare its results with figures known from its published weights."""
    checkpoint = resolve(sized(model, device))
    family, is_ok = checkpoint.family, True
    for result in checkpoint.module("checks").check(checkpoint, LoadOptions(device)):
        is_ok &= result.is_ok
        yield result
    # A model that has already failed is not worth downloading another for.
    if family == "lfm3_audio" or (is_ok and _knows_english(checkpoint)):
        yield _round_trip(model, checkpoint, device)


def _knows_english(checkpoint: Checkpoint) -> bool:
    if checkpoint.family == "piper":
        return inspect(checkpoint.name)["languages"] == "en"
    return checkpoint.family in (*SPEAKERS, *LISTENERS)


def _round_trip(model: PathLike, checkpoint: Checkpoint, device: str | None) -> CheckResult:
    """The model speaks or listens, or does both. A small model does any other half."""
    with ExitStack() as stack:
        own = stack.enter_context(load(model, device=device))

        def either(families: tuple[str, ...], other: str) -> Any:
            is_able = checkpoint.family in families
            return own if is_able else stack.enter_context(load(other, device="cpu"))

        try:
            speaker = either(SPEAKERS, DEFAULT_PIPER)
            audio = speaker.speak(ROUND_TRIP, seed=0, check=False, **_speaking_options(checkpoint))
            heard = either(LISTENERS, "whisper-base").transcribe(audio).text
        except RunawayError as error:
            return CheckResult("round trip", False, str(error))
    said, written = (re.findall(r"\w+", text.lower()) for text in (ROUND_TRIP, heard))
    is_close = SequenceMatcher(None, said, written).ratio() >= LEAST_LIKENESS
    return CheckResult("round trip", is_close, f"heard {heard!r}")


def _speaking_options(checkpoint: Checkpoint) -> dict[str, Any]:
    if checkpoint.family != "qwen3_tts":
        return {"max_frames": 100} if checkpoint.family == "lfm3_audio" else {}
    kind = checkpoint.module("config").read_config(checkpoint.open()).kind
    if kind == "base":
        with load(DEFAULT_PIPER) as piper:
            return {"voice": VoiceData.from_clip(piper.speak(REFERENCE, seed=0), REFERENCE)}
    return {"style": "A calm, clear voice."} if kind == "voice_design" else {}
