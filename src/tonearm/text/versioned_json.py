"""The JSON files that users keep and edit. Each names its kind and the version of its format."""

import json
import re
from typing import Any, BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.outputs import Outputs
from tonearm.text.decode import read_file

VERSIONS = {"plan": 2, "recipe": 2, "voice": 1}  # Each so far only adds to the one before.


def dump_document(file: BinaryIO, kind: str, values: dict[str, Any]) -> None:
    document = {"format": f"tonearm {kind}", "version": VERSIONS[kind], **values}
    text = json.dumps(document, indent=2, ensure_ascii=False)
    # A list of numbers goes on one line, or a plan's codes would bury its words.
    text = re.sub(r"\[\n[-\d.,\s]+\]", lambda match: "".join(match[0].split()), text)
    file.write(f"{text}\n".encode(errors="backslashreplace"))


def write_document(path: PathLike, kind: str, values: dict[str, Any]) -> None:
    outputs = Outputs()
    outputs.typed(path)
    with outputs.write(path) as file:
        dump_document(file, kind, values)


def read_document(path: PathLike, *kinds: str) -> dict[str, Any]:
    try:
        values = json.loads(read_file(path), parse_float=_number)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON ({error}).") from error
    stated = values.pop("format", None) if isinstance(values, dict) else None
    kind = next((kind for kind in kinds if stated == f"tonearm {kind}"), None)
    if kind is None:
        found = "it names no format" if stated is None else f"its format is {stated!r}"
        raise Error(f"{path} is not a tonearm {' or '.join(kinds)}: {found}.")
    if (version := values.pop("version", None)) not in range(1, VERSIONS[kind] + 1):
        is_newer = isinstance(version, int) and version > VERSIONS[kind]
        advice = "upgrade tonearm" if is_newer else f'give it "version": {VERSIONS[kind]}'
        raise Error(f"{path} has format version {version!r}, which cannot be read; {advice}.")
    return dict(values)


def _number(text: str) -> float:
    """Some programs write every number with a point."""
    return int(text[:-2]) if text.endswith(".0") else float(text)
