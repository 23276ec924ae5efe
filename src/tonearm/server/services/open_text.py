"""Text that a client sends in fragments while it is being spoken."""

import asyncio
from collections.abc import AsyncIterator

from tonearm.server.http.bodies import Body
from tonearm.server.state.replica import Replica


class Fragment(Body):
    text: str


class OpenText:
    """Written by one task and read by another. A slow reader gets the fragments joined."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._length, self._has_ended = replica, 0, False
        self._unread: list[str] = []
        self._changed = asyncio.Event()

    def add(self, text: str) -> None:
        self._replica.check_length(self._length + len(text), "text")
        self._length += len(text)
        self._unread += filter(None, [text])
        self._changed.set()

    def end(self) -> None:
        self._has_ended = True
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[str]:
        while self._unread or not self._has_ended:
            await self._changed.wait()
            self._changed.clear()
            text, self._unread = "".join(self._unread), []
            yield text
