"""The errors that a user can cause."""

from collections.abc import Iterable


class Error(Exception):
    """A problem with the input, the model or the machine, told in one sentence."""


class RunawayError(Error):
    """The model kept speaking far longer than its text could take."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> Error:
    return Error(f"Unknown {kind} {name!r}; choose from {', '.join(sorted(valid))}.")
