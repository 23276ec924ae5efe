"""Transcribing whole recordings: windows of 30 seconds, batched across files."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

from tonearm.contracts.transcription import TranscriptionRequest
from tonearm.errors import Error
from tonearm.models.whisper.recognizer import Recognizer
from tonearm.models.whisper.retries import Passage, hear, keeps_language
from tonearm.runtime.device import memory_errors
from tonearm.runtime.job import Job
from tonearm.runtime.job_group import POLL_SECONDS
from tonearm.runtime.waits import Steps
from tonearm.transcripts.recording import Recording, Sound, sounds_of
from tonearm.transcripts.transcript import Segment, Transcript, Word
from tonearm.vad.windows import FRAME_SECONDS, Window, pack, scored

WINDOW_SECONDS = 30
LOOKAHEAD = 2  # Later windows that have a say in a window's language.
Timed = TypeVar("Timed", Segment, Word)
Progress = Callable[[float], None]


@dataclass(eq=False)
class _File:
    """One track of a recording."""

    index: int
    sound: Sound
    error: Error | None = None
    votes: Counter[str] = field(default_factory=Counter)  # Frames, shared out by the odds.
    spoken: Counter[str] = field(default_factory=Counter)  # Frames, as they were transcribed.
    last_language: str | None = None

    @property
    def language(self) -> str | None:
        return max(self.spoken, key=self.spoken.__getitem__, default=None)


@dataclass(eq=False)
class _PendingWindow:
    """A window on its way through the model, or with no job, the end of a file."""

    file: _File
    window: Window = field(default_factory=Window)
    job: Job[Passage] | None = None
    has_voted: bool = False


class LongForm:
    """Reads ahead of the model, so that the windows of all its recordings share launches."""

    def __init__(
        self,
        model: Recognizer,
        audios: list[Recording],
        request: TranscriptionRequest,
        progress: Progress | None,
    ) -> None:
        self._model, self._audios, self._request = model, audios, request
        self._progress, self._share = progress or ignore_progress, 0.0
        self._queue: deque[_PendingWindow] = deque()
        self._changed = threading.Event()

    def transcripts(self) -> Generator[Transcript | Error, None, None]:
        found, tracks, error = list[Segment](), list[Transcript](), None
        with closing(self._run()) as events:
            for event in events:
                if isinstance(event, Segment):
                    found.append(event)
                    continue
                error = error or event.error
                own = Transcript(()) if error else event.sound.transcript(found, event.language)
                found, tracks = [], [*tracks, own]
                if len(tracks) == event.sound.part[1]:
                    yield error or Transcript.of_tracks(tracks)
                    tracks, error = [], None

    def segments(self) -> Generator[Segment, None, None]:
        if self._request.track == "all":  # Their order is known only after the last track.
            (transcript,) = self.transcripts()
            if isinstance(transcript, Error):
                raise transcript
            yield from transcript.segments
            return
        with closing(self._run()) as events:
            for event in events:
                if isinstance(event, Segment):
                    yield event
                elif event.error:
                    raise event.error
                elif not event.language:
                    event.sound.tell_of_no_speech()

    def _run(self) -> Generator[Segment | _File, None, None]:
        """Each file's segments, and then the file."""
        queue, depth = self._queue, 2 * self._model.max_batch + LOOKAHEAD
        try:
            for pending in self._submitted():
                queue.append(pending)
                while len(queue) > depth or (len(queue) > LOOKAHEAD and self._is_ready()):
                    yield from self._collect()
            while queue:
                yield from self._collect()
        finally:
            for pending in queue:
                if pending.job:
                    pending.job.cancel()

    def _submitted(self) -> Iterator[_PendingWindow]:
        for file in self._files():
            blocks = () if file.error else self._reported(self._read(file))
            for window in pack(blocks, WINDOW_SECONDS):
                yield _PendingWindow(file, window, self._start(file, window))
            yield _PendingWindow(file)

    def _files(self) -> Iterator[_File]:
        for index, audio in enumerate(self._audios):
            try:
                yield from (_File(index, sound) for sound in sounds_of(audio, self._request.track))
            except Error as error:
                yield _File(index, Sound(audio), error)

    def _read(self, file: _File) -> Iterator[Window]:
        try:
            yield from scored(file.sound.samples(), self._request.vad)
        except Error as error:
            file.error = error

    def _reported(self, blocks: Iterable[Window]) -> Iterator[Window]:
        """Apart from `_read`, because what `progress` raises is not the file's error."""
        for block in blocks:
            self._progress(self._share)
            yield block

    def _start(self, file: _File, window: Window, language: str | None = None) -> Job[Passage]:
        seconds = max(file.sound.length, file.sound.duration) * len(self._audios)
        job = Job[Passage](self._changed.set, size=seconds)

        def steps() -> Steps:
            with memory_errors(self._model.device):
                job.emit((yield from hear(self._model, window, self._request, language)))

        self._model.jobs.submit([(job, steps())])
        return job

    def _is_ready(self) -> bool:
        return all(not f.job or f.job.is_finished for f in islice(self._queue, LOOKAHEAD + 1))

    def _wait(self, job: Job[Passage]) -> Passage:
        while not job.is_finished:
            self._changed.wait(POLL_SECONDS)
            self._changed.clear()
            self._progress(self._share)
        if job.error:
            raise job.error
        return job.outputs[0]

    def _collect(self) -> Iterator[Segment | _File]:
        pending = self._queue[0]
        file, share = pending.file, 1.0
        if pending.job:
            passage = self._in_right_language(pending, self._wait(pending.job))
            if found := passage.segments(self._model.tokenizer):
                for part, heard in passage.parts:
                    file.spoken[heard.language] += len(part)
            for segment in found:
                yield _fitted(segment, file.sound.duration, self._request.words)
            place = int(pending.window.places[-1]) * FRAME_SECONDS
            share = place / max(file.sound.length, file.sound.duration)
        self._queue.popleft()
        track, tracks = file.sound.part
        self._share = (file.index + (track - 1 + share) / tracks) / len(self._audios)
        self._progress(self._share)
        if not pending.job:
            yield file

    def _in_right_language(self, pending: _PendingWindow, passage: Passage) -> Passage:
        """A window that disagrees with the rest of its file is also heard in their language."""
        file = pending.file
        if self._request.language or self._model.is_random:
            return passage
        for other in islice(self._queue, LOOKAHEAD + 1):
            if other.job and other.file is file and not other.has_voted:
                odds, other.has_voted = self._wait(other.job).first.languages, True
                file.votes.update({code: p * len(other.window) for code, p in odds.items()})
        usual = max(file.votes, key=file.votes.__getitem__)
        if passage.first.language not in (usual, file.last_language):
            pending.job = self._start(file, pending.window, usual)
            second = self._wait(pending.job)
            if not keeps_language(passage.first, second.first):
                passage = second
        file.last_language = passage.first.language
        return passage


def ignore_progress(share: float) -> None:
    pass


def _fitted(segment: Segment, duration: float, has_words: bool) -> Segment:
    """Within the recording, whose last frame was padded."""

    def clipped(timed: Timed) -> Timed:
        return replace(timed, start=min(timed.start, duration), end=min(timed.end, duration))

    words = tuple(map(clipped, segment.words)) if has_words else ()
    return replace(clipped(segment), words=words)
