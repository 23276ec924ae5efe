"""A socket that takes text while it is being written, and gives audio. The messages are
vLLM-Omni's: each text, up to its `input.done`, becomes one stream.
"""

from contextlib import aclosing
from functools import partial

from fastapi import APIRouter, WebSocket

from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import parse
from tonearm.server.http.sockets import Socket
from tonearm.server.ids import Json
from tonearm.server.services.open_text import Fragment, OpenText
from tonearm.server.services.speech import check, speak
from tonearm.server.services.speech_audio import AudioFormat, Meter, SpeechFormat, packed

router = APIRouter()


class Config(SpeechFormat):
    response_format: AudioFormat = "pcm"


@router.websocket("/v1/audio/speech/stream")
async def stream_speech(websocket: WebSocket) -> None:
    await websocket.accept()
    await _Session(websocket).run()


class _Session(Socket):
    def __init__(self, websocket: WebSocket) -> None:
        super().__init__(websocket)
        self._config = Config()
        self._text: OpenText | None = None

    async def handle(self, event: Json) -> None:
        match event.get("type"):
            case "session.config":
                config = parse(Config, event)
                await check(self.replica, config)
                self._config = config
            case "input.text":
                fragment, text = parse(Fragment, event).text, self._text or OpenText(self.replica)
                text.add(fragment)
                if self._text is None:
                    self.lanes[0].add(partial(self._speak, self._config, text))
                self._text = text
            case "input.done" if self._text is None:
                raise Refusal("There is no text to speak.")
            case "input.done":
                self._end_text()
            case "input.cancel":
                self._end_text()
                await self.lanes[0].cancel()
                await self.send("session.done", cancelled=True)
            case "session.close":
                self._end_text()
                self.is_closing = True
            case other:
                kinds = "session.config, input.text, input.done, input.cancel or session.close"
                raise Refusal(f"Unknown message type {other!r}; send {kinds}.", param="type")

    async def send_refusal(self, refusal: Refusal, event: Json) -> None:
        await self.send("error", message=refusal.describe()["message"], error=refusal.describe())

    def _end_text(self) -> None:
        if self._text:
            self._text.end()
        self._text = None

    async def _speak(self, config: Config, text: OpenText) -> None:
        format, rate, size, has_failed = config.response_format, config.sample_rate, 0, False
        await self.send("audio.start", sentence_index=0, format=format, sample_rate=rate)
        meter = Meter()
        chunks = meter.over(speak(self.replica, config, text))
        try:
            async with aclosing(packed(chunks, format, rate)) as blocks:
                async for block in blocks:
                    if words := meter.take_words():
                        await self.send("audio.words", words=words)
                    size += len(block)
                    await self.send_bytes(block)
        except Exception as error:
            has_failed = True
            await self.send_error(error)
        await self.send("audio.done", sentence_index=0, total_bytes=size, error=has_failed)
        await self.send("session.done", total_sentences=1)
