"""The models that check speech and time its words, held and counted as any other model is."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from tonearm.contracts.speech import SpeechRequest
from tonearm.server.errors import Refusal
from tonearm.server.ids import Json
from tonearm.server.state.model_names import Model, ModelNames
from tonearm.server.state.replica import Replica
from tonearm.server.threads import in_thread
from tonearm.tasks.speech.listeners import (
    default_aligner,
    needs_aligner,
    needs_check,
    tell_unchecked,
)
from tonearm.tasks.speech.roles import shared_language
from tonearm.tasks.speech.speaker import Speaker
from tonearm.text.languages import is_foreign


@asynccontextmanager
async def listeners(
    replica: Replica, speaker: Speaker, options: Json, sample: str, is_streamed: bool
) -> AsyncIterator[Json]:
    """Gives the `check` and `aligner` options, so that the speaker loads no models of its own."""
    check, lent = options.get("check"), dict[str, object]()
    may_check = check is not False and not is_streamed
    if not may_check and not options.get("words"):
        yield lent
        return
    request = SpeechRequest.parse({name: v for name, v in options.items() if name != "check"})
    roles = await in_thread(partial(speaker.roles, request, sample))
    async with AsyncExitStack() as held:
        if may_check and (check or needs_check(roles)):
            whisper = replica.model_names.find(None, "transcription")
            try:
                lent["check"] = model = await held.enter_async_context(replica.models.hold(whisper))
                _check_language(model, shared_language(roles), sample)
            except Refusal as refusal:
                if check:
                    raise
                tell_unchecked(refusal)
                lent["check"] = False
        if needs_aligner(roles):
            name = await in_thread(partial(default_aligner, roles, sample))
            aligner = aligner_named(replica.model_names, name)
            lent["aligner"] = await held.enter_async_context(replica.models.hold(aligner))
        yield lent


def _check_language(whisper: Any, language: str, sample: str) -> None:
    """The operator's Whisper may know only English."""
    is_english = language == "en" or (language == "auto" and not is_foreign(sample[:10_000]))
    if not is_english and len(whisper.languages) == 1:
        raise Refusal(f"{whisper.name} can check only English speech.", param="check")


def aligner_named(model_names: ModelNames, name: str) -> Model:
    """The operator's model of the kind that the library would choose."""
    if name == "whisper":
        return model_names.find(None, "transcription")
    return model_names.get(next(iter(model_names.defaults("alignment")), name))
