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
from tonearm.server.state.replica import Replica
from tonearm.server.threads import in_thread
from tonearm.tasks.speech import voices
from tonearm.tasks.speech.cloning import Voice

if TYPE_CHECKING:
    from tonearm.tasks.speech.clone_clip import ClipChooser

MAX_KEPT = 128


async def find(replica: Replica, name: str) -> Voice | None:
    """A saved voice, which travels from the store only when it has changed."""
    if replica.is_primary and not voices.is_saved(name):  # The usual case needs no thread.
        return None
    version, voice = replica.voices.get(name, (None, None))
    found = await replica.on_primary(lambda _: _look_up(name, version))
    return found and _keep(replica, name, found[0], found[1] or voice)


def _look_up(name: str, known: object) -> tuple[object, Voice | None] | None:
    if not (saved := voices.find(name)) or not saved.voice.audio:
        return None
    version = saved.created, saved.voice.text, zlib.crc32(saved.voice.audio.samples.data)
    return version, None if version == known else saved.voice


async def from_clip(replica: Replica, clip: bytes, text: str | None, is_plain: bool) -> Voice:
    """A plain voice has no transcript, so a model follows its speaker's embedding alone."""
    key = await in_thread(lambda: hashlib.sha256(clip).digest()), text, is_plain
    async with nullcontext() if key in replica.voices else replica.turns["voice"]:
        if key in replica.voices:  # Perhaps made while this one waited.
            told, voice = replica.voices[key]
            for notice in told:
                notices.tell(notice)
            return _keep(replica, key, told, voice)
        with notices.copied() as told:
            if is_plain:
                voice = await in_thread(partial(Voice.from_clip, clip))
            else:
                voice = await listen_to(replica, clip, text)
        return _keep(replica, key, told, voice)


async def listen_to(
    replica: Replica, clip: bytes, text: str | None, language: str | None = None
) -> Voice:
    """`Voice.from_audio`, with the server's recogniser, which a bad clip does not load."""

    def read() -> "ClipChooser":
        from tonearm.tasks.speech.clone_clip import (
            ClipChooser,  # It imports torch, which takes seconds.
        )

        return ClipChooser(clip, text)

    reference = await in_thread(read)
    async with replica.models.hold(replica.model_names.find(None, "transcription")) as listener:
        return Voice(*await in_thread(partial(reference.choose, listener, language)))


def _keep(replica: Replica, key: Hashable, version: object, voice: Voice | None) -> Voice:
    assert voice
    replica.voices.pop(key, None)
    replica.voices[key] = version, voice
    if len(replica.voices) > MAX_KEPT:
        del replica.voices[next(iter(replica.voices))]
    return voice
