"""Who may ask: a known Host, no foreign web page, and the key if there is one."""

import hmac
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from tonearm.server.errors import Refusal
from tonearm.server.settings import Settings, address_of, is_loopback

PROBES = ("/health", "/ready")
LISTS = ("/v1/audio/models", "/v1/audio/voices")  # Open WebUI asks for these without its key.
KEY_PROTOCOL = "openai-insecure-api-key."  # A browser cannot give a WebSocket headers.


class Access:
    def __init__(self, settings: Settings) -> None:
        self._is_local = is_loopback(settings.host)
        self._key = settings.api_key and settings.api_key.strip().encode()
        self._open = (*PROBES, *(LISTS if settings.open_lists else ()))
        self.origins = [origin.lower().rstrip("/") for origin in settings.allowed_origins]
        own = () if self._is_local else (socket.gethostname(), f"{socket.gethostname()}.local")
        names = ("localhost", "host.docker.internal", settings.host, *own, *settings.allowed_hosts)
        self._hosts = {_host_name(name) for name in names} - {""}

    def check(self, scope: Scope, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        if not self._is_ours(_host_name(host)):
            message = f"This server does not answer to {host!r}; start it with --allow-host."
            raise Refusal(message, 403, code="host_not_allowed")
        origin = headers.get("origin", f"http://{host}").lower()
        if {origin, "*"}.isdisjoint([f"http://{host}", f"https://{host}", *self.origins]):
            message = f"Pages from {origin!r} may not use this server unless it has --allow-origin."
            raise Refusal(message, 403, code="origin_not_allowed")
        is_page = scope["path"] == "/" or scope["path"].startswith("/studio/")  # It asks for it.
        is_open = scope.get("method") in ("GET", "HEAD") and (
            is_page or scope["path"] in self._open
        )
        if self._key and not is_open and not hmac.compare_digest(_key(scope, headers), self._key):
            raise Refusal("The API key is missing or wrong.", 401, code="invalid_api_key")

    def _is_ours(self, name: str) -> bool:
        """A page can point a name of its own at us, but it cannot do so with an address."""
        if name in self._hosts or is_loopback(name):
            return True
        # On a network, a key keeps such a page out, whatever name the clients know us by.
        return not self._is_local and bool(self._key or address_of(name))


def _host_name(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _key(scope: Scope, headers: Headers) -> bytes:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        offered = (p for p in scope.get("subprotocols", ()) if p.startswith(KEY_PROTOCOL))
        key = next(offered, "").removeprefix(KEY_PROTOCOL)
    return key.strip().encode("latin-1", errors="replace")
