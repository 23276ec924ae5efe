"""Speech to text: what `tonearm.load` returns for Whisper."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

from numpy.typing import NDArray

from tonearm.audio.clip import Audio
from tonearm.audio.pauses import at_rate
from tonearm.audio.tracks import parse_number
from tonearm.errors import Error
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.options import given
from tonearm.models.transcription import OPTIONS, TranscriptionRequest
from tonearm.models.whisper.config import RATE
from tonearm.models.whisper.recognizer import Recognizer
from tonearm.runtime.device import memory_errors
from tonearm.runtime.handle import Job
from tonearm.runtime.jobs import POLL_SECONDS
from tonearm.runtime.waits import Steps
from tonearm.tasks import known_text, live_transcription, whisper_alignment
from tonearm.tasks.closable import Closable
from tonearm.tasks.passages import Passage, hear, keeps_language
from tonearm.tasks.transcript import Segment, Transcript, Word
from tonearm.tasks.windows import (
    FRAME_SECONDS,
    Recording,
    Sound,
    Window,
    as_audio,
    pack,
    scored,
    sounds_of,
)

WINDOW_SECONDS = 30
LOOKAHEAD = 2  # Later windows that have a say in a window's language.
Timed = TypeVar("Timed", Segment, Word)
Progress = Callable[[float], None]


class Transcriber(Closable):
    """Its methods take the fields of `TranscriptionRequest` as keyword options.

    `progress` is given the share that is done, and can raise to stop the work.
    """

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        self._model = Recognizer(checkpoint, options)
        self.name, self.languages = checkpoint.name, self._model.config.languages
        self.tokenizer = self._model.tokenizer

    def transcribe(self, audio: Recording, **options: Any) -> Transcript:
        """A path, bytes, a binary file, an `Audio`, or an array at 16 kHz."""
        (transcript,) = self.transcribe_many([audio], **options)
        assert isinstance(transcript, Transcript)
        return transcript

    def transcribe_many(
        self, audios: Iterable[Recording], *, return_errors: bool = False, **options: Any
    ) -> list[Transcript | Error]:
        """In one batch. With `return_errors`, a bad recording gives its error as its result."""
        results = []
        with closing(self.transcribe_each(audios, **options)) as each:
            for result in each:
                if isinstance(result, Error) and not return_errors:
                    raise result
                results.append(result)
        return results

    def transcribe_each(
        self, audios: Iterable[Recording], *, progress: Progress | None = None, **options: Any
    ) -> Generator[Transcript | Error, None, None]:
        """Each recording's transcript or error, in order, as soon as it is known."""
        if isinstance(audios, str | bytes):
            raise Error("Give a list of recordings, or call transcribe for one.")
        return _Batch(self._model, list(audios), self._request(options), progress).transcripts()

    def segments(
        self, audio: Recording, *, progress: Progress | None = None, **options: Any
    ) -> Generator[Segment, None, None]:
        """A transcript's segments as they are made. Closing the generator stops the work."""
        return _Batch(self._model, [audio], self._request(options), progress).segments()

    def listen(
        self, chunks: Iterable[Audio | NDArray[Any]], **options: Any
    ) -> Generator[str, None, None]:
        """Text to append, from audio that is still arriving."""
        options = {"temperature": 0} | given(options, OPTIONS)
        beams = {"beam_size": live_transcription.BEAMS} if options["temperature"] == 0 else {}
        request = self._request(beams | options)
        if request.words:
            raise Error("Live text has no word times; leave that setting out.")
        if request.track:
            raise Error("Live audio is one track; leave that setting out.")
        return live_transcription.listen(self._model, at_rate(map(as_audio, chunks), RATE), request)

    def align(
        self,
        audio: Recording,
        text: str,
        *,
        language: str | None = None,
        track: int | None = None,
        progress: Progress | None = None,
    ) -> Transcript:
        """When each word of `text` is said. A wrong text has a low confidence."""
        request, text = self._request({"language": language}), known_text.checked(text)
        sound = Sound(audio, parse_number(track))
        return whisper_alignment.align(self._model, sound, text, request, progress or _ignore)

    def close(self) -> None:
        self._model.close()

    def _request(self, options: dict[str, Any]) -> TranscriptionRequest:
        request = self._model.accept(TranscriptionRequest.parse(options))
        return replace(request, vad=False) if self._model.is_random else request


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
class _Flight:
    """A window on its way through the model, or with no job, the end of a file."""

    file: _File
    window: Window = field(default_factory=Window)
    job: Job[Passage] | None = None
    has_voted: bool = False


class _Batch:
    """Reads ahead of the model, so that the windows of all its recordings share launches."""

    def __init__(
        self,
        model: Recognizer,
        audios: list[Recording],
        request: TranscriptionRequest,
        progress: Progress | None,
    ) -> None:
        self._model, self._audios, self._request = model, audios, request
        self._progress, self._share = progress or _ignore, 0.0
        self._flights: deque[_Flight] = deque()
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
        flights, depth = self._flights, 2 * self._model.max_batch + LOOKAHEAD
        try:
            for flight in self._take_off():
                flights.append(flight)
                while len(flights) > depth or (len(flights) > LOOKAHEAD and self._is_ready()):
                    yield from self._land()
            while flights:
                yield from self._land()
        finally:
            for flight in flights:
                if flight.job:
                    flight.job.cancel()

    def _take_off(self) -> Iterator[_Flight]:
        for file in self._files():
            blocks = () if file.error else self._reported(self._read(file))
            for window in pack(blocks, WINDOW_SECONDS):
                yield _Flight(file, window, self._start(file, window))
            yield _Flight(file)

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
        return all(not f.job or f.job.is_finished for f in islice(self._flights, LOOKAHEAD + 1))

    def _wait(self, job: Job[Passage]) -> Passage:
        while not job.is_finished:
            self._changed.wait(POLL_SECONDS)
            self._changed.clear()
            self._progress(self._share)
        if job.error:
            raise job.error
        return job.outputs[0]

    def _land(self) -> Iterator[Segment | _File]:
        flight = self._flights[0]
        file, share = flight.file, 1.0
        if flight.job:
            passage = self._in_right_language(flight, self._wait(flight.job))
            if found := passage.segments(self._model.tokenizer):
                for part, heard in passage.parts:
                    file.spoken[heard.language] += len(part)
            for segment in found:
                yield _fitted(segment, file.sound.duration, self._request.words)
            place = int(flight.window.places[-1]) * FRAME_SECONDS
            share = place / max(file.sound.length, file.sound.duration)
        self._flights.popleft()
        track, tracks = file.sound.part
        self._share = (file.index + (track - 1 + share) / tracks) / len(self._audios)
        self._progress(self._share)
        if not flight.job:
            yield file

    def _in_right_language(self, flight: _Flight, passage: Passage) -> Passage:
        """A window that disagrees with the rest of its file is also heard in their language."""
        file = flight.file
        if self._request.language or self._model.is_random:
            return passage
        for other in islice(self._flights, LOOKAHEAD + 1):
            if other.job and other.file is file and not other.has_voted:
                odds, other.has_voted = self._wait(other.job).first.languages, True
                file.votes.update({code: p * len(other.window) for code, p in odds.items()})
        usual = max(file.votes, key=file.votes.__getitem__)
        if passage.first.language not in (usual, file.last_language):
            flight.job = self._start(file, flight.window, usual)
            second = self._wait(flight.job)
            if not keeps_language(passage.first, second.first):
                passage = second
        file.last_language = passage.first.language
        return passage


def _ignore(share: float) -> None:
    pass


def _fitted(segment: Segment, duration: float, has_words: bool) -> Segment:
    """Within the recording, whose last frame was padded."""

    def clipped(timed: Timed) -> Timed:
        return replace(timed, start=min(timed.start, duration), end=min(timed.end, duration))

    words = tuple(map(clipped, segment.words)) if has_words else ()
    return replace(clipped(segment), words=words)
