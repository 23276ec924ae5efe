"""The errors that a user can cause."""

import os
from collections.abc import Iterable


class Error(Exception):
    """A problem with the input, the model or the machine, told in one sentence."""

    def __init__(self, message: str = "", *, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option  # the one at fault, if the problem lies in one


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
    choices = ", ".join(sorted(valid))
    return Error(f"Unknown {kind} {name!r}; choose from {choices}.", option=kind.replace(" ", "_"))
