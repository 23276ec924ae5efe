"""Reading the JSON files that describe a checkpoint."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from tonearm.errors import Error
from tonearm.folder import Folder

C = TypeVar("C")
INDEX_SUFFIX = ".index.json"
# Far above any model's. Layers and heads' sizes are used before a tensor could contradict them.
SIZES, LIMITS = (0, 1 << 20), {"layers": (1, 1024), "head_dim": (1, 1024), "window": (0, 1 << 31)}


def read_file(path: Folder) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error


def read_json(path: Folder) -> dict[str, Any]:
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


def checked(config: C) -> C:
    """A dataclass, once the numbers in it and in its parts are of their types and in range."""
    assert is_dataclass(config)
    for field in fields(config):
        value = getattr(config, field.name)
        if is_dataclass(value):
            checked(value)
        elif field.type is float and not isinstance(value, int | float):
            raise TypeError(f"{field.name} is {value!r}")
        elif field.type in (int, tuple[int, ...]) or (
            field.type == int | None and value is not None
        ):
            low, high = LIMITS.get(field.name, SIZES)
            for size in value if isinstance(value, tuple) else [value]:
                if not isinstance(size, int) or not low <= size <= high:
                    raise ValueError(f"{field.name} is {value!r}")
    return config


@contextmanager
def config_errors(path: Folder) -> Iterator[None]:
    """Turn a missing or ill-typed setting into an error that names the checkpoint."""
    try:
        yield
    except KeyError as error:
        raise Error(f"The config of {path} lacks the setting {error}.") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise Error(
            f"The config of {path} has a setting of the wrong type or size ({error})."
        ) from error
