"""Where each piece lies in the book, to the sample, and the samples themselves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import log10

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.audio.encode import AAC_FRAME
from tonearm.audio.loudness import levelled
from tonearm.audio.tempo import Tempo
from tonearm.tasks.narration.plan import BookPiece, Chapters
from tonearm.tasks.narration.store import Record, Store

SECTION_SIZE = 3600  # bytes of text, about four minutes
# In dB. Shops want an RMS of -23 to -18 and peaks under -3, and lossy codecs overshoot a little.
LOUDNESS, QUIETEST, LOUDEST, PEAK = -20, -21, -12, -4.8
LEAD, TAIL = 0.75, 2.0  # seconds of silence around a chapter


@dataclass(frozen=True)
class Section:
    """A few minutes of a chapter, which can be levelled and encoded apart from the rest."""

    lines: Sequence[BookPiece]
    is_first: bool
    is_last: bool


@dataclass(frozen=True)
class Layout:
    """Of a section, in samples. It begins and ends in silence, and fills whole AAC frames."""

    rate: int
    speed: float
    spans: list[tuple[Record, int, int]]  # each piece, with its start and stop
    length: int

    def samples(self, store: Store) -> Iterator[Samples]:
        # Every piece is equally loud, and louder only where pauses would leave the whole too quiet.
        spoken = sum(stop - start for _, start, stop in self.spans)
        loudness = np.clip(QUIETEST - 10 * log10(spoken / self.length), LOUDNESS, LOUDEST)
        place = 0
        for record, start, stop in self.spans:
            speech = store.audio(record).resample(self.rate).samples
            if self.speed != 1:
                tempo = Tempo(self.speed, self.rate)
                speech = np.concatenate([tempo.push(speech), tempo.flush()])
            speech = levelled(speech[: stop - start], self.rate, float(loudness), PEAK)
            yield from self._silence(start - place)
            yield speech
            place = start + len(speech)
        yield from self._silence(self.length - place)

    def _silence(self, count: int) -> Iterator[Samples]:
        for start in range(0, count, self.rate):
            yield np.zeros(min(self.rate, count - start), np.float32)


def _sections(lines: Sequence[BookPiece]) -> list[Section]:
    cuts, size = [0], 0
    for index, line in enumerate(lines):
        if size > SECTION_SIZE * (1 if line.piece.pause else 2):
            cuts.append(index)
            size = 0
        size += len(line.piece.text.encode())
    stops = [*cuts[1:], len(lines)]
    return [Section(lines[a:b], not a, b == len(lines)) for a, b in zip(cuts, stops, strict=True)]


class Timeline:
    def __init__(
        self, chapters: Chapters, records: Mapping[str, Record], rate: int, speed: float
    ) -> None:
        self.titles = [title for title, _ in chapters]
        self.sections = [_sections(lines) for _, lines in chapters]
        self._records, self._rate, self._speed = records, rate, speed

    def times(self) -> Iterator[tuple[float, float, list[tuple[float, float]]]]:
        """In seconds: each chapter's start and end, and those of each of its lines."""
        place, rate = 0, self._rate
        for chapter in self.sections:
            start, lines = place, list[tuple[float, float]]()
            for layout in map(self.lay_out, chapter):
                lines += [((place + a) / rate, (place + b) / rate) for _, a, b in layout.spans]
                place += layout.length
            yield start / rate, place / rate, lines

    def lay_out(self, section: Section) -> Layout:
        rate, speed = self._rate, self._speed
        records = [self._records[line.key] for line in section.lines]
        lengths = [max(1, round(record.length * rate / record.rate / speed)) for record in records]
        # A chapter of a few words gets shorter silences, or it could not be loud enough.
        is_whole = section.is_first and section.is_last
        scale = min(1, sum(lengths) / rate / (2 * (LEAD + TAIL))) if is_whole else 1
        spans, place = list[tuple[Record, int, int]](), 0
        for line, record, length in zip(section.lines, records, lengths, strict=True):
            pause = line.piece.pause * (1 if line.piece.is_pause_given else scale / speed)
            if not spans:
                pause = max(pause, LEAD * scale * section.is_first, AAC_FRAME / rate)
            start = place + round(pause * rate)
            spans.append((record, start, place := start + length))
        tail = max(section.lines[-1].piece.rest, TAIL * scale * section.is_last, AAC_FRAME / rate)
        end = place + round(tail * rate)
        return Layout(rate, speed, spans, end + -end % AAC_FRAME)
