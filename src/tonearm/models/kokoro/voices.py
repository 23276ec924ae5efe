"""Kokoro's voices. A name's first letter tells the language, and its second the gender."""

import re
from pathlib import Path

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.errors import Error
from tonearm.files import data_folder
from tonearm.models.catalog import Checkpoint

MAX_PHONEMES, STYLE_WIDTH = 510, 256  # A voice has a style for each length of sentence.
# espeak-ng's name for each. Japanese and Chinese voices need other phonemisers, and are left out.
ACCENTS = dict(a="en-us", b="en", e="es", f="fr", h="hi", i="it", p="pt-br")
NAME = re.compile(rf"[{''.join(ACCENTS)}][fm]_[a-z0-9_]{{1,40}}")
_BY_PREFIX = {  # A language's first voice is its default.
    "af": "heart alloy aoede bella jessica kore nicole nova river sarah sky",
    "am": "adam echo eric fenrir liam michael onyx puck santa",
    "bf": "alice emma isabella lily",
    "bm": "daniel fable george lewis",
    "ef": "dora",
    "em": "alex santa",
    "ff": "siwis",
    "hf": "alpha beta",
    "hm": "omega psi",
    "if": "sara",
    "im": "nicola",
    "pf": "dora",
    "pm": "alex santa",
}
PUBLISHED = [f"{prefix}_{name}" for prefix, names in _BY_PREFIX.items() for name in names.split()]


def language_of(name: str) -> str:
    return ACCENTS[name[0]][:2]


def own_files(checkpoint: Checkpoint) -> list[Path]:
    """Those in the user's folder or the model's."""
    folders = [data_folder() / "kokoro"]
    folders += [checkpoint.folder / "voices"] if checkpoint.folder else []
    return [path for folder in folders for path in folder.glob("*.bin")]


def available(checkpoint: Checkpoint) -> list[str]:
    own = sorted(path.stem for path in own_files(checkpoint))
    return list(dict.fromkeys([*PUBLISHED, *filter(NAME.fullmatch, own)]))


def fetch_all(checkpoint: Checkpoint) -> None:
    for name in PUBLISHED:
        _fetch(checkpoint, name)


def _fetch(checkpoint: Checkpoint, name: str) -> Path:
    own, file = data_folder() / "kokoro" / f"{name}.bin", f"voices/{name}.bin"
    try:
        return own if own.is_file() else checkpoint.fetch([file]) / file
    except Error as error:
        advice = f"Kokoro's voice files can also be copied into {own.parent}"
        raise Error(f"{str(error).rstrip('.')}; {advice}.") from error


def read_styles(checkpoint: Checkpoint, name: str) -> Samples:
    path = _fetch(checkpoint, name)
    try:
        styles = np.fromfile(path, "<f4", count=(MAX_PHONEMES + 3) * STYLE_WIDTH)
    except OSError as error:
        raise Error(f"Cannot read the voice {path}: {error.strerror}.") from error
    rows, rest = divmod(len(styles), STYLE_WIDTH)
    if rest or not MAX_PHONEMES <= rows <= MAX_PHONEMES + 2 or not np.isfinite(styles).all():
        raise Error(f"{path} is truncated or is not a Kokoro voice.")
    return styles.reshape(rows, 1, STYLE_WIDTH)
