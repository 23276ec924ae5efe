"""What was said and when, and the files that it is written to."""

import html
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tonearm.audio.words import Word as Word
from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.options import number, one_of
from tonearm.outputs import Outputs
from tonearm.transcripts.cues import Cue, Limits, Timed, join, one_line, readable_cues

SUBTITLES = ("srt", "vtt")
FORMATS = ("txt", *SUBTITLES, "json")
JSON_VERSION = 1
# SRT has no escapes, so an invisible joiner keeps text from reading as a tag or a timing line.
_SRT_SYNTAX = re.compile(r"[<{]|--(?=>)")


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    words: Sequence[Word] = ()
    language: str | None = None  # where a recording mixes languages
    track: int | None = field(default=None, kw_only=True)  # where several were transcribed


@dataclass(frozen=True)
class Transcript:
    segments: Sequence[Segment]
    language: str | None = None
    duration: float | None = None  # of the recording
    notices: Sequence[str] = field(default=(), compare=False)  # what was said of the input
    # The file that it was made from, which `save` will not write over.
    source: Path | None = field(default=None, compare=False, repr=False)

    @staticmethod
    def of_tracks(parts: Sequence["Transcript"]) -> "Transcript":
        """From one for each of a recording's sound tracks, in order of time."""
        if len(parts) == 1:
            return parts[0]
        segments = [replace(s, track=n) for n, part in enumerate(parts, 1) for s in part.segments]
        lengths = Counter[str | None]()
        for part in parts:
            lengths[part.language] += len(part.text)
        return Transcript(
            sorted(segments, key=lambda segment: segment.start),
            max(lengths, key=lengths.__getitem__),
            max(part.duration or 0 for part in parts),
            tuple(notice for part in parts for notice in part.notices),
            parts[0].source,
        )

    @property
    def text(self) -> str:
        return join(segment.text for segment in self.segments)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    @property
    def confidence(self) -> float | None:
        """The mean of its words', if it has word times."""
        words = self.words
        return sum(word.confidence for word in words) / len(words) if words else None

    def cues(self, width: int = 42, lines: int = 2, seconds: float = 7) -> list[Cue]:
        """Subtitles within these limits, broken at phrases, and in order.

        They overlap only where two tracks speak at once.
        A Chinese, Japanese or Korean character takes two of a line's `width`.
        """
        limits = Limits(
            number("width", width, (int, 4, 200)),
            number("lines", lines, (int, 1, 2)),
            number("seconds", seconds, (float, 1, 3600)),
        )
        tracks: dict[int | None, list[Iterator[Timed]]] = {}
        for segment in self.segments:
            tracks.setdefault(segment.track, []).append(_spaced_words(segment))
        cues = (c for own in tracks.values() for c in readable_cues(own, limits, self.duration))
        return sorted(cues, key=lambda cue: cue.start)

    def render(self, format: str = "txt", **limits: Any) -> str:
        """As txt, srt, vtt or json. The subtitle formats take the limits of `cues`."""
        format = one_of("format", format, FORMATS)
        if format == "srt":
            return "".join(_srt(n, cue) for n, cue in enumerate(self.cues(**limits), 1))
        if format == "vtt":
            return "WEBVTT\n\n" + "".join(map(_vtt, self.cues(**limits)))
        if limits:
            raise Error(f"The {next(iter(limits))} setting is for srt and vtt, not {format}.")
        if format == "json":
            return self._json()
        return "".join(f"{line}\n" for s in self.segments if (line := one_line(s.text)))

    def save(self, path: PathLike, format: str | None = None, **limits: Any) -> None:
        """Write UTF-8, in the format that the extension names unless `format` does."""
        data = self.encode(format or format_of(path), **limits)
        outputs = Outputs([self.source])
        outputs.typed(path)
        with outputs.write(path) as file:
            file.write(data)

    def encode(self, format: str = "txt", **limits: Any) -> bytes:
        """`render`, as the UTF-8 that `save` writes."""
        return self.render(format, **limits).encode(errors="backslashreplace")

    def _json(self) -> str:
        segments = [asdict(segment, dict_factory=_rounded) for segment in self.segments]
        names = ("language", "duration", "confidence", "text")
        summary = _rounded([(name, getattr(self, name)) for name in names])
        document = {"format": "tonearm transcript", "version": JSON_VERSION, **summary}
        return json.dumps(document | {"segments": segments}, indent=2, ensure_ascii=False) + "\n"


def format_of(path: PathLike) -> str:
    format = Path(path).suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise Error(f"Cannot tell the format of {path}; end it in .{', .'.join(FORMATS)}.")
    return format


def _rounded(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: round(float(value), 3) if name != "track" and hasattr(value, "__float__") else value
        for name, value in fields
        if name != "track" or value
    }


def _spaced_words(segment: Segment) -> Iterator[Timed]:
    """Each with the space before it in the segment's text, if there is one."""
    text, place = one_line(segment.text), 0
    if not segment.words:
        yield Timed(segment.start, segment.end, text)
    for word in segment.words:
        spelling = one_line(word.text)
        is_joined = text.startswith(spelling, place)
        place += len(spelling) + (not is_joined)
        yield Timed(word.start, word.end, spelling if is_joined else f" {spelling}")


def _srt(index: int, cue: Cue) -> str:
    text = _SRT_SYNTAX.sub("\\g<0>\u2060", cue.text)
    return f"{index}\n{_timing(cue).replace('.', ',')}\n{text}\n\n"


def _vtt(cue: Cue) -> str:
    return f"{_timing(cue)}\n{html.escape(cue.text, quote=False)}\n\n"


def _timing(cue: Cue) -> str:
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"
        for ms in (round(cue.start * 1000), round(cue.end * 1000))
    )
