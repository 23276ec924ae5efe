"""The library's voice store, as a replica reaches it, and voices made from uploads.

A model keeps what it derives from a voice for as long as the object lives, so those are kept.
"""

import hashlib
import zlib
from collections.abc import Hashable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from tonearm import notices
from tonearm.server.service import Service
from tonearm.server.threads import in_thread
from tonearm.tasks import voices
from tonearm.tasks.cloning import Voice

if TYPE_CHECKING:
    from tonearm.tasks.reference import Reference

MAX_KEPT = 128


async def find(service: Service, name: str) -> Voice | None:
    """A saved voice, which travels from the store only when it has changed."""
    if service.is_home and not voices.is_saved(name):  # The usual case needs no thread.
        return None
    version, voice = service.voices.get(name, (None, None))
    found = await service.home(lambda _: _look_up(name, version))
    return found and _keep(service, name, found[0], found[1] or voice)


def _look_up(name: str, known: object) -> tuple[object, Voice | None] | None:
    if not (saved := voices.find(name)) or not saved.voice.audio:
        return None
    version = saved.created, saved.voice.text, zlib.crc32(saved.voice.audio.samples.data)
    return version, None if version == known else saved.voice


async def from_clip(service: Service, clip: bytes, text: str | None, is_plain: bool) -> Voice:
    """A plain voice has no transcript, so a model follows its speaker's embedding alone."""
    key = await in_thread(lambda: hashlib.sha256(clip).digest()), text, is_plain
    async with nullcontext() if key in service.voices else service.turns["voice"]:
        if key in service.voices:  # Perhaps made while this one waited.
            told, voice = service.voices[key]
            for notice in told:
                notices.tell(notice)
            return _keep(service, key, told, voice)
        with notices.copied() as told:
            if is_plain:
                voice = await in_thread(partial(Voice.from_clip, clip))
            else:
                voice = await listen_to(service, clip, text)
        return _keep(service, key, told, voice)


async def listen_to(
    service: Service, clip: bytes, text: str | None, language: str | None = None
) -> Voice:
    """`Voice.from_audio`, with the server's recogniser, which a bad clip does not load."""

    def read() -> "Reference":
        from tonearm.tasks.reference import Reference  # It imports torch, which takes seconds.

        return Reference(clip, text)

    reference = await in_thread(read)
    async with service.models.hold(service.directory.find(None, "transcription")) as listener:
        return Voice(*await in_thread(partial(reference.choose, listener, language)))


def _keep(service: Service, key: Hashable, version: object, voice: Voice | None) -> Voice:
    assert voice
    service.voices.pop(key, None)
    service.voices[key] = version, voice
    if len(service.voices) > MAX_KEPT:
        del service.voices[next(iter(service.voices))]
    return voice
