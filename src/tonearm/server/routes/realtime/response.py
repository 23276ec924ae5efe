"""One response, as the sequence of events that clients expect."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

from tonearm.audio.clip import Audio
from tonearm.audio.packing import Packer
from tonearm.contracts.chat import Event
from tonearm.server.http.replies import to_base64
from tonearm.server.ids import Json, new_id
from tonearm.server.routes.realtime.config import Config
from tonearm.server.routes.realtime.items import Item
from tonearm.server.services.chat import ChatMessage
from tonearm.server.services.speech_audio import FRAME_SECONDS

if TYPE_CHECKING:
    from tonearm.server.routes.realtime.session import Session

# Gives a reply's text and audio, and fills in its line.
Source = Callable[[ChatMessage], AsyncGenerator[Event, None]]
DELTA_SECONDS = 1  # At most, since clients limit the size of a message.


class Response:
    task: asyncio.Task[None]

    def __init__(
        self, session: "Session", config: Config, metadata: Json | None, is_kept: bool
    ) -> None:
        self.id, self.is_kept, self._session = new_id("resp"), is_kept, session
        self.item = Item(new_id("item"), ChatMessage("assistant", [""]), [], "in_progress")
        self.item.speed, self._config, self._metadata = config.audio.output.speed, config, metadata
        self._is_spoken = "audio" in config.output_modalities
        self._place = {"response_id": self.id, "output_index": 0}
        self._part = {**self._place, "item_id": self.item.id, "content_index": 0}
        self._text, self._seconds = "", 0.0
        self._is_open = self._is_ending = False

    def describe(self, status: str = "in_progress", **details: object) -> Json:
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": {"type": status, **details} if details else None,
            "output": [self.item.describe()] if self._is_open else [],
            "output_modalities": self._config.output_modalities,
            "conversation_id": self._session.conversation_id if self.is_kept else None,
            "metadata": self._metadata,
            "usage": self._usage() if self._is_ending else None,
        }

    async def run(self, source: Source) -> None:
        try:
            await self._open()
            await self._deliver(source(self.item.line))
        except Exception as error:
            refusal = await self._session.send_error(error)
            return await self._end("failed", error=refusal.describe())
        if self.item.line.was_cut:
            return await self._end("incomplete", reason="max_output_tokens")
        return await self._end("completed")

    async def cancel(self, reason: str) -> None:
        if not self._is_ending:
            self.task.cancel()
        await asyncio.wait([self.task])
        if not self._is_ending:
            await self._end("cancelled", reason=reason)

    async def _open(self) -> None:
        send, self._is_open = self._session.send, True
        await send("response.output_item.added", **self._place, item=self.item.describe())
        if self.is_kept:
            await self._session.add_item(self.item)
        await send("response.content_part.added", **self._part, part=self._content())

    async def _deliver(self, events: AsyncGenerator[Event, None]) -> None:
        kind = "output_audio_transcript" if self._is_spoken else "output_text"
        with Packer(*self._config.audio.output.format.packing) as packer:
            async with aclosing(events):
                async for event in events:
                    if event.text:
                        self._text += event.text
                        await self._session.send(
                            f"response.{kind}.delta", **self._part, delta=event.text
                        )
                    for chunk in _in_deltas(event.audio):
                        self._seconds += chunk.duration
                        await self._send_audio(packer.add(chunk))
            await self._send_audio(packer.finish())

    async def _send_audio(self, data: bytes) -> None:
        if data:
            delta = to_base64(data)
            await self._session.send("response.output_audio.delta", **self._part, delta=delta)

    async def _end(self, status: str, **details: object) -> None:
        send, item, part, self._is_ending = self._session.send, self.item, self._part, True
        item.status = "completed" if status == "completed" else "incomplete"
        item.content = [self._content("output_")]
        if self._is_open:
            if self._is_spoken:
                await send("response.output_audio.done", **part)
                await send("response.output_audio_transcript.done", **part, transcript=self._text)
            else:
                await send("response.output_text.done", **part, text=self._text)
            await send("response.content_part.done", **part, part=self._content())
            await send("response.output_item.done", **self._place, item=item.describe())
            if self.is_kept:
                await self._session.send_item("done", item)
        self._session.responses.pop(self.id)
        await send("response.done", response=self.describe(status, **details))

    def _content(self, prefix: str = "") -> Json:
        kind, field = ("audio", "transcript") if self._is_spoken else ("text", "text")
        return {"type": prefix + kind, field: self._text}

    def _usage(self) -> Json:
        used, frames = self.item.line.usage, round(self._seconds / FRAME_SECONDS)
        made, spoken = (used.made, used.spoken) if used.made else (frames, frames)
        heard = {"text_tokens": used.taken - used.heard, "audio_tokens": used.heard}
        return {
            "total_tokens": used.taken + made,
            "input_tokens": used.taken,
            "output_tokens": made,
            "input_token_details": heard | {"cached_tokens": 0},
            "output_token_details": {"text_tokens": made - spoken, "audio_tokens": spoken},
        }


def _in_deltas(audio: Audio | None) -> list[Audio]:
    if audio is None:
        return []
    samples, step = audio.samples, DELTA_SECONDS * audio.rate
    return [Audio(samples[n : n + step], audio.rate) for n in range(0, len(samples), step)]
