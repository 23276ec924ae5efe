"""The studio's files. They hold nothing of the user's, so they need no key."""

import secrets
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response

from tonearm.server.errors import Refusal

router = APIRouter(include_in_schema=False)
FOLDER = Path(__file__).parents[1] / "studio"
# Python would ask the system, and some Windows machines call a script plain text.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}
# The nonce is for the one style sheet that the waveform library makes.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self'; "
    "media-src blob:; connect-src 'self' blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)


@router.get("/")
async def get_page() -> Response:
    nonce = secrets.token_urlsafe(16)
    page = _files()["index.html"].replace(b"{nonce}", nonce.encode())
    headers = HEADERS | {"content-security-policy": POLICY.format(nonce=nonce)}
    return Response(page, headers=headers, media_type="text/html")


@router.get("/studio/{name:path}")
async def get_file(name: str) -> Response:
    if name not in _files():
        raise Refusal("The studio has no such file.", 404)
    media_type = MEDIA_TYPES.get(Path(name).suffix, "text/plain")
    return Response(_files()[name], headers=HEADERS, media_type=media_type)


@cache
def _files() -> dict[str, bytes]:
    """By name, so that a request's text never becomes a path."""
    paths = filter(Path.is_file, FOLDER.rglob("*"))
    return {path.relative_to(FOLDER).as_posix(): path.read_bytes() for path in paths}
