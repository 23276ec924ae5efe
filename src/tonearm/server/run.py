"""One process: listening, loading, and a shutdown that drains."""

import asyncio
import logging
import socket
import sys
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from types import FrameType

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tonearm.errors import Error
from tonearm.server.app import create_app, prepare, running, tune_interpreter
from tonearm.server.http.context import BrokenOff
from tonearm.server.routes import wyoming
from tonearm.server.settings import MAX_MESSAGE, MEGABYTE, STALL_SECONDS, Settings
from tonearm.server.state.job_queue import JobQueue
from tonearm.server.state.replica import Replica, on_a_thread

log = logging.getLogger(__name__)
KEEP_ALIVE_SECONDS = 75  # Longer than clients keep theirs, so that they close first.
UNREAD_SECONDS = 5 * STALL_SECONDS  # The system sees a slow reader's progress only now and then.


class _Http(HttpToolsProtocol):
    """Left alone, uvicorn waits for ever for a request's headers, and holds any amount of them."""

    _header_bytes: int | None = None  # so far, while they are arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_silent()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MEGABYTE:
                self.send_400_response("The request's headers are over the limit of 1 MB.")
        is_idle = self.cycle is None or self.cycle.response_complete
        if is_idle and self in self.connections:  # It leaves those on becoming a WebSocket.
            self._close_if_silent()

    def _close_if_silent(self) -> None:
        close = self.timeout_keep_alive_handler
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, close)


class Server(uvicorn.Server):
    """`run` returns after a signal, or once another thread has set `should_exit`."""

    def __init__(self, settings: Settings) -> None:
        self._job_queue = JobQueue(settings.max_jobs)
        self.replica = Replica(settings, on_a_thread(self._job_queue), is_primary=True)
        self.listener = listen(settings.host, settings.port)
        port = settings.wyoming_port
        self.wyoming_listener = None if port is None else listen(settings.host, port)
        self.url = url_of("http", self.listener)
        super().__init__(
            uvicorn.Config(
                create_app(self.replica),
                http=_Http,
                lifespan="off",
                log_config=None,
                access_log=False,  # Its lines hold the client's text.
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=1,
                ws_max_size=MAX_MESSAGE,
                ws_ping_timeout=STALL_SECONDS,
                ws_per_message_deflate=False,
            )
        )

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(closing(self._job_queue))
            await stack.enter_async_context(running(self.replica))
            log.info("Listening on %s (open it in a browser for the studio)", self.url)
            if listener := self.wyoming_listener:
                converse = partial(wyoming.converse, self.replica)
                port = await asyncio.start_server(converse, sock=listener, limit=wyoming.MAX_LINE)
                stack.callback(port.close)
                log.info("Wyoming is on %s", url_of("tcp", listener))
            preparing = asyncio.create_task(self._prepare())
            stack.callback(preparing.cancel)
            await super().serve([self.listener])
            if preparing.done():
                preparing.result()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the draining."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keeps listening meanwhile, so that probes see it drain and songs can be fetched."""
        self.replica.draining.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.replica.settings.drain):
                if self._is_busy():
                    log.info("Finishing the work in hand; interrupt again to stop at once.")
                while self._is_busy() and not self.force_exit:
                    await asyncio.sleep(0.05)
        await super().shutdown(sockets)

    def _is_busy(self) -> bool:
        return bool(self.replica.active.total()) or self._job_queue.is_busy()

    async def _prepare(self) -> None:
        try:
            await prepare(self.replica)
        except Exception:
            self.should_exit = True
            raise
        log.info("Ready.")


def serve(settings: Settings) -> None:
    allow_open_files(settings)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    server = Server(settings)
    tune_interpreter()
    server.run()


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise Error(f"Cannot listen on {host} port {port}: {reason}.") from error
    # Wyoming has no pings, so a client that vanished would keep its place for good.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":  # Closing waits to send what is left, which may never be read.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * UNREAD_SECONDS)
    return listener


def url_of(scheme: str, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def allow_open_files(settings: Settings) -> None:
    """The usual soft limit, of 256 or 1,024, is under the number of streams that one GPU serves."""
    if sys.platform != "win32":
        import resource

        count = 2 * (settings.max_requests + settings.max_sockets) + 1024
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = count if hard == resource.RLIM_INFINITY else min(count, hard)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _is_news(record: logging.LogRecord) -> bool:
    """The cause of a broken reply is in the log already, and so is a shutdown that cut one off."""
    return not (record.exc_info and record.exc_info[0] in (BrokenOff, asyncio.CancelledError))
