"""The life of every request and socket: its id, limits, cancelling, errors and record."""

import asyncio
import time
from contextlib import AsyncExitStack

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from tonearm import notices
from tonearm.server.errors import Refusal, explain, too_large
from tonearm.server.http.replies import notice_header, refusal_reply
from tonearm.server.ids import new_id
from tonearm.server.settings import MAX_JSON, MEGABYTE, STALL_SECONDS
from tonearm.server.state import downloads
from tonearm.server.state.access import PROBES
from tonearm.server.state.metrics import GONE, log_request
from tonearm.server.state.replica import Replica

_STARTS = ("http.response.start", "websocket.http.response.start", "websocket.accept")


class BrokenOff(Exception):
    """Makes the web server drop the connection, so that half a reply cannot pass for a whole."""


def with_request_context(app: ASGIApp, replica: Replica) -> ASGIApp:
    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await app(scope, receive, send)
        with notices.collected():
            return await RequestContext(replica, scope, receive, send).run(app)

    return middleware


class RequestContext:
    """A handler finds it in its scope. What it puts on `held` lasts until the reply has ended."""

    def __init__(self, replica: Replica, scope: Scope, receive: Receive, send: Send) -> None:
        self.replica, self.id, self.held = replica, new_id("req"), AsyncExitStack()
        self.headers = {"x-request-id": self.id}
        self._scope, self._receive, self._send = scope, receive, send
        self._request_headers = Headers(scope=scope)
        content_type = self._request_headers.get("content-type", "")
        self.is_form = content_type.lower().startswith("multipart/")
        self.max_body = replica.settings.max_upload * MEGABYTE if self.is_form else MAX_JSON
        self._started, self._status, self._received = time.perf_counter(), 0, 0
        self._is_complete = False
        self._patience = asyncio.timeout(None)  # It runs out when the client leaves or stalls.
        self._sends: list[float] = []  # when each unfinished one began
        self._is_stalled = False
        self._watcher: asyncio.Task[None] | None = None
        scope["context"] = self

    async def run(self, app: ASGIApp) -> None:
        try:
            async with self.held:
                self._admit()
                await self._serve(app)
        except (ClientDisconnect, WebSocketDisconnect):
            self._status = self._status if self._status == 101 else GONE
        except Exception as error:
            await self._fail(explain(error, self.id))
        finally:
            self._record()
            del self._scope["context"]  # Cycles bring on collections, which stall every stream.

    def _admit(self) -> None:
        scope, replica = self._scope, self.replica
        replica.access.check(scope, self._request_headers)
        if scope["path"] in (*PROBES, "/metrics"):
            return
        if replica.draining.is_set() and scope.get("method") not in ("GET", "DELETE"):
            raise Refusal("The server is shutting down.", 503, code="shutting_down")
        downloads.set_limit(self._request_headers.get(downloads.HEADER))
        self.held.enter_context(replica.admit("requests" if "method" in scope else "sockets"))

    async def _serve(self, app: ASGIApp) -> None:
        receive = self._receive_body if self._scope["type"] == "http" else self._receive
        self._check_sends()
        try:
            async with self._patience:
                await app(self._scope, receive, self._send_reply)
        except TimeoutError:
            if self._scope["type"] == "http":
                self._check_reading()
            if self._patience.expired():
                raise ClientDisconnect from None
            raise
        finally:
            self._timer.cancel()
            if self._watcher:
                self._watcher.cancel()
            self._watcher = None

    async def _receive_body(self) -> Message:
        self._check_size(int(self._request_headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(STALL_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise Refusal("The request's body stopped arriving.", 408) from None
        self._received += len(message.get("body", b""))
        self._check_size(self._received)
        if message["type"] == "http.request" and not message.get("more_body"):
            self._watcher = asyncio.create_task(self._watch())
        return message

    def _check_size(self, size: int) -> None:
        if size > self.max_body:
            raise too_large("request's body", f"{self.max_body // MEGABYTE:,} MB")

    async def _watch(self) -> None:
        """Left alone, a handler would run to its end for a client that has gone."""
        await self._receive()
        if not self._is_complete:
            self._give_up()

    def _check_sends(self) -> None:
        """One timer serves them all, since one for each would cost as much as the sending."""
        waited = time.monotonic() - self._sends[0] if self._sends else 0
        if waited < STALL_SECONDS:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(STALL_SECONDS - waited, self._check_sends)
        else:
            self._is_stalled = True
            self._give_up()

    def _check_reading(self) -> None:
        if self._is_stalled:
            raise Refusal("The client stopped reading.", 408) from None

    def _give_up(self) -> None:
        if not self._patience.expired():
            self._patience.reschedule(0)

    async def _send_reply(self, message: Message) -> None:
        if message["type"] in _STARTS:
            self._status = message.get("status", 101)
            if unsent := notices.take():
                self.headers["x-notices"] = notice_header(unsent)
            added = [(name.encode(), value.encode()) for name, value in self.headers.items()]
            message["headers"] = [*message.get("headers", ()), *added]
            waited = time.perf_counter() - self._started
            self.replica.metrics.first_byte.labels(self._route).observe(waited)
        elif message["type"] == "http.response.body":
            self._is_complete = not message.get("more_body")
        self._check_reading()  # A handler may have a last word as it is cancelled.
        self._sends.append(began := time.monotonic())
        try:
            await self._send(message)
        finally:
            self._sends.remove(began)

    async def _fail(self, refusal: Refusal) -> None:
        """Not in `run`, whose frame the refusal refers to: the cycle would keep the upload."""
        if not (has_started := bool(self._status)):
            await self._refuse(refusal)
        self._status = refusal.status
        if has_started:
            raise BrokenOff from None

    async def _refuse(self, refusal: Refusal) -> None:
        can_explain = "websocket.http.response" in self._scope.get("extensions", {})
        if self._scope["type"] == "websocket" and not can_explain:
            return await self._send({"type": "websocket.close", "code": 1008})
        async with asyncio.timeout(STALL_SECONDS):
            return await refusal_reply(refusal)(self._scope, self._receive, self._send_reply)

    @property
    def _route(self) -> str:
        """Its pattern, since the path itself is the client's text."""
        return getattr(self._scope.get("route"), "path", "other")

    def _record(self) -> None:
        seconds, route = time.perf_counter() - self._started, self._route
        self.replica.metrics.count(route, self._status, seconds)
        if route not in (*PROBES, "/metrics"):
            log_request(self.id, self._scope.get("method", "SOCKET"), route, self._status, seconds)
