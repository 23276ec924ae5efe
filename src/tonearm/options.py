"""Checking the values of options, in the same words for every kind of request."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from tonearm.errors import Error, unknown

Limits = tuple[type, float, float]  # int or float, least, greatest
SEED: Limits = (int, 0, 2**64 - 1)
SAMPLING: dict[str, Limits] = {
    "temperature": (float, 0, 100),
    "top_k": (int, 0, math.inf),
    "top_p": (float, 0, 1),
}


def wrong(name: str, rule: str) -> Error:
    """`name` is an option's, or else a phrase such as "number of takes"."""
    if name.isidentifier():
        return Error(f"The value of {name} must {rule}.", option=name)
    return Error(f"The {name} must {rule}.")


def number(name: str, value: Any, limits: Limits) -> Any:
    kind, low, high = limits
    is_number = isinstance(value, Integral if kind is int else Real)
    if not is_number or isinstance(value, bool) or not low <= value <= high:
        noun = "a whole number" if kind is int else "a number"
        span = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        raise wrong(name, f"be {noun} {span}, not {value!r}")
    return kind(value)


def string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise wrong(name, f"be a string, not {type(value).__name__}")
    return value.strip()


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    choice = string(name, value).lower()
    if choice not in choices:
        raise unknown(name, value, choices)
    return choice


def given(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The options that are not None, once all are known to exist."""
    for name in options:
        if name not in names:
            raise unknown("option", name, names)
    return {name: value for name, value in options.items() if value is not None}


def refuse(request: object, subject: str, *names: str) -> None:
    for name in names:
        if getattr(request, name) is not None:
            raise Error(f"{subject} has no {name} setting; leave it out.", option=name)
