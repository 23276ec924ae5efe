"""Kokoro's voices. A name's first letter tells the language, and its second the gender."""

import re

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


def available(checkpoint: Checkpoint) -> list[str]:
    """The published ones, and any others in the user's folder or the model's."""
    folders = [data_folder() / "kokoro"]
    folders += [checkpoint.folder / "voices"] if checkpoint.folder else []
    own = sorted(path.stem for folder in folders for path in folder.glob("*.bin"))
    return list(dict.fromkeys([*PUBLISHED, *filter(NAME.fullmatch, own)]))


def read_styles(checkpoint: Checkpoint, name: str) -> Samples:
    own, file = data_folder() / "kokoro" / f"{name}.bin", f"voices/{name}.bin"
    try:
        path = own if own.is_file() else checkpoint.fetch([file]) / file
        styles = np.fromfile(path, "<f4", count=(MAX_PHONEMES + 3) * STYLE_WIDTH)
    except (Error, OSError) as error:
        reason = str(error).rstrip(".") if isinstance(error, Error) else f"Cannot read {path}"
        raise Error(f"{reason}; copy Kokoro's voice files into {own.parent}.") from error
    rows, rest = divmod(len(styles), STYLE_WIDTH)
    if rest or not MAX_PHONEMES <= rows <= MAX_PHONEMES + 2 or not np.isfinite(styles).all():
        raise Error(f"{path} is truncated or is not a Kokoro voice.")
    return styles.reshape(rows, 1, STYLE_WIDTH)
