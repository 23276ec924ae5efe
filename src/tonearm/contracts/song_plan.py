"""A song's plan: all that is decided before any sound is made."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, BinaryIO

from tonearm import notices
from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.options import Limits, given, number, one_of, string
from tonearm.text.languages import language_code
from tonearm.text.versioned_json import dump_document, read_document, write_document
from tonearm.text.words import check_text

CODES_PER_SECOND, CODE_COUNT = 5, 64_000
MIN_SECONDS, MAX_SECONDS = 10, 600
MIN_BPM, MAX_BPM = 30, 300
MAX_CHARACTERS = 50_000  # Far more than the encoders take, but quick to refuse.
INSTRUMENTAL = "[Instrumental]"
MUSICAL = ("lyrics", "bpm", "key", "time_signature", "language")  # What codes are written to fit.
TIME_SIGNATURES = (2, 3, 4, 6)
KEYS = [
    f"{note}{accidental} {mode}"
    for note in "ABCDEFG"
    for accidental in ("", "#", "b", "♯", "♭")
    for mode in ("major", "minor")
]
LANGUAGES = """
    ar az bg bn ca cs da de el en es fa fi fr he hi hr ht hu id is it ja ko la lt ms ne nl no pa pl
    pt ro ru sa sk sr sv sw ta te th tl tr uk ur vi yue zh unknown
""".split()  # noqa: SIM905

_LIMITS: dict[str, Limits] = {
    "bpm": (int, MIN_BPM, MAX_BPM),
    "duration": (float, MIN_SECONDS, MAX_SECONDS),
}
_KEY = re.compile(r"([a-g]) ?([#b♯♭]?) ?(major|maj|minor|min|m|)", re.IGNORECASE)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u2060\ufeff]")


@dataclass(frozen=True)
class Plan:
    """None is a blank for the planner to fill. Edit a plan with `dataclasses.replace`.

    The codes sketch the music itself, five to a second. They decide the melody and the length, so
    after a change to the lyrics or numbers they are stale, and composing plans them again.
    """

    caption: str
    lyrics: str = INSTRUMENTAL
    bpm: int | None = None
    duration: float | None = None
    key: str | None = None
    time_signature: int | None = None
    language: str | None = None
    genres: str | None = None  # Only to read: the planner writes it when it describes music.
    codes: Sequence[int] | None = None
    # Digests of the codes and of what they were written to fit. None takes them as fitting.
    planned_for: str | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, _settle(each.name, value))
        if self.codes and self.duration is None:
            object.__setattr__(self, "duration", len(self.codes) / CODES_PER_SECOND)
        if not (self.codes and (self.planned_for or "").startswith(_digest(self.codes))):
            object.__setattr__(self, "planned_for", self._digests())
        if self.codes and len(self.codes) != self.code_count and not self.has_stale_codes:
            raise Error(
                f"The plan's codes last {len(self.codes) / CODES_PER_SECOND:g} s but its duration "
                f"is {self.duration:g} s; remove the codes to plan the new length."
            )

    @property
    def code_count(self) -> int:
        return int(CODES_PER_SECOND * (self.duration or 0) + 1e-6)

    @property
    def has_stale_codes(self) -> bool:
        return self.planned_for != self._digests()

    def _digests(self) -> str | None:
        fitted = [self.code_count, *(getattr(self, name) for name in MUSICAL)]
        return f"{_digest(self.codes)}-{_digest(fitted)}" if self.codes else None

    def dump(self, file: BinaryIO) -> None:
        dump_document(file, "plan", asdict(self))

    def save(self, path: PathLike) -> None:
        write_document(path, "plan", asdict(self))

    @staticmethod
    def load(path: PathLike) -> "Plan":
        """From a plan's file, or from a take's recipe."""
        document = read_document(path, "plan", "recipe")
        if not isinstance(values := document.get("plan", document), dict):
            raise Error(f"{path} holds no plan.")
        plan = Plan.from_dict(values)
        if plan.codes and "planned_for" not in values:
            notices.tell(
                f"{path} does not say which lyrics and numbers its melody was planned for. "
                'If you have changed them, set its "codes" to null.'
            )
        return plan

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "Plan":
        return replace(Plan(""), **given(values, PLAN_FIELDS))


PLAN_FIELDS = [each.name for each in fields(Plan)]


def _digest(values: Sequence[object]) -> str:
    return hashlib.sha256(ascii(list(values)).encode()).hexdigest()[:12]


def _settle(name: str, value: Any) -> Any:
    """The value in its one spelling."""
    if name not in ("caption", "lyrics") and isinstance(value, str) and not value.strip():
        return None
    if name in ("bpm", "time_signature") and isinstance(value, float) and value.is_integer():
        value = int(value)
    if name in _LIMITS:
        return number(name, value, _LIMITS[name])
    if name == "codes":
        return _codes(value)
    if name == "time_signature":
        spellings = {
            f"{n}{end}": n for n in TIME_SIGNATURES for end in ("", "/8" if n == 6 else "/4")
        }
        return spellings[one_of("time signature", str(value), spellings)]
    text = "" if value is None and name == "lyrics" else string(name, value)
    if name == "language":
        code = language_code(text)
        return None if code == "auto" else one_of(name, code, LANGUAGES)
    return _key(text) if name == "key" else _words(name, text)


def _codes(value: Any) -> tuple[int, ...]:
    least, most = (CODES_PER_SECOND * seconds for seconds in (MIN_SECONDS, MAX_SECONDS))
    if not hasattr(value, "__len__") or not least <= len(value) <= most:
        raise Error(f"The plan's codes must be a list of {least} to {most} numbers.")
    return tuple(number("code", code, (int, 0, CODE_COUNT - 1)) for code in value)


def _key(text: str) -> str:
    match = _KEY.fullmatch(" ".join(text.split()))
    if not match:
        raise Error(f"The key must be a note and a mode, such as 'F# minor', not {text!r}.")
    note, accidental, mode = match.groups()
    is_minor = mode == "m" or mode.lower().startswith("min")
    return f"{note.upper()}{accidental.lower()} {'minor' if is_minor else 'major'}"


def _words(name: str, text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise Error(f"There are over {MAX_CHARACTERS:,} characters of {name}, which is too long.")
    check_text(text, name)
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    if name != "lyrics":
        return " ".join(text.split())
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines())
    return re.sub(r"\n{3,}", "\n\n", lines).strip() or INSTRUMENTAL
