"""A model that speaks, listens and converses: what `tonearm.load` returns for LFM3-Audio."""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.clip import Audio, Samples
from tonearm.audio.decode import name_of, read_chunks
from tonearm.audio.pauses import at_rate, cut_at_pauses, is_silent
from tonearm.errors import Error, unknown
from tonearm.files import PathLike
from tonearm.models.catalog import LoadOptions
from tonearm.models.chat import MAX_CONTEXT, ChatRequest, Event, chat_text
from tonearm.models.lfm3_audio import recognition
from tonearm.models.lfm3_audio.conversation import Conversation
from tonearm.models.lfm3_audio.features import RATE
from tonearm.models.lfm3_audio.prompts import LANGUAGES
from tonearm.models.options import number, string
from tonearm.tasks.speech import Speaker
from tonearm.tasks.transcript import Segment, Transcript
from tonearm.text.languages import language_code

Recording = PathLike | bytes | Audio
PIECE_SECONDS, PIECES_AT_ONCE = 30, 64
MAX_SECONDS, MAX_TURN_SECONDS = 24 * 3600, MAX_CONTEXT * 0.08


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

    def transcribe(self, audio: Recording, *, language: str = "auto") -> Transcript:
        """Long audio is cut at pauses, and its pieces run in batches. Silence gives no text."""
        language = language_code(string("language", language))
        if language not in ("auto", *LANGUAGES):
            raise unknown("language", language, ["auto", *LANGUAGES])
        pieces = _timed(cut_at_pauses(_samples(audio, MAX_SECONDS), PIECE_SECONDS * RATE))
        segments = []
        while batch := list(islice(pieces, PIECES_AT_ONCE)):
            texts = recognition.transcribe(
                self._model, [samples for *_, samples in batch], language
            )
            segments += [
                Segment(*piece[:2], text) for piece, text in zip(batch, texts, strict=True) if text
            ]
        return Transcript(segments)

    def listen(self, chunks: Iterable[Audio]) -> Generator[str, None, None]:
        """English text to append, about once a second, from audio that is still arriving."""
        return recognition.listen(self._model, at_rate(chunks, RATE))

    def encode(self, audio: Recording) -> NDArray[np.int32]:
        """The codec's codes for up to a minute of speech, as [frames, codebooks]."""
        samples = np.concatenate([np.zeros(0, np.float32), *_samples(audio, 60, 24_000)])
        return np.asarray(self._model.encode(Audio(samples, 24_000)))


class Chat:
    """It keeps what it has read between turns, and batches with other conversations."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def send(self, said: Recording | list[Recording]) -> Generator[Event, None, None]:
        """Reply to a string of text, or to a recording: a `Path`, bytes or an `Audio`.

        A list of these is one turn.
        A turn that fails leaves the conversation as it was. Closing the generator, or sending
        again, interrupts the reply at what it has given so far.
        """
        if not (parts := _parts(said)):
            raise Error("There is nothing in the turn to reply to.")
        return self._conversation.send(parts)

    def add(self, said: Recording | list[Recording], reply: str | NDArray[np.int32]) -> None:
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
        self.interrupt()
        self._conversation.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _parts(said: Recording | list[Recording]) -> list[str | Samples]:
    parts: list[str | Samples] = []
    for part in said if isinstance(said, list) else [said]:
        if isinstance(part, str):
            parts += filter(None, [chat_text("text", part)])
            continue
        samples = np.concatenate([np.zeros(0, np.float32), *_samples(part, MAX_TURN_SECONDS)])
        if is_silent(samples):
            raise Error(f"{name_of(part)} is silent, so there is nothing to reply to.")
        parts.append(samples)
    return parts


def _samples(audio: Recording, max_seconds: float, rate: int = RATE) -> Iterator[Samples]:
    return at_rate([audio] if isinstance(audio, Audio) else read_chunks(audio, max_seconds), rate)


def _timed(pieces: Iterable[Samples]) -> Iterator[tuple[float, float, Samples]]:
    """The pieces that hold sound, with their start and end."""
    start = 0
    for piece in pieces:
        if not is_silent(piece):
            yield start / RATE, (start + len(piece)) / RATE, piece
        start += len(piece)
