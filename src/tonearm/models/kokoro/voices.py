"""Kokoro's voices. A name's first letter tells the language, and its second the gender."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.contracts.checkpoint import Checkpoint
from tonearm.errors import Error, unknown
from tonearm.files import data_folder

MAX_PHONEMES, STYLE_WIDTH = 510, 256  # A voice has a style for each length of sentence.
# espeak-ng's name for each. Japanese and Chinese voices need other phonemisers, and are left out.
ACCENTS = dict(a="en-us", b="en", e="es", f="fr", h="hi", i="it", p="pt-br")
NAME = re.compile(rf"[{''.join(ACCENTS)}][fm]_[a-z0-9_]{{1,40}}")
# The makers' code for each language, which Kokoro-FastAPI takes as `lang_code`.
LANGUAGES = {letter: accent[:2] for letter, accent in ACCENTS.items()} | dict(j="ja", z="zh")
MAX_BLEND = 64  # voices
MAX_STYLE_VALUE = 100  # The published voices stay under 3.
_STARTS_WITH_NAME = re.compile(rf"\s*{NAME.pattern}\s*(?:[-,]|$)", re.IGNORECASE)
_TERM = re.compile(r"\s*([^\s()]+)\s*(?:\(([^()]*)\)\s*)?")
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


@dataclass(frozen=True)
class Blend:
    """One voice, or the weighted mean of several."""

    shares: tuple[tuple[str, float], ...]  # Each name and its share. They sum to 1.
    accent: str  # a key of `ACCENTS`

    @property
    def language(self) -> str:
        return LANGUAGES[self.accent]


def load(checkpoint: Checkpoint, voice: str | None, language: str = "auto") -> tuple[str, Samples]:
    """The accent's letter, and a style for each count of phonemes. Callers share the table."""
    blend = choose(checkpoint, voice, language)
    paths = [(_fetch(checkpoint, name), share) for name, share in blend.shares]
    return blend.accent, _mixed(tuple((path, _state(path), share) for path, share in paths))


def choose(checkpoint: Checkpoint, voice: str | None, language: str = "auto") -> Blend:
    """Check a request's voice and language. No voice is fetched or read.

    The first voice that speaks the language sets the accent. A language's letter sets it outright.
    """
    # Listing the user's folders would take a tenth of a GPU's time for a sentence.
    names = PUBLISHED if not voice or voice in PUBLISHED else available(checkpoint)
    accents = [letter for letter in ACCENTS if language in ("auto", letter, LANGUAGES[letter])]
    if not accents:
        raise unknown(
            "language", LANGUAGES.get(language, language), {"auto", *map(language_of, names)}
        )
    suitable = [name for name in names if name[0] in accents]
    weights = _weights(voice or suitable[0])
    for name in weights:
        if name not in names:
            raise unknown("voice", name[:60], names)
    accent = language if language in ACCENTS else next((n[0] for n in weights if n in suitable), "")
    if not accent:
        raise Error(f"{voice} does not speak {language}; choose from {', '.join(suitable)}.")
    total = sum(weights.values())
    return Blend(tuple((name, weight / total) for name, weight in sorted(weights.items())), accent)


def is_named(voice: object) -> bool:
    """Whether it is meant as a voice of Kokoro's or a blend of them, even a mistaken one."""
    return isinstance(voice, str) and (is_blend(voice) or bool(_STARTS_WITH_NAME.match(voice)))


def is_blend(voice: str) -> bool:
    return "+" in voice or "(" in voice


def _weights(voice: str) -> dict[str, float]:
    """Of `af_bella(2)+af_sky`, in the order written."""
    terms = re.split(r"\+(?![^()]*\))", voice.lower(), maxsplit=MAX_BLEND)
    if len(terms) > MAX_BLEND:
        raise Error(f"A blend can have at most {MAX_BLEND} voices.", option="voice")
    weights: dict[str, float] = {}
    for term in terms:
        match = _TERM.fullmatch(term)
        if not match or (is_named(term) and re.search("[-,]", match[1])):
            raise Error(
                f"Cannot read the voice {voice[:80]!r}; "
                "write a blend as af_bella+af_sky, or with weights as af_bella(2)+af_sky(1).",
                option="voice",
            )
        name, written = match.groups("1")
        weights[name] = weights.get(name, 0) + _weight(name, written)
    return weights


def _weight(name: str, written: str) -> float:
    try:
        weight = float(written)
    except ValueError:
        weight = math.nan
    if not 0 < weight * MAX_BLEND < math.inf:  # The weights' sum must be finite too.
        message = f"The weight of {name[:60]} must be a positive number, not {written[:20]!r}."
        raise Error(message, option="voice")
    return weight


def language_of(name: str) -> str:
    return LANGUAGES[name[0]]


def own_files(checkpoint: Checkpoint) -> list[Path]:
    """Those in the user's folder or the model's."""
    folders = [data_folder() / "kokoro"]
    folders += [checkpoint.folder / "voices"] if checkpoint.folder else []
    return [path for folder in folders for path in folder.glob("*.bin")]


def files_of(checkpoint: Checkpoint, voice: object) -> list[Path]:
    """The user's own files that a voice or a blend may read."""
    names = NAME.findall(str(voice).lower())
    return [path for path in own_files(checkpoint) if path.stem in names]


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


def _state(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError as error:
        raise _unreadable(path, error) from error
    return status.st_size, status.st_mtime_ns


@lru_cache(64)  # Each takes half a megabyte.
def _mixed(files: tuple[tuple[Path, object, float], ...]) -> Samples:
    """A file's state is in the key, so that it is read again when it changes."""
    styles: Samples = np.sum([np.float32(share) * _read(path) for path, _, share in files], axis=0)
    return styles


def _read(path: Path) -> Samples:
    try:
        values = np.fromfile(path, "<f4", count=(MAX_PHONEMES + 3) * STYLE_WIDTH)
    except OSError as error:
        raise _unreadable(path, error) from error
    rows, rest = divmod(len(values), STYLE_WIDTH)
    if rest or not MAX_PHONEMES <= rows <= MAX_PHONEMES + 2:
        raise Error(f"{path} is truncated or is not a Kokoro voice.")
    styles = values.reshape(rows, STYLE_WIDTH)[:MAX_PHONEMES]
    peaks = np.abs(styles).max(axis=1)
    if not ((peaks > 0) & (peaks < MAX_STYLE_VALUE)).all():
        raise Error(f"{path} is damaged or is not a Kokoro voice.")
    return styles


def _unreadable(path: Path, error: OSError) -> Error:
    return Error(f"Cannot read the voice {path}: {error.strerror}.")
