"""The JSON files that users keep and edit. Each names its kind and the version of its format."""

import json
import re
from typing import Any, BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike, write_atomically, write_errors
from tonearm.text.reading import read_file

VERSIONS = {"plan": 1, "recipe": 1, "voice": 1}


def dump_document(file: BinaryIO, kind: str, values: dict[str, Any]) -> None:
    document = {"format": f"tonearm {kind}", "version": VERSIONS[kind], **values}
    text = json.dumps(document, indent=2, ensure_ascii=False)
    # A list of numbers goes on one line, or a plan's codes would bury its words.
    text = re.sub(r"\[\n[-\d.,\s]+\]", lambda match: "".join(match[0].split()), text)
    file.write(f"{text}\n".encode(errors="backslashreplace"))


def write_document(path: PathLike, kind: str, values: dict[str, Any]) -> None:
    with write_atomically(path) as file, write_errors(path):
        dump_document(file, kind, values)


def read_document(path: PathLike, *kinds: str) -> dict[str, Any]:
    try:
        values = json.loads(read_file(path), parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON ({error}).") from error
    stated = values.pop("format", None) if isinstance(values, dict) else None
    kind = next((kind for kind in kinds if stated == f"tonearm {kind}"), None)
    if kind is None:
        raise Error(f"{path} is not a tonearm {' or '.join(kinds)}: its format is {stated!r}.")
    if (version := values.pop("version", None)) != VERSIONS[kind]:
        advice = 'add "version": 1' if version is None else "upgrade tonearm"
        raise Error(f"{path} has format version {version!r}, which cannot be read; {advice}.")
    return dict(values)


def _number(text: str) -> float:
    """Some programs write every number with a point."""
    return int(text[:-2]) if text.endswith(".0") else float(text)
