"""What the socket protocols share: reading events while work goes on, errors, and draining."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from tonearm.server.errors import Refusal, explain, too_many
from tonearm.server.http.bodies import context_of, parse_json
from tonearm.server.http.replies import with_notices
from tonearm.server.ids import Json
from tonearm.server.state.replica import Replica
from tonearm.server.threads import first_of

MAX_QUEUED = 256  # pieces of work that one socket may have waiting
MAX_UNTRANSCRIBED = 4  # recordings; past them, the socket is read no further
NORMAL, GOING_AWAY = 1000, 1001


class Lane:
    """Work that runs in the order in which it was asked for."""

    def __init__(self) -> None:
        self.tasks: list[asyncio.Task[None]] = []

    def add(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def run() -> None:
            while self.tasks[0] is not task:
                await asyncio.wait([self.tasks[self.tasks.index(task) - 1]])
            await work()

        def leave(_: object) -> None:
            self.tasks.remove(task)
            if not task.cancelled():  # Work tells its own errors, unless the client has gone.
                task.exception()

        self.check_room()
        task = asyncio.create_task(run())
        task.add_done_callback(leave)
        self.tasks.append(task)
        return task

    def check_room(self) -> None:
        if len(self.tasks) >= MAX_QUEUED:
            raise too_many("requests waiting on one socket", MAX_QUEUED)

    async def finish(self, but: int = 0) -> None:
        while len(self.tasks) > but:
            await asyncio.wait(self.tasks[:1])

    async def cancel(self) -> None:
        for task in self.tasks:
            task.cancel()
        await self.finish()


class Connection:
    """A subclass handles each event quickly, and puts what takes long in one of its `lanes`."""

    def __init__(self, replica: Replica, id: str) -> None:
        self.replica, self.id = replica, id
        self.lanes = [Lane()]
        self.is_closing = False

    async def receive(self) -> Json | None:
        """None once the client has gone."""
        raise NotImplementedError

    async def handle(self, event: Json) -> None:
        raise NotImplementedError

    async def send_refusal(self, refusal: Refusal, event: Json) -> None:
        raise NotImplementedError

    async def send_error(self, error: Exception, event: Json | None = None) -> Refusal:
        if isinstance(error, WebSocketDisconnect | ConnectionError):
            raise error
        await self.send_refusal(refusal := explain(error, self.id), event or {})
        return refusal

    async def run(self) -> None:
        """Until the client leaves, or until the work in hand is done once the server drains."""
        try:
            await first_of(self._read(), self._drain())
        finally:
            for lane in self.lanes:
                await lane.cancel()

    async def _read(self) -> None:
        while not self.is_closing:
            event = None
            try:
                if (event := await self.receive()) is None:
                    return
                await self.handle(event)
            except Exception as error:
                await self.send_error(error, event)
            await asyncio.sleep(0)  # Or a burst of events would hold up every other client.
        await self._finish()

    async def _drain(self) -> None:
        await self.replica.draining.wait()
        await self._finish()

    async def _finish(self) -> None:
        while any(lane.tasks for lane in self.lanes):
            for lane in self.lanes:
                await lane.finish()


class Socket(Connection):
    """A WebSocket whose events are JSON."""

    def __init__(self, websocket: WebSocket) -> None:
        context = context_of(websocket)
        super().__init__(context.replica, context.id)
        self._websocket = websocket

    async def run(self) -> None:
        await super().run()
        if self._websocket.client_state == WebSocketState.CONNECTED:
            await self._send("websocket.close", code=NORMAL if self.is_closing else GOING_AWAY)

    async def receive(self) -> Json | None:
        message = await self._websocket.receive()
        if message["type"] != "websocket.receive":
            return None
        return parse_json(message.get("text") or message.get("bytes") or "")

    async def send(self, type: str, /, **fields: object) -> None:
        await self._send("websocket.send", text=json.dumps(with_notices({"type": type, **fields})))

    async def send_bytes(self, data: bytes) -> None:
        await self._send("websocket.send", bytes=data)

    async def _send(self, type: str, **fields: object) -> None:
        try:
            await self._websocket.send({"type": type, **fields})
        except (RuntimeError, Refusal) as error:  # It is closed, or the client stopped reading.
            raise WebSocketDisconnect from error
