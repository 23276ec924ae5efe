"""Choosing one of a file's sound tracks, and naming the others."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tonearm.audio.sources import Encoded, Track, name_of
from tonearm.errors import Error

Choice = int | Literal["all"] | None
MOST_NAMED = 16


def parse_choice(value: object) -> Choice:
    """From a number, or from what a person typed."""
    text = str(value).strip().lower()
    if value is None or text == "all":
        return None if value is None else "all"
    if not (text.isdecimal() and len(text) < 6 and int(text)):
        raise Error(f"The track must be a number from 1, or all, not {value!r}.")
    return int(text)


def parse_number(value: object) -> int | None:
    """For work that takes one track."""
    if (choice := parse_choice(value)) == "all":
        raise Error("Only transcription can take all the tracks; give one track's number.")
    return choice


def choose(streams: Sequence[Any], source: Encoded, tell: Callable[[str], None]) -> Any:
    """Of PyAV's audio streams, the one that `source` names, or else the one that a player takes."""
    name, numbered = name_of(source), dict(enumerate(streams, 1))
    if not streams:
        raise Error(f"{name} has no sound track.")
    if isinstance(source, Track) and source.number:
        if source.number not in numbered:
            raise Error(f"{name} has no sound track {source.number}, only {_listed(numbered)}.")
        return numbered[source.number]
    number = max(numbered, key=lambda n: (_is(numbered[n], "default"), not _role(numbered[n])))
    stream = numbered.pop(number)
    if numbered:
        advice = " Choose another by its number (--track)." if isinstance(source, Track) else ""
        tell(
            f"{name} has {len(streams)} sound tracks. Only {_listed({number: stream})} was used, "
            f"not {_listed(numbered)}.{advice}"
        )
    return stream


def _is(stream: Any, flag: str) -> bool:
    return bool(stream.disposition & type(stream.disposition)[flag])


def _role(stream: Any) -> str | None:
    """Of a track that is not the programme itself."""
    roles = {"comment": "commentary", "visual_impaired": "audio description"}
    return next((role for flag, role in roles.items() if _is(stream, flag)), None)


def _listed(numbered: dict[int, Any]) -> str:
    names = []
    for number, stream in list(numbered.items())[:MOST_NAMED]:
        facts = stream.metadata.get("title"), stream.language, _role(stream)
        about = ", ".join(fact[:60] for fact in facts if fact and fact != "und")
        about = "".join(filter(str.isprintable, about))  # A terminal would obey the rest.
        names.append(f"track {number} ({about})" if about else f"track {number}")
    return ", ".join(names) + " and more" * (len(numbered) > MOST_NAMED)
