"""The names that the server makes up for requests, jobs and books."""

import secrets
from typing import Any

Json = dict[str, Any]


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
