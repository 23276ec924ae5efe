"""A client's list of messages as the library's `Chat`, for chat completions and Realtime alike."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.decode import read_chunks
from tonearm.audio.pauses import at_rate
from tonearm.audio.tempo import Tempo
from tonearm.contracts.chat import MAX_CONTEXT, ChatRequest, Event
from tonearm.server.errors import Refusal, too_large
from tonearm.server.ids import Json
from tonearm.server.services.speech import STOCK_VOICES
from tonearm.server.services.speech_audio import FRAME_SECONDS, RATE
from tonearm.server.state.model_names import Model
from tonearm.server.state.replica import Replica
from tonearm.server.threads import from_thread, in_thread

if TYPE_CHECKING:
    from tonearm.tasks.conversation.assistant import Assistant, Chat

HEARD_RATE = 16_000  # All that the models listen at, and so all that is worth holding.
MAX_REPLY = 2048  # tokens of text, and as many frames
MAX_SECONDS = MAX_CONTEXT * FRAME_SECONDS  # of audio in all the messages: a context holds no more


class Usage(NamedTuple):
    taken: int = 0  # tokens, of which `heard` were audio
    heard: int = 0
    made: int = 0  # of which `spoken` were audio
    spoken: int = 0


@dataclass(eq=False)
class ChatMessage:
    role: str
    parts: list[Any]  # texts, and recordings as `Audio` or bytes
    slots: NDArray[np.int32] | None = None  # a reply as the model made it
    usage: Usage = Usage()  # noqa: RUF009
    was_cut: bool = False

    @property
    def is_said(self) -> bool:
        return self.slots is not None or any(self.parts)


def refuse_tools(tools: object) -> None:
    if tools:
        message = "tonearm's models cannot call tools; leave them out."
        raise Refusal(message, param="tools", code="tools_not_supported")


def limits(max_tokens: int | None, is_spoken: bool) -> Json:
    """OpenAI's limit covers audio too. Clients give one as large as the context to mean none."""
    limit = max_tokens and min(max_tokens, MAX_REPLY)
    return {"speech": is_spoken, "max_tokens": limit, "max_frames": limit if is_spoken else None}


def check_voice(voice: str | None, param: str) -> None:
    if voice and voice.lower() not in ("default", *STOCK_VOICES):
        message = "A conversation has only the model's own voice; give one of OpenAI's names."
        raise Refusal(message, param=param)


class Dialogue:
    """Keeps its `Chat`, and so what the model has read, while the lines are only added to."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._held = replica, AsyncExitStack()
        self._assistant: Assistant | None = None
        self._chat: Chat | None = None
        # What the chat was made with and what it holds; nothing, if that is in doubt.
        self._setting: tuple[Model, Json] | None = None
        self._lines: list[ChatMessage] = []

    async def reply(
        self,
        model: Model,
        lines: Sequence[ChatMessage],
        options: Json,
        into: ChatMessage,
        speed: float = 1,
    ) -> AsyncGenerator[Event, None]:
        """Text and audio. However it ends, `into` then holds as much of it as was given."""
        ChatRequest.parse(options)
        heard = await in_thread(partial(_decode, lines))
        chat, new = await self._resume(model, lines, options)
        events = await in_thread(lambda: chat.send(_catch_up(chat, new)), chat.interrupt)
        seconds, tempo = 0.0, None if speed == 1 else Tempo(speed, RATE)
        try:
            async with aclosing(from_thread(events, chat.interrupt)) as stream:
                async for event in stream:
                    self._setting, self._lines = (model, options), [*lines, into]
                    into.was_cut |= event.is_cut
                    into.parts[0] += event.text
                    seconds += event.audio.duration if event.audio else 0
                    if event.audio and tempo:
                        yield Event(audio=Audio(tempo.push(event.audio.samples), RATE))
                    elif event.notice:
                        notices.tell(event.notice)
                    else:
                        yield event
            if tempo and seconds:
                yield Event(audio=Audio(tempo.flush(), RATE))
        except Exception:
            self._setting = None
            raise
        finally:
            self._replica.metrics.spoken.labels(model.name).inc(seconds)
            if self._setting:
                into.slots = chat.last_reply
                made, frames = len(into.slots), [round(s / FRAME_SECONDS) for s in (heard, seconds)]
                taken = chat.length - made
                into.usage = Usage(taken, min(frames[0], taken), made, frames[1])

    def truncated(self, line: ChatMessage, seconds: float) -> ChatMessage:
        """A reply without all that came after this much of its audio."""
        if line.slots is None or not (self._assistant and self._chat):
            return line
        if self._setting and line is self._lines[-1]:
            self._chat.interrupt(seconds)
            line.slots = self._chat.last_reply
            return line
        with self._assistant.chat() as scratch:
            scratch.add([], line.slots)
            scratch.interrupt(seconds)
            return ChatMessage(line.role, line.parts, scratch.last_reply)

    async def aclose(self) -> None:
        self._chat = self._assistant = self._setting = None
        await self._held.aclose()

    async def _resume(
        self, model: Model, lines: Sequence[ChatMessage], options: Json
    ) -> tuple["Chat", Sequence[ChatMessage]]:
        """A chat, and the lines that it has yet to be given."""
        is_same = self._setting == (model, options) and lines[: len(self._lines)] == self._lines
        known, self._setting = len(self._lines) if is_same else 0, None
        if not (is_same and self._chat):
            await self.aclose()
            self._assistant = await self._held.enter_async_context(self._replica.models.hold(model))
            self._chat = self._held.enter_context(self._assistant.chat(**options))
        return self._chat, lines[known:]


def _decode(lines: Sequence[ChatMessage]) -> float:
    """Turn their recordings into `Audio`, and say how many seconds there are in all."""
    seconds = 0.0
    for line in lines:
        for index, part in enumerate(line.parts):
            if isinstance(part, bytes):
                chunks = at_rate(read_chunks(part, MAX_SECONDS), HEARD_RATE)
                samples = np.concatenate([np.zeros(0, np.float32), *chunks])
                part = line.parts[index] = Audio(samples, HEARD_RATE)
            seconds += part.duration if isinstance(part, Audio) else 0
            if seconds > MAX_SECONDS:
                raise too_large("audio of the conversation", f"{MAX_SECONDS:,.0f} seconds")
    return seconds


def _catch_up(chat: "Chat", lines: Sequence[ChatMessage]) -> list[Any]:
    """Add the finished turns to the chat, and return what the user has said since."""
    said: list[Any] = []
    for line in lines:
        if line.role == "user":
            said += line.parts
        else:
            chat.add(said, "".join(line.parts) if line.slots is None else line.slots)
            said = []
    return said
