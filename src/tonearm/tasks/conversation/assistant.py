"""A model that speaks, listens and converses: what `tonearm.load` returns for LFM3-Audio."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.clip import Audio, Samples
from tonearm.audio.decode import name_of, read_chunks
from tonearm.audio.pauses import at_rate, is_silent
from tonearm.audio.tracks import Choice, parse_choice
from tonearm.contracts.chat import MAX_CONTEXT, ChatRequest, Event, chat_text
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.errors import Error, unknown
from tonearm.files import PathLike, user_path
from tonearm.models.lfm3_audio import recognition
from tonearm.models.lfm3_audio.conversation import Conversation
from tonearm.models.lfm3_audio.features import RATE
from tonearm.models.lfm3_audio.prompts import LANGUAGES
from tonearm.options import number, string
from tonearm.tasks.closable import Closable
from tonearm.tasks.speech.speaker import Speaker
from tonearm.text.languages import language_code
from tonearm.transcripts.recording import Recording, Sound, sounds_of
from tonearm.transcripts.transcript import Segment, Transcript
from tonearm.vad import windows
from tonearm.vad.windows import FRAME_SECONDS, Window

Turn = PathLike | bytes | Audio
RECORDING_SUFFIXES = ".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus", ".webm", ".mp4", ".aac"
PIECE_SECONDS, PIECES_AT_ONCE = 30, 64
MAX_TURN_SECONDS = MAX_CONTEXT * 0.08


class Assistant(Speaker):
    def __init__(self, model: PathLike, options: LoadOptions) -> None:
        super().__init__(model, options)
        if not self._checkpoint or self._checkpoint.family != "lfm3_audio":
            raise Error(f"{model} cannot hold a conversation; choose lfm3-audio.")

    @property
    def _model(self) -> Any:
        assert self._checkpoint
        return self._synthesizer(self._checkpoint)

    def chat(self, system: str | None = None, **options: Any) -> "Chat":
        """A new conversation, which takes the fields of `ChatRequest` as keyword options."""
        request = ChatRequest.parse(options | {"system": system})
        return Chat(Conversation(self._model, request))

    def transcribe(
        self,
        audio: Recording,
        *,
        language: str | None = None,
        vad: bool = True,
        track: Choice = None,
        progress: Callable[[float], None] | None = None,
    ) -> Transcript:
        """Speech is cut at pauses, and runs in batches. Without `vad`, all sound is speech."""
        language = language_code(string("language", language or "auto"))
        if language not in ("auto", *LANGUAGES):
            raise unknown("language", language, ["auto", *LANGUAGES])
        sounds = sounds_of(audio, parse_choice(track))
        tracks = [self._transcribe(sound, language, vad, progress) for sound in sounds]
        return Transcript.of_tracks(tracks)

    def _transcribe(
        self,
        sound: Sound,
        language: str,
        vad: bool,
        progress: Callable[[float], None] | None,
    ) -> Transcript:
        segments, (track, tracks) = [], sound.part
        frames = windows.scored(sound.samples(), vad and not self._model.load().is_random)
        pieces = _unbroken(windows.pack(frames, PIECE_SECONDS))
        while batch := list(islice(pieces, PIECES_AT_ONCE)):
            texts = recognition.transcribe(self._model, [p.samples for p in batch], language)
            for piece, text in zip(batch, texts, strict=True):
                start, end = (piece.places[piece.is_voiced][[0, -1]] + [0, 1]) * FRAME_SECONDS
                if text:
                    segments.append(Segment(float(start), min(float(end), sound.duration), text))
            if progress:
                progress((track - 1 + sound.duration / max(sound.length, sound.duration)) / tracks)
        return sound.transcript(segments, None if language == "auto" else language)

    def listen(
        self, chunks: Iterable[Audio], *, language: str | None = None
    ) -> Generator[str, None, None]:
        """English text to append, about once a second, from audio that is still arriving."""
        if language_code(string("language", language or "auto")) not in ("auto", "en"):
            raise Error("LFM3-Audio transcribes live audio only in English; choose whisper.")
        return recognition.listen(self._model, at_rate(chunks, RATE))

    def encode(self, audio: Turn) -> NDArray[np.int32]:
        """The codec's codes for up to a minute of speech, as [frames, codebooks]."""
        return np.asarray(self._model.encode(Audio(_samples(audio, 60, 24_000), 24_000)))


class Chat(Closable):
    """It keeps what it has read between turns, and batches with other conversations."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def send(self, said: Turn | list[Turn]) -> Generator[Event, None, None]:
        """Reply to a string of text, or to a recording: a `Path`, bytes or an `Audio`.

        A list of these is one turn, and its strings are never mistaken for paths.
        A turn that fails leaves the conversation as it was. Closing the generator, or sending
        again, interrupts the reply at what it has given so far.
        """
        if isinstance(said, str) and _names_a_recording(said):
            raise Error(
                f"{said} names a file, but a string is sent as text; "
                "send a recording as a Path, or with --audio or /audio."
            )
        if not (parts := _parts(said)):
            raise Error("There is nothing in the turn to reply to.")
        return self._conversation.send(parts)

    def add(self, said: Turn | list[Turn], reply: str | NDArray[np.int32]) -> None:
        """Put an earlier turn in the history, with its reply as text or as a `last_reply`."""
        self._conversation.add(
            _parts(said), chat_text("reply", reply) if isinstance(reply, str) else reply
        )

    @property
    def last_reply(self) -> NDArray[np.int32]:
        """As the model made it, speech included, with a row for each token or frame."""
        return self._conversation.last_reply()

    @property
    def length(self) -> int:
        """How much of the context the history takes."""
        return self._conversation.length()

    def interrupt(self, heard: float | None = None) -> None:
        """Stop the reply, from any thread, and forget all of it after `heard` seconds of audio.

        A reply is made far faster than it plays, so this also applies to one that is complete.
        """
        self._conversation.interrupt(
            heard if heard is None else number("heard", heard, (float, 0, 1e9))
        )

    def close(self) -> None:
        self._conversation.end()


def _names_a_recording(text: str) -> bool:
    """Such a string is refused rather than read, since it may be a stranger's words."""
    path = text.strip(" '\"")
    return path.lower().endswith(RECORDING_SUFFIXES) and os.path.isfile(user_path(path))  # noqa: PTH113


def _parts(said: Turn | list[Turn]) -> list[str | Samples]:
    parts: list[str | Samples] = []
    for part in said if isinstance(said, list) else [said]:
        if isinstance(part, str):
            parts += filter(None, [chat_text("text", part)])
            continue
        if is_silent(samples := _samples(part, MAX_TURN_SECONDS)):
            raise Error(f"{name_of(part)} is silent, so there is nothing to reply to.")
        parts.append(samples)
    return parts


def _samples(audio: Turn, max_seconds: float, rate: int = RATE) -> Samples:
    chunks = [audio] if isinstance(audio, Audio) else read_chunks(audio, max_seconds)
    return np.concatenate([np.zeros(0, np.float32), *at_rate(chunks, rate)])


def _unbroken(packed: Iterable[Window]) -> Iterator[Window]:
    """Parted again where silence was cut out, since the model gives no times of its own."""
    for window in packed:
        joins = np.flatnonzero(np.diff(window.places) > 1) + 1
        parts = (window[start:stop] for start, stop in pairwise([0, *joins, len(window)]))
        yield from (part for part in parts if part.is_voiced.any())
