"""Speech from text: `tonearm.load` and the model that it returns."""

import os
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from weakref import WeakSet

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.encode import open_output
from tonearm.audio.words import Doubt, Word, retimed
from tonearm.catalog.published import QWEN_SERIES
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import SpeechRequest, Synthesizer, VoiceSource
from tonearm.errors import Error, check_usable
from tonearm.files import PathLike
from tonearm.options import refuse
from tonearm.outputs import Outputs
from tonearm.tasks import choice
from tonearm.tasks.closable import Closable
from tonearm.tasks.speech import voices
from tonearm.tasks.speech.designed_voice import prepare_designed
from tonearm.tasks.speech.listeners import Listeners
from tonearm.tasks.speech.roles import Role
from tonearm.tasks.speech.spoken_words import transcript_of
from tonearm.tasks.speech.utterance import Progress, Utterance
from tonearm.text.pieces import Piece
from tonearm.text.script import NARRATOR

Text = str | Iterable[str]


class Speaker(Closable):
    """Safe to share: calls from several threads or tasks run in the same batches.

    Every method takes the fields of `SpeechRequest` as keyword options, and two more. `check` is
    False, True for the device's default Whisper, a Whisper's name, or a loaded one; by default,
    whole speech is checked if its model can skip words. `aligner` names the model that times
    `words`, or is a loaded one.
    """

    def __init__(self, model: PathLike | None, options: LoadOptions) -> None:
        refuse(options, "A speech model", "planner", "lora", "lora_strength")
        self._options = options
        self._synthesizers: dict[Checkpoint, Synthesizer] = {}
        self._listeners = Listeners(options.device)
        self._lock = threading.Lock()
        self._utterances: WeakSet[Utterance] = WeakSet()
        self._is_closed, self._process = False, os.getpid()
        self._is_loaded = False
        name = model.strip().lower() if isinstance(model, str) else None
        self._series = name if name in QWEN_SERIES else None
        self._checkpoint = None if model is None or self._series else resolve(model)
        if self._checkpoint and self._checkpoint.family == "ace_step":
            raise Error(f"{model} makes music and does not speak; use it with compose.")
        if self._checkpoint and self._checkpoint.family in ("whisper", "wav2vec2"):
            raise Error(f"{model} listens and does not speak; use it with transcribe or align.")

    def load(self) -> None:
        """Fetch and read the checkpoint now. A series' is known only from a request."""
        if self._checkpoint:
            self._synthesizer(self._checkpoint).load()
            self._is_loaded = True
        elif self._series:  # Fail now on a device or a precision that cannot be had.
            self._synthesizer(resolve(self._series))

    def warm_up(self) -> None:
        """On a GPU, prepare every size of batch now, so that no stream stalls as others join it.

        It takes some seconds, and is for the checkpoint that a plain request gets.
        """
        self._synthesizer(self._checkpoint_for(SpeechRequest())).warm_up()

    @property
    def voices(self) -> list[str]:
        """The built-in ones of the checkpoint that a plain request gets. No weights are read."""
        return list(self._synthesizer(self._checkpoint_for(SpeechRequest())).voices)

    @property
    def language(self) -> str:
        """The one that that checkpoint speaks, or "auto" if it speaks several."""
        return self._synthesizer(self._checkpoint_for(SpeechRequest())).language

    @property
    def voice_source(self) -> VoiceSource:
        """Whether that checkpoint has "preset" voices, or needs a "description" or "reference"."""
        return self._synthesizer(self._checkpoint_for(SpeechRequest())).voice_source

    @property
    def is_one_checkpoint(self) -> bool:
        """Otherwise each request gets the checkpoint that it needs."""
        return self._checkpoint is not None

    def preview(self, text: str, **options: Any) -> list[Piece]:
        """What `speak` would give the model: each piece's `text`, `pause` and `speaker`."""
        return self._begin([text], options, is_streamed=False).pieces

    def phonemes(self, text: str, **options: Any) -> list[str]:
        """What Piper or Kokoro is really given for each piece of `preview`."""
        utterance = self._begin([text], options, is_streamed=False)
        return [utterance.roles[piece.speaker].phonemes(piece) for piece in utterance.pieces]

    def speak(self, text: Text, *, progress: Progress | None = None, **options: Any) -> Audio:
        """The whole of the speech. `progress` is told the share of the text that is done."""
        chunks = self._utter(text, options, is_streamed=False).chunks(progress)
        return _whole([chunk for _, chunk in chunks])

    def speak_many(
        self,
        texts: Iterable[str],
        *,
        return_errors: bool = False,
        progress: Progress | None = None,
        **options: Any,
    ) -> list[Any]:
        """An `Audio` for each text, made in batches.

        With `return_errors`, a text that fails gives its `Error` in its place and raises nothing.
        """
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise Error("speak_many takes a list of texts; use speak for one.")
        texts = list(texts)
        utterance = self._begin(texts, options, is_streamed=False, keeps_going=return_errors)
        chunks: list[list[Audio]] = [[] for _ in texts]
        for index, chunk in utterance.chunks(progress):
            chunks[index].append(chunk)
        # Each text's chunks are let go as they are joined, so the audio is never held twice.
        chunks.reverse()
        results = (_whole(chunks.pop()) for _ in texts)
        return [utterance.errors.get(index, audio) for index, audio in enumerate(results)]

    def speak_to(
        self,
        output: PathLike | BinaryIO,
        text: Text,
        *,
        subtitles: PathLike | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> list[Doubt]:
        """Write speech as it is made, so that memory does not grow with it. Returns its doubts.

        A path gets the format of its extension, and appears only when it is whole. An open file
        gets WAV, streamed if it is a pipe. `subtitles` is an .srt, .vtt or .json file.
        """
        inputs = SpeechRequest.parse({n: options.get(n) for n in ("voice", "cast")}).recordings
        inputs += self._checkpoint.user_files() if self._checkpoint else []
        # A text that is not a string may be an open file.
        outputs = Outputs(inputs if isinstance(text, str) else [*inputs, text])
        if isinstance(output, str | os.PathLike):
            outputs.typed(output)
        if subtitles is not None:
            _check_subtitles(subtitles)
            outputs.typed(subtitles)
            options["words"] = True
        is_pipe = not isinstance(output, str | os.PathLike) and not output.seekable()
        chunks = self._utter(text, options, is_streamed=is_pipe).chunks(progress)
        words, doubts, seconds = list[Word](), list[Doubt](), 0.0
        with open_output(output) as encoder, closing(chunks):
            for _, chunk in chunks:
                encoder.write(chunk.samples, chunk.rate)
                words += retimed(chunk.words, seconds)
                doubts += retimed(chunk.doubts, seconds)
                seconds += chunk.duration
        if subtitles is not None:
            transcript_of(words, seconds).save(subtitles)
        return doubts

    def stream(
        self, text: Text, *, progress: Progress | None = None, **options: Any
    ) -> Generator[Audio, None, None]:
        """Chunks of speech as soon as they exist. Closing the generator stops the work."""
        return _audio(self._utter(text, options, is_streamed=True).chunks(progress))

    def astream(
        self,
        text: Text | AsyncIterable[str],
        *,
        eager: bool = True,
        progress: Progress | None = None,
        **options: Any,
    ) -> AsyncGenerator[Audio, None]:
        """`stream` for an event loop. The text may also come from an async iterator.

        If not `eager`, it works as `speak` does: the first chunk comes later, and the last sooner.
        """
        return self._utter(text, options, eager, Iterable | AsyncIterable).async_chunks(progress)

    def roles(self, request: SpeechRequest, sample: str = "") -> dict[str, Role]:
        """The narrator's, and each of the cast's, checked as far as can be without weights."""
        roles = self._roles(request, sample)
        roles[NARRATOR].check_language(sample)
        return roles

    def close(self) -> None:
        """Stop all requests, and give back weights, graphs and pools."""
        with self._lock:
            self._is_closed = True
            for utterance in self._utterances:
                utterance.abort(Error("The model is closed."))
            while self._synthesizers:
                self._synthesizers.popitem()[1].close()
        self._listeners.close()

    def _roles(self, request: SpeechRequest, sample: str) -> dict[str, Role]:
        wishes = {NARRATOR: request}
        for speaker, voice in (request.cast or {}).items():
            style = request.style if speaker == NARRATOR else None
            wishes[speaker] = replace(request, voice=voice, style=style)
        roles = {}
        for speaker, named in wishes.items():
            wish = replace(named, voice=voices.resolve(named.voice))
            checkpoint = self._checkpoint_for(wish, sample)
            model = self._synthesizer(checkpoint)
            roles[speaker] = Role(checkpoint, self._options, model, wish, model.check(wish))
        return roles

    def _utter(
        self, text: Any, options: dict[str, Any], is_streamed: bool, iterators: Any = Iterable
    ) -> Utterance:
        if isinstance(text, iterators) and not isinstance(text, str | bytes):
            return self._begin([], options, is_streamed, fragments=text)
        return self._begin([text], options, is_streamed)

    def _begin(
        self, texts: list[Any], options: dict[str, Any], is_streamed: bool, **how: Any
    ) -> Utterance:
        """Check all that can be checked before a model is downloaded or loaded."""
        check, aligner = options.pop("check", None), options.pop("aligner", None)
        request = SpeechRequest.parse(options)
        if request.cast and "fragments" in how:
            raise Error("A cast needs the whole script at once, not text that is still arriving.")
        sample = " ".join(text[:10_000] for text in texts[:100] if isinstance(text, str))
        roles = self._roles(request, sample)
        listening = self._listeners.plan(roles, check, aligner, is_streamed, sample)
        utterance = Utterance(roles, texts, is_streamed, listening=listening, **how)
        narrator = roles[NARRATOR]
        is_ready = self._is_loaded and narrator.is_built_in
        utterance.may_block = len(roles) > 1 or bool(listening) or not is_ready
        is_designed = narrator.is_designed and not request.max_frames
        if is_designed and (len(pieces := utterance.pieces) > 1 or "fragments" in how):
            if self._checkpoint:
                notices.tell(
                    "This checkpoint designs each paragraph's voice anew; "
                    "choose the model qwen3-tts to keep one voice throughout."
                )
            else:
                base = resolve(narrator.checkpoint.name.replace("voicedesign", "base"))
                cloner = self._synthesizer(base)
                utterance.prepare = partial(prepare_designed, narrator, cloner, pieces, listening)
        with self._lock:
            self._utterances.add(utterance)
        return utterance

    def _checkpoint_for(self, request: SpeechRequest, sample: str = "") -> Checkpoint:
        if self._series:
            return choice.variant_for(self._series, request)
        return self._checkpoint or choice.default_for(request, self._options, sample)

    def _synthesizer(self, checkpoint: Checkpoint) -> Synthesizer:
        with self._lock:
            check_usable(self._is_closed, self._process)
            if checkpoint not in self._synthesizers:
                family = checkpoint.module("synthesizer")
                self._synthesizers[checkpoint] = family.Synthesizer(checkpoint, self._options)
            return self._synthesizers[checkpoint]


def _audio(chunks: Generator[tuple[int, Audio], None, None]) -> Generator[Audio, None, None]:
    with closing(chunks):
        for _, chunk in chunks:
            yield chunk


def _whole(chunks: list[Audio]) -> Audio:
    return chunks[0] if len(chunks) == 1 else Audio.join(chunks)


def _check_subtitles(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".srt", ".vtt", ".json"):
        raise Error(f"Subtitles are a file that ends in .srt, .vtt or .json, not {path}.")
