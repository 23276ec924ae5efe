"""Reading the JSON files that describe a checkpoint."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tonearm.errors import Error
from tonearm.place import Place

INDEX_SUFFIX = ".index.json"


def read_file(path: Place) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error


def read_json(path: Place) -> dict[str, Any]:
    try:
        values = json.loads(read_file(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON ({error}).") from error
    if not isinstance(values, dict):
        raise Error(f"{path} does not hold a JSON object.")
    return values


def shard_names(index: Path) -> list[str]:
    """The files beside an index that together stand for one safetensors file."""
    values = read_json(index)
    with config_errors(index):
        return sorted({Path(name).name for name in values["weight_map"].values()})


@contextmanager
def config_errors(path: Place) -> Iterator[None]:
    """Turn a missing or ill-typed setting into an error that names the checkpoint."""
    try:
        yield
    except KeyError as error:
        raise Error(f"The config of {path} lacks the setting {error}.") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise Error(f"The config of {path} has a setting of the wrong type ({error}).") from error
