"""Replies: JSON, and streams that fail with a status if they can, and visibly if they cannot."""

import base64
import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import BinaryIO

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tonearm import notices
from tonearm.server.errors import Refusal, explain
from tonearm.server.ids import Json
from tonearm.server.settings import MEGABYTE
from tonearm.server.threads import in_thread

Chunks = AsyncGenerator[bytes, None]
MAX_NOTICE_HEADER = 3000  # bytes; nginx refuses a reply whose headers are over 4 KB.


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def with_notices(value: Json) -> Json:
    """A reply or an event, with the notices that its client has not been sent yet."""
    if not (unsent := notices.take()):
        return value
    return value | {"notices": list(dict.fromkeys([*value.get("notices", ()), *unsent]))}


def notice_header(unsent: list[str]) -> str:
    """For a reply that is not JSON: as many as fit, and the count of the rest."""
    shown: list[str] = []
    for notice in unsent:
        if len(json.dumps([*shown, notice])) <= MAX_NOTICE_HEADER:
            shown.append(notice)
    if left := len(unsent) - len(shown):
        shown.append(f"{left:,} of {len(unsent):,} notices did not fit in this header.")
    return json.dumps(shown).replace("\x7f", "\\u007f")


def json_reply(
    value: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """In ASCII, which can also carry the stray surrogate that an error may quote."""
    return Response(json.dumps(with_notices(value)), status, headers, "application/json")


def refusal_reply(refusal: Refusal) -> Response:
    headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(refusal.status)
    if refusal.code in ("model_unavailable", "disk_error"):
        headers = {"x-should-retry": "false"}
    return json_reply({"error": refusal.describe()}, refusal.status, headers)


class Stream(Response):
    """The status waits for the first bytes, so that a failure before them is not a 200."""

    def __init__(self, chunks: Chunks, media_type: str, length: int | None = None) -> None:
        self._chunks, self.media_type, self.background = chunks, media_type, None
        # The second header keeps nginx from holding audio back.
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        self.init_headers(headers | ({} if length is None else {"content-length": str(length)}))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks) as chunks:
            first = await anext(chunks, b"")
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


def file_reply(file: BinaryIO, media_type: str) -> Stream:
    async def blocks() -> Chunks:
        while block := await in_thread(lambda: file.read(MEGABYTE)):
            yield block

    length = file.seek(0, 2)
    file.seek(0)
    return Stream(blocks(), media_type, length)


def event_stream(
    events: AsyncGenerator[Json, None], request_id: str, is_for_page: bool = False
) -> Stream:
    async def lines() -> Chunks:
        has_started = False
        try:
            async with aclosing(events):
                async for event in events:
                    has_started = True
                    yield _line(event)
        except Exception as error:
            refusal = explain(error, request_id)
            if has_started:
                yield _line({"type": "error", "error": refusal.describe()})
            if has_started and is_for_page:  # A browser drops unread events if the line breaks.
                return
            raise refusal from None  # LiveKit ignores the event, so the connection breaks too.
        yield b"data: [DONE]\n\n"

    return Stream(lines(), "text/event-stream")


def _line(event: Json) -> bytes:
    return f"data: {json.dumps(with_notices(event))}\n\n".encode()
