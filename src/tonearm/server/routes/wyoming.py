"""Home Assistant's protocol, for speech and recognition.

An event is a line of JSON, then `data_length` bytes of more JSON, then `payload_length` bytes.
"""

import asyncio
import json
import queue
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
from functools import partial
from typing import Literal

from pydantic import Field

import tonearm
from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.packing import unpack
from tonearm.catalog.published import PIPER_NAME
from tonearm.errors import Error
from tonearm.models.whisper.languages import NAMES
from tonearm.server.errors import Refusal, explain
from tonearm.server.http.bodies import Body, parse, parse_json
from tonearm.server.http.replies import with_notices
from tonearm.server.http.sockets import MAX_UNTRANSCRIBED, Connection, Lane
from tonearm.server.ids import Json, new_id
from tonearm.server.services.open_text import Fragment, OpenText
from tonearm.server.services.speech import SpeechFields, speak
from tonearm.server.services.speech_audio import RATE, packed
from tonearm.server.services.transcription import Hints, listener
from tonearm.server.services.voice_listing import languages_of, list_voices
from tonearm.server.settings import MAX_MESSAGE, MEGABYTE, STALL_SECONDS
from tonearm.server.state.metrics import GONE, log_request
from tonearm.server.state.replica import Replica
from tonearm.server.threads import from_thread

MAX_LINE = MEGABYTE
MAX_UNHEARD = 120  # seconds of audio; past them, the socket is read no further
MAX_TERMS = 2000  # characters, which is more than Whisper reads
CHUNK_BYTES = 4096
SOUND = {"rate": RATE, "width": 2, "channels": 1}
# The request that each event is a part of, as the log and the metrics call it.
ROUTES = {
    "describe": "describe",
    **dict.fromkeys(("transcribe", "audio-start", "audio-chunk", "audio-stop"), "transcribe"),
    **dict.fromkeys(("synthesize", "synthesize-start", "synthesize-chunk"), "synthesize"),
}


class Header(Body):
    type: str
    data: Json = {}  # noqa: RUF012
    data_length: int = Field(default=0, ge=0, le=MAX_LINE)
    payload_length: int = Field(default=0, ge=0, le=MAX_MESSAGE)


class Chunk(Body):
    rate: int = Field(ge=4000, le=192_000)
    width: Literal[2, 3, 4]
    channels: int = Field(ge=1, le=16)


class Transcribe(Body):
    name: str | None = None
    language: str | None = None
    transcript_names: list[str] = []  # noqa: RUF012
    transcript_terms: list[str] = []  # noqa: RUF012


class Voice(Body):
    name: str | None = None
    language: str | None = None
    speaker: str | None = None


class Synthesize(Body):
    text: str = ""
    text_format: Literal["text", "ssml"] = "text"  # The library reads SSML's tags in either.
    voice: Voice = Voice()

    def fields(self) -> SpeechFields:
        voice = self.voice
        model, name = (voice.name, voice.speaker) if voice.speaker else (None, voice.name)
        return SpeechFields(model=model, voice=name, language=voice.language)


async def converse(
    replica: Replica, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    client = _Client(replica, reader, writer)
    with closing(writer), suppress(ConnectionError), notices.collected():
        try:
            with replica.admit("sockets"):
                await client.run()
        except Refusal as refusal:
            await client.send_refusal(refusal, {})


class _Recording:
    """Chunks on their way from the socket to the recogniser's thread."""

    def __init__(self) -> None:
        self._chunks: queue.SimpleQueue[Audio | None] = queue.SimpleQueue()
        self._given = self.taken = 0.0  # seconds
        self._is_abandoned = False

    async def add(self, chunk: Audio) -> None:
        while self._given - self.taken > MAX_UNHEARD and not self._is_abandoned:
            await asyncio.sleep(0.05)
        if len(chunk.samples) and not self._is_abandoned:
            self._given += chunk.duration
            self._chunks.put(chunk)

    def end(self) -> None:
        self._chunks.put(None)

    def abandon(self) -> None:
        self._is_abandoned = True
        self.end()

    def __iter__(self) -> Iterator[Audio]:
        while (chunk := self._chunks.get()) and not self._is_abandoned:
            self.taken += chunk.duration
            yield chunk
        if self._is_abandoned:
            raise Error("The request was cancelled.")


class _Client(Connection):
    def __init__(
        self, replica: Replica, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        super().__init__(replica, new_id("req"))
        self._reader, self._writer = reader, writer
        self.lanes = self._speaking, self._hearing = [Lane(), Lane()]
        self._wish = Transcribe()
        self._recording: _Recording | None = None
        self._text: OpenText | None = None

    async def receive(self) -> Json | None:
        """Bytes that are not an event end the connection, as a web page's request would be."""
        if self._writer.is_closing():
            return None
        try:
            header = parse(Header, parse_json(await self._reader.readuntil()))
            async with asyncio.timeout(STALL_SECONDS):
                data = await self._reader.readexactly(header.data_length)
                payload = await self._reader.readexactly(header.payload_length)
            values = header.data | parse_json(data or "{}")
            return values | {"type": header.type, "payload": payload}
        except Refusal as refusal:
            await self.send_refusal(refusal, {})
        except (EOFError, OSError, asyncio.LimitOverrunError):
            pass
        return None

    async def send_refusal(self, refusal: Refusal, event: Json) -> None:
        await self._refuse(refusal, ROUTES.get(event.get("type", ""), "other"), time.perf_counter())

    async def handle(self, event: Json) -> None:
        """Other events are dropped, as the protocol asks."""
        match event["type"]:
            case "describe":
                async with self._request("describe"):
                    await self._send("info", **await _info(self.replica))
            case "ping":
                await self._send("pong", text=event.get("text"))
            case "transcribe":
                self._wish = parse(Transcribe, event)
            case "audio-start":
                await self._start_recording()
            case "audio-chunk":
                chunk = parse(Chunk, event)
                audio = unpack(event["payload"], "pcm", chunk.rate, chunk.width, chunk.channels)
                await (self._recording or await self._start_recording()).add(audio)
            case "audio-stop":
                (self._recording or await self._start_recording()).end()
                self._recording = None
            # While text streams, a whole copy of it also comes, for servers that cannot stream.
            case "synthesize" if self._text is None:
                wish = parse(Synthesize, event)
                self.replica.check_length(len(wish.text), "text")
                self._speaking.add(partial(self._speak, wish.fields(), wish.text))
            case "synthesize-start":
                self._end_text()
                text = OpenText(self.replica)
                self._speaking.add(partial(self._speak, parse(Synthesize, event).fields(), text))
                self._text = text
            case "synthesize-chunk" if self._text:
                self._text.add(parse(Fragment, event).text)
            case "synthesize-stop":
                self._end_text()

    @asynccontextmanager
    async def _request(self, route: str) -> AsyncIterator[None]:
        started = time.perf_counter()
        try:
            yield
        except (ConnectionError, asyncio.CancelledError):
            self._record(route, GONE, started)
            raise
        except Exception as error:
            await self._refuse(explain(error, self.id), route, started)
        else:
            self._record(route, 200, started)

    async def _refuse(self, refusal: Refusal, route: str, started: float) -> None:
        """It also closes: Home Assistant before August 2026 ignores errors, and would wait."""
        self._record(route, refusal.status, started)
        error = refusal.describe()
        with closing(self._writer):
            await self._send("error", text=error["message"], code=error["code"] or error["type"])

    def _record(self, route: str, status: int, started: float) -> None:
        seconds = time.perf_counter() - started
        self.replica.metrics.count(f"wyoming/{route}", status, seconds)
        log_request(self.id, "WYOMING", route, status, seconds)

    async def _send(self, type: str, payload: bytes = b"", /, **data: object) -> None:
        values = json.dumps(with_notices(data)).encode()
        header = {"type": type, "data_length": len(values), "payload_length": len(payload)}
        if self._writer.is_closing():
            raise ConnectionError
        self._writer.write(b"%s\n%s%s" % (json.dumps(header).encode(), values, payload))
        try:
            await asyncio.wait_for(self._writer.drain(), STALL_SECONDS)
        except TimeoutError:
            self._writer.transport.abort()

    def _end_text(self) -> None:
        if self._text:
            self._text.end()
        self._text = None

    async def _start_recording(self) -> _Recording:
        if self._recording:
            self._recording.end()
        await self._hearing.finish(but=MAX_UNTRANSCRIBED)
        recording, wish = _Recording(), self._wish
        # A prompt's end counts most, and a large home has more names than one can hold.
        terms = ", ".join([*wish.transcript_terms, *wish.transcript_names])[-MAX_TERMS:]
        hints = Hints(model=wish.name, language=wish.language, hotwords=terms)
        self._hearing.add(partial(self._transcribe, hints, recording))
        self._recording, self._wish = recording, Transcribe()
        return recording

    async def _transcribe(self, hints: Hints, recording: _Recording) -> None:
        text, language = "", hints.language
        async with self._request("transcribe"):
            try:
                async with listener(self.replica, hints.model, options := hints.options()) as model:
                    texts = from_thread(model.listen(recording, **options), recording.abandon)
                    await self._send("transcript-start", language=language)
                    async with aclosing(texts):
                        async for added in texts:
                            text += added
                            await self._send("transcript-chunk", text=text)
            finally:
                recording.abandon()
                self.replica.metrics.heard.inc(recording.taken)
            await self._send("transcript", text=text, language=language)
            await self._send("transcript-stop")

    async def _speak(self, fields: SpeechFields, text: str | AsyncIterable[str]) -> None:
        has_started, blocks = False, packed(speak(self.replica, fields, text), "pcm", RATE)
        async with self._request("synthesize"), aclosing(blocks):
            async for block in blocks:
                if not has_started:
                    await self._send("audio-start", **SOUND)
                has_started = True
                for start in range(0, len(block), CHUNK_BYTES):
                    await self._send("audio-chunk", block[start : start + CHUNK_BYTES], **SOUND)
            await self._send("audio-stop")
            if not isinstance(text, str):
                await self._send("synthesize-stopped")


async def _info(replica: Replica) -> Json:
    voices, cloned = [], None
    for voice in await list_voices(replica, None):
        if voice["type"] == "stock":
            continue
        if match := PIPER_NAME.fullmatch(voice["id"]):  # Its config may not be on disk yet.
            languages = [f"{match[1]}_{match[2]}"]
        elif voice["type"] == "built_in":
            languages = await languages_of(replica, None, voice["id"])
        else:  # One model clones all the saved voices, so one of them tells for the rest.
            cloned = await languages_of(replica, None, voice["id"]) if cloned is None else cloned
            languages = cloned
        if languages:
            voices.append(_entry(voice["id"], languages=languages))
    model = replica.model_names.find(None, "transcription")
    models = [_entry(model.name, languages=["en"] if model.name.endswith(".en") else list(NAMES))]
    return {
        "asr": [_entry("tonearm", models=models, supports_transcript_streaming=True)],
        "tts": [_entry("tonearm", voices=voices, supports_synthesize_streaming=True)],
    }


def _entry(name: str, **facts: object) -> Json:
    about = {"name": name, "description": name, "version": tonearm.__version__, "installed": True}
    return about | {"attribution": {"name": "tonearm", "url": ""}, **facts}
