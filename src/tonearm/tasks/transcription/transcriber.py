"""Speech to text: what `tonearm.load` returns for Whisper."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from tonearm.audio.clip import Audio
from tonearm.audio.pauses import at_rate
from tonearm.audio.tracks import parse_number
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.transcription import OPTIONS, TranscriptionRequest
from tonearm.errors import Error
from tonearm.models.whisper import alignment, live
from tonearm.models.whisper.config import RATE
from tonearm.models.whisper.long_form import LongForm, Progress, ignore_progress
from tonearm.models.whisper.recognizer import Recognizer
from tonearm.options import given
from tonearm.tasks.closable import Closable
from tonearm.transcripts import known_text
from tonearm.transcripts.recording import Recording, Sound, as_audio
from tonearm.transcripts.transcript import Segment, Transcript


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
        return LongForm(self._model, list(audios), self._request(options), progress).transcripts()

    def segments(
        self, audio: Recording, *, progress: Progress | None = None, **options: Any
    ) -> Generator[Segment, None, None]:
        """A transcript's segments as they are made. Closing the generator stops the work."""
        return LongForm(self._model, [audio], self._request(options), progress).segments()

    def listen(
        self, chunks: Iterable[Audio | NDArray[Any]], **options: Any
    ) -> Generator[str, None, None]:
        """Text to append, from audio that is still arriving."""
        options = {"temperature": 0} | given(options, OPTIONS)
        beams = {"beam_size": live.BEAMS} if options["temperature"] == 0 else {}
        request = self._request(beams | options)
        if request.words:
            raise Error("Live text has no word times; leave that setting out.")
        if request.track:
            raise Error("Live audio is one track; leave that setting out.")
        return live.listen(self._model, at_rate(map(as_audio, chunks), RATE), request)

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
        return alignment.align(self._model, sound, text, request, progress or ignore_progress)

    def close(self) -> None:
        self._model.close()

    def _request(self, options: dict[str, Any]) -> TranscriptionRequest:
        request = self._model.accept(TranscriptionRequest.parse(options))
        return replace(request, vad=False) if self._model.is_random else request
