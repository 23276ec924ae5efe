"""A value that pydantic refuses, as a sentence in the words that the library's checks use."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tonearm.server.errors import Refusal

Place = Sequence[str | int]
# By the start of the error's type.
_RULES = {
    "int_": "must be a whole number",
    "float_": "must be a number",
    "finite_number": "must be a finite number",
    "bool_": "must be true or false",
    "string_type": "must be a string",
    "string_unicode": "must be valid Unicode text",
    **dict.fromkeys(("list_type", "tuple_type", "sequence_"), "must be a list"),
    **dict.fromkeys(("dict_type", "model_"), "must be an object"),
    "too_long": "must have at most {max_length} items",
    "too_short": "must have {min_length} or more items",
    "greater_than_equal": "must be {ge} or more",
    "less_than_equal": "must be {le} or less",
    "union_tag_invalid": "must have one of these types: {expected_tags}",
    "union_tag_not_found": "must have a type",
}


def place_in(values: Any, error: Mapping[str, Any]) -> Place:
    """The keys that lead to the value. Among them pydantic also names the types that it tried."""
    place = []
    for depth, key in enumerate(error["loc"], 1):
        items = dict(enumerate(values)) if isinstance(values, list) else values
        is_there = isinstance(items, dict) and key in items
        is_missing = error["type"] == "missing" and depth == len(error["loc"])
        if is_there or is_missing or isinstance(key, int):
            place.append(key)
        values = items[key] if is_there else values
    return place or error["loc"][:1]


def invalid(error: Mapping[str, Any], place: Place) -> Refusal:
    """An item of a list of plain values is blamed on the list, which is what a person filled in."""
    is_item = len(place) > 1 and isinstance(place[-1], int)
    param = ".".join(map(str, place[:-1] if is_item else place))
    if error["type"] == "missing":
        too_few = f"The value of {param} must have more items."
        return Refusal(too_few if is_item else f"The field {param} is missing.", param=param)
    subject = f"Each item of {param}" if is_item else f"The value of {param}"
    return Refusal(f"{subject} {_rule(error)}.", param=param)


def _rule(error: Mapping[str, Any]) -> str:
    for start, rule in _RULES.items():
        if error["type"].startswith(start):
            return rule.format(**error.get("ctx", {}))
    words = error["msg"].removeprefix("Value error, ").rstrip(".")
    words = re.sub(r"^\w+ should", "must", words)
    return words if words.startswith("must") else f"is wrong: {words[0].lower()}{words[1:]}"
