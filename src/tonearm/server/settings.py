"""What the operator chooses, and the limits that are fixed."""

import ipaddress
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tonearm.errors import Error
from tonearm.options import Limits, number

MEGABYTE = 2**20
MAX_JSON = 48 * MEGABYTE  # Room for 35 MB of audio in base64.
MAX_MESSAGE = 21 * MEGABYTE  # on a socket; OpenAI's 15 MB of audio, in base64
MAX_CLIP = 256 * MEGABYTE  # An upload that is held whole: a voice's sample or a song's source.
STALL_SECONDS = 120  # A client that neither sends what it promised nor reads is dropped.

_LIMITS: dict[str, Limits] = {
    "port": (int, 0, 65535),
    "wyoming_port": (int, 0, 65535),
    "memory": (float, 0.01, math.inf),
    **dict.fromkeys(("idle", "drain"), (float, 0, math.inf)),
    **dict.fromkeys(
        ("max_requests", "max_sockets", "max_jobs", "max_text", "max_upload"), (int, 1, math.inf)
    ),
}


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    wyoming_port: int | None = None
    api_key: str | None = field(default=None, repr=False)
    trust_network: bool = False
    open_lists: bool = False
    allowed_hosts: Sequence[str] = ()
    allowed_origins: Sequence[str] = ()

    models: Sequence[str] = ()  # each MODEL or NAME=MODEL
    voices: Mapping[str, str] = field(default_factory=dict)  # what a name stands for
    device: str | None = None
    weights: str | None = None
    kv_cache: str | None = None
    random_weights: bool = False
    max_batch: int | None = None
    memory: float | None = None  # GB
    idle: float | None = None  # seconds

    max_requests: int = 1024
    max_sockets: int = 1024
    max_jobs: int = 64
    max_text: int = 100_000  # characters
    max_upload: int = 2048  # MB
    drain: float = 30  # seconds

    def __post_init__(self) -> None:
        for name, limits in _LIMITS.items():
            if (value := getattr(self, name)) is not None:
                number(f"--{name.replace('_', '-')} setting", value, limits)
        if self.api_key is not None and not self.api_key.strip():
            raise Error("The API key is empty.")
        if self.open_lists and not self.api_key:
            raise Error("--open-lists applies only with an API key; without one, all is open.")
        if "*" in self.allowed_origins and not self.api_key:
            raise Error("Allowing every origin lets any web page in, so it needs an API key.")
        if is_loopback(self.host) or self.trust_network:
            return
        if not self.api_key:
            raise Error(
                f"Other machines can reach {self.host!r}; give --api-key, or --trust-network."
            )
        if self.wyoming_port is not None:
            raise Error(f"Wyoming has no keys, so on {self.host!r} it needs --trust-network.")


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"
