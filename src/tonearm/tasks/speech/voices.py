"""`tonearm.voices`: saved voices, which the library, the command and the server share.

Each is one JSON file that holds its audio, so it works with every model that clones.
"""

import base64
import builtins
import os
import re
import unicodedata
import zlib
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from tonearm import notices
from tonearm.audio.clip import Audio, base64_flac
from tonearm.audio.decode import Encoded
from tonearm.contracts import voice
from tonearm.errors import Error
from tonearm.files import check_writable, data_folder, write_errors
from tonearm.options import string
from tonearm.tasks.speech.cloning import Voice
from tonearm.text.versioned_json import read_document, write_document

MAX_NOTES = 4000  # characters
MAX_RATE = 48_000  # Above it, a long recording would make a file too large to read back.
# No dot or slash, so no way out of the folder; and none of the names that Windows keeps.
_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)\w(?:[\w -]{0,46}\w)?")


@dataclass(frozen=True)
class Saved:
    name: str  # in lower case
    label: str  # the name as it was typed
    created: datetime
    description: str | None  # that it was designed from
    notes: str | None
    seconds: float
    _clip: tuple[bytes, str | None] = field(repr=False)  # FLAC, and its words

    @property
    def text(self) -> str | None:
        return self._clip[1]

    @property
    def voice(self) -> Voice:
        """Decoded on demand, since a list of voices would take gigabytes."""
        return _decoded(*self._clip)


def check_name(name: str) -> str:
    """The name as it is stored, which ignores case."""
    if not _NAME.fullmatch(key := _key(string("voice's name", name))):
        raise Error(
            f"{name[:60]!r} cannot name a voice; use up to 48 letters, digits, spaces and hyphens."
        )
    return key


def check_new_name(name: str) -> str:
    """As `check_name`, for a voice that is yet to be saved."""
    if (key := check_name(name)) == "default":
        raise Error(f"{name.strip()!r} already means a model's usual voice; choose another name.")
    return key


def add(
    name: str,
    source: Encoded | Audio | voice.VoiceData,
    text: str | None = None,
    *,
    notes: str | None = None,
    description: str | None = None,
    replace: bool = False,
    **options: Any,
) -> Voice:
    """Save a `Voice`, or one made by `Voice.from_audio` with these arguments."""
    about = {"description": description, "notes": notes}
    _claim(name, replace, about)
    if not isinstance(source, voice.VoiceData):
        source = Voice.from_audio(source, text, **options)
    elif text is not None or options:
        raise Error("A Voice is saved as it is; leave out the transcript and other options.")
    if source.audio is None:
        raise Error("Only a voice that has its audio can be saved.")
    audio = Voice.from_clip(source.audio).audio
    assert audio
    created = datetime.now(UTC).isoformat(timespec="seconds")
    flac = base64_flac(audio.resample(min(audio.rate, MAX_RATE)))
    values: dict[str, object] = {
        "label": name.strip(),
        "created": created,
        **about,
        "text": source.text,
        "flac": flac,
    }
    values |= {"seconds": audio.duration, "crc32": zlib.crc32(base64.b64decode(flac))}
    with write_errors(data_folder()), _lock():  # Or two at once would both find the name free.
        write_document(_claim(name, replace, about), "voice", values)
        return get(name)


def design(
    name: str,
    description: str,
    text: str | None = None,
    *,
    notes: str | None = None,
    replace: bool = False,
    **options: Any,
) -> Voice:
    """Save a voice made by `Voice.design` with these arguments."""
    _claim(name, replace, {"description": description, "notes": notes})
    designed = Voice.design(description, text, **options)
    return add(name, designed, notes=notes, description=description, replace=replace)


def get(name: str) -> Voice:
    """The same object each time while it is unchanged, so that models encode it once."""
    if found := find(check_name(name)):
        return found.voice
    raise _missing(name)


def find(name: str) -> Saved | None:
    if not _NAME.fullmatch(key := _key(name)):
        return None
    with suppress(OSError):
        status = _path(key).stat()
        return _read(_path(key), (status.st_mtime_ns, status.st_size, status.st_ino))
    return None


def is_saved(name: str) -> bool:
    """Reads nothing, so an event loop may ask."""
    return bool(_NAME.fullmatch(key := _key(name))) and os.path.exists(_path(key))  # noqa: PTH110


def resolve(name: str | voice.VoiceData | None) -> str | voice.VoiceData | None:
    """What a request's `voice` means. A saved voice wins over a model's own of that name."""
    return found.voice if isinstance(name, str) and (found := find(name)) else name


def names() -> builtins.list[str]:
    stems = (path.stem for path in _path("any").parent.glob("*.json"))
    return sorted(stem for stem in stems if _NAME.fullmatch(stem) and stem == _key(stem))


def list() -> builtins.list[Saved]:
    """In order of name. One that cannot be read is reported and left out."""
    found = []
    for name in names():
        try:
            found.append(find(name))
        except Error as error:
            notices.tell(str(error))
    return [saved for saved in found if saved]


def remove(name: str) -> None:
    path = _path(check_name(name))
    with write_errors(path):
        try:
            path.unlink()
        except FileNotFoundError:
            raise _missing(name) from None


def _lock() -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(data_folder() / "voices.lock")


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().lower())


def _path(key: str) -> Path:
    return data_folder() / "voices" / f"{key}.json"


def _missing(name: str) -> Error:
    others = f"choose from {', '.join(saved)}" if (saved := names()) else "there are none yet"
    return Error(f"There is no saved voice {name!r}; {others}.")


def _claim(name: str, replace: bool, about: dict[str, str | None]) -> Path:
    """Fail if the voice could not be saved: before the slow work, and again after it."""
    path = _path(check_new_name(name))
    for fact, value in about.items():
        if len(string(fact, value or "")) > MAX_NOTES:
            raise Error(f"The voice's {fact} is over the limit of {MAX_NOTES:,} characters.")
    with write_errors(path.parent):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_writable(path)
    if path.exists() and not replace:
        raise Error(
            f"There is already a voice {path.stem!r}; remove it, or replace it (--replace)."
        )
    return path


def _seconds(flac: bytes) -> float:
    audio = Voice.from_clip(flac).audio
    assert audio
    return audio.duration


_decoded = lru_cache(maxsize=256)(Voice.from_clip)


@lru_cache(maxsize=2048)
def _read(path: Path, version: object) -> Saved:
    values = read_document(path, "voice")
    try:
        flac, text = clip = base64.b64decode(values["flac"]), values["text"]
        if text is not None:
            voice.checked_transcript(text)
        if "crc32" in values and values["crc32"] != zlib.crc32(flac):
            raise ValueError("its audio is not as it was saved")
        # Decoding each of a long list of voices would take a minute.
        seconds = float(values["seconds"]) if "seconds" in values else _seconds(flac)
        created = datetime.fromisoformat(values["created"])
        label = str(values.get("label", ""))
        label = label if _key(label) == path.stem else path.stem  # The file may have been renamed.
        description, notes = values["description"], values["notes"]
        return Saved(path.stem, label, created, description, notes, seconds, clip)
    except (Error, KeyError, TypeError, ValueError) as error:
        raise Error(f"The saved voice {path} is damaged; restore it or replace it.") from error
