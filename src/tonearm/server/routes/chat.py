"""OpenAI's chat completions, with audio in and out."""

import io
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, BinaryIO, Literal

from fastapi import APIRouter, Request, Response
from pydantic import field_validator

from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import (
    Body,
    Upload,
    VoiceName,
    also,
    context_of,
    documented,
    read,
)
from tonearm.server.http.context import RequestContext
from tonearm.server.http.replies import event_stream, json_reply, to_base64
from tonearm.server.ids import Json, new_id
from tonearm.server.services.chat import ChatMessage, Dialogue, check_voice, limits, refuse_tools
from tonearm.server.services.encoders import packing
from tonearm.server.services.speech_audio import RATE
from tonearm.server.state.model_names import Model
from tonearm.server.state.replica import Replica

router = APIRouter(tags=["chat"])
MAX_MESSAGES = 2000
SETTINGS = ("max_frames", "context", "seed", "text_temperature", "text_top_p", "text_top_k")
# OpenAI's fields that promise something of the reply, and so must not just be ignored.
UNSUPPORTED = (
    *("stop", "response_format", "logprobs", "top_logprobs", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "web_search_options", "moderation"),
)


class Part(Body):
    type: Literal["text", "input_audio"]
    text: str = ""
    input_audio: Upload = None


class EarlierAudio(Body):
    id: str


class Message(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Part] | None = None
    audio: EarlierAudio | None = None

    @field_validator("content", mode="before", json_schema_input_type=str | list[Part] | None)
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class AudioWish(Body):
    voice: VoiceName | None = None
    format: Literal["wav", "aac", "mp3", "flac", "opus", "pcm16"] = "wav"


class StreamOptions(Body):
    include_usage: bool = False


class Completion(Body):
    model: str | None = None
    messages: list[Message]
    modalities: list[Literal["text", "audio"]] = ["text"]  # noqa: RUF012
    audio: AudioWish | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Literal[1] = 1
    tools: list[Any] | None = also("tools", "functions")
    limit: int | None = also("max_completion_tokens", "max_tokens")
    max_frames: int | None = None
    context: int | None = None
    seed: int | None = None
    text_temperature: float | None = also("temperature")
    text_top_p: float | None = also("top_p")
    text_top_k: int | None = also("top_k")


@router.post("/v1/chat/completions", openapi_extra=documented(Completion))
async def create_completion(request: Request) -> Response:
    """A reply in text, or in speech with its transcript."""
    context, body = context_of(request), await read(request, Completion)
    replica, wish = context.replica, body.audio or AudioWish()
    refuse_tools(body.tools)
    for name in UNSUPPORTED:
        if (value := getattr(body, name, None)) and value != {"type": "text"}:
            raise Refusal(f"A chat has no {name} setting; leave it out.", param=name)
    check_voice(wish.voice, "audio.voice")
    if body.audio and "audio" not in body.modalities:
        raise Refusal('The audio settings need "audio" among the modalities.', param="modalities")
    model = replica.model_names.find(body.model, "conversation")
    system, lines = await _history(replica, model.name, body.messages)
    options = {"system": system or None, **limits(body.limit, "audio" in body.modalities)}
    options |= body.pick(SETTINGS)
    reply = _Reply(context, model, lines, options, wish.format.removesuffix("16"))
    head = {"id": new_id("chatcmpl"), "created": int(time.time()), "model": model.name}
    if body.stream:
        return event_stream(_chunks(reply, head, body.stream_options.include_usage), context.id)
    choice = {"index": 0, "message": await reply.whole(), "finish_reason": reply.ending}
    return json_reply(
        head | {"object": "chat.completion", "choices": [choice], "usage": reply.usage}
    )


async def _history(
    replica: Replica, model: str, messages: list[Message]
) -> tuple[str, list[ChatMessage]]:
    if len(messages) > MAX_MESSAGES:
        raise Refusal(f"A chat may have at most {MAX_MESSAGES:,} messages.", 413, "messages")
    if not messages or messages[-1].role != "user":
        raise Refusal("The last message must be the user's.", param="messages")
    ids = [message.audio.id for message in messages if message.audio]
    kept = (
        await replica.on_primary(lambda job_queue: {id: job_queue.reply(id) for id in ids})
        if ids
        else {}
    )
    system, lines = list[str](), []
    for message in messages:
        parts = [p.input_audio.read() if p.input_audio else p.text for p in message.content or ()]
        if message.role != "user" and not all(isinstance(part, str) for part in parts):
            raise Refusal("Only the user's messages can hold input_audio.", param="messages")
        if message.role in ("system", "developer"):
            system += parts
        elif message.role == "assistant" and message.audio:
            maker, slots = kept[message.audio.id] or (None, None)
            if maker != model:
                problem = f"The audio {message.audio.id!r} has expired, or is not this model's."
                raise Refusal(problem, param="messages")
            lines.append(ChatMessage("assistant", parts, slots))
        else:
            lines.append(ChatMessage(message.role, parts))
    return "\n".join(system), lines


class _Reply:
    def __init__(
        self,
        context: RequestContext,
        model: Model,
        lines: list[ChatMessage],
        options: Json,
        format: str,
    ) -> None:
        self._replica, self._model, self._format = context.replica, model, format
        self._id, self._line = new_id("audio"), ChatMessage("assistant", [""])
        self._is_spoken, dialogue = options["speech"], Dialogue(context.replica)
        context.held.push_async_callback(dialogue.aclose)
        self._events = dialogue.reply(model, lines, options, self._line)

    @property
    def ending(self) -> str:
        return "length" if self._line.was_cut else "stop"

    @property
    def usage(self) -> Json:
        used = self._line.usage
        return {
            "prompt_tokens": used.taken,
            "completion_tokens": used.made,
            "total_tokens": used.taken + used.made,
            "prompt_tokens_details": {"audio_tokens": used.heard},
            "completion_tokens_details": {"audio_tokens": used.spoken},
        }

    async def deltas(self) -> AsyncGenerator[Json, None]:
        """The `openai` package joins each string of the deltas, so the id comes only once."""
        first = {"id": self._id}
        async with aclosing(self._parts()) as parts:
            async for part in parts:
                yield {"audio": first | part} if self._is_spoken else part
                first = {}
        if self._is_spoken:
            yield {"audio": first | {"expires_at": await self._keep()}}

    async def whole(self) -> Json:
        async for _ in self._parts(file := io.BytesIO()):
            pass
        if not self._is_spoken:
            return {"role": "assistant", "content": self._line.parts[0]}
        audio: Json = {"id": self._id, "data": to_base64(file.getvalue())}
        audio |= {"transcript": self._line.parts[0], "expires_at": await self._keep()}
        return {"role": "assistant", "content": None, "audio": audio}

    async def _parts(self, file: BinaryIO | None = None) -> AsyncGenerator[Json, None]:
        """Audio comes in sixes of bytes: whole samples, whose base64 needs no padding."""
        held = b""
        async with packing(self._format, RATE, file) as pack:
            async with aclosing(self._events) as events:
                async for event in events:
                    if event.text:
                        yield {"transcript" if self._is_spoken else "content": event.text}
                    if event.audio:
                        held += await pack(event.audio)
                    if size := len(held) // 6 * 6:
                        yield {"data": to_base64(held[:size])}
                        held = held[size:]
            if self._is_spoken and (held := held + await pack(None)):
                yield {"data": to_base64(held)}

    async def _keep(self) -> int:
        id, kept = self._id, (self._model.name, self._line.slots)
        return await self._replica.on_primary(lambda job_queue: job_queue.keep_reply(id, kept))


async def _chunks(reply: _Reply, head: Json, has_usage: bool) -> AsyncGenerator[Json, None]:
    def chunk(delta: Json, ending: str | None = None) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}

    head, opening = head | {"object": "chat.completion.chunk"}, {"role": "assistant"}
    async with aclosing(reply.deltas()) as deltas:
        async for delta in deltas:
            yield chunk(opening | delta)
            opening = {}
    yield chunk(opening, reply.ending)
    if has_usage:
        yield head | {"choices": [], "usage": reply.usage}
