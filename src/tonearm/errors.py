"""The errors that a user can cause."""

import os
from collections.abc import Iterable


class Error(Exception):
    """A problem with the input, the model or the machine, told in one sentence."""


class LimitError(Error):
    """The audio is longer than a stated limit."""


class ModelError(Error):
    """The model or the machine failed, through no fault of the input."""


class RunawayError(ModelError):
    """The model missed the end of its text: it spoke far too long for it, or far too briefly."""


def check_usable(is_closed: bool, process: int) -> None:
    """For a model that was loaded in `process`, whose worker threads a fork does not copy."""
    if is_closed:
        raise Error("The model is closed.")
    if process != os.getpid():
        raise Error("A model cannot be used after a fork; start processes with 'spawn' instead.")


def unknown(kind: str, name: object, valid: Iterable[str]) -> Error:
    return Error(f"Unknown {kind} {name!r}; choose from {', '.join(sorted(valid))}.")
