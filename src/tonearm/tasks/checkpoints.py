"""Looking after models: which there are, downloading them, and making sure that they are right."""

from collections.abc import Iterator
from pathlib import Path

from tonearm.files import PathLike
from tonearm.models.catalog import LoadOptions, resolve
from tonearm.models.finding import Finding


def pull(model: PathLike) -> Path:
    """Download whatever a model needs that is not here yet, and return its folder."""
    checkpoint = resolve(model)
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
