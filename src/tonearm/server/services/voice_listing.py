"""The voices that a client may ask for, and the languages that each one accepts."""

from contextlib import suppress

from tonearm.catalog.published import CATALOG
from tonearm.contracts.speech import SpeechRequest
from tonearm.errors import Error
from tonearm.server.errors import Refusal
from tonearm.server.ids import Json
from tonearm.server.services.speech import STOCK_VOICES, SpeechFields, check, choose
from tonearm.server.state.model_names import Model
from tonearm.server.state.replica import Replica
from tonearm.tasks.speech import voices
from tonearm.text.languages import NAMES
from tonearm.text.script import NARRATOR


async def list_voices(replica: Replica, name: str | None) -> list[Json]:
    model_names = replica.model_names
    if model_names.is_stock(name, "speech") and not (
        model_names.has_gpu or model_names.defaults("speech")
    ):
        own = [checkpoint.name for checkpoint in CATALOG if checkpoint.family == "piper"]
    else:
        model, _ = await choose(replica, SpeechFields(model=name), "")
        own = (await replica.models.blank(model)).voices
    saved = await replica.on_primary(lambda _: list(map(_describe, voices.list())))
    kinds = dict.fromkeys(own, "built_in") | dict.fromkeys(STOCK_VOICES, "stock")
    kinds |= dict.fromkeys(replica.settings.voices, "stock")
    listed = {
        id: {"id": id, "name": id, "object": "audio.voice", "type": k} for id, k in kinds.items()
    }
    return list((listed | {voice["id"]: voice for voice in saved}).values())


def _describe(saved: voices.Saved | None) -> Json:
    assert saved
    facts: Json = {"id": saved.name, "name": saved.label, "object": "audio.voice"}
    facts |= {"consent": saved.notes, "text": saved.text}
    kind = {"type": "prompt" if saved.description else "audio_sample", "prompt": saved.description}
    return facts | kind | {"created_at": int(saved.created.timestamp())}


async def languages_of(replica: Replica, name: str | None, voice: str | None) -> list[str]:
    """No weights are read. Where the server chooses the model, the language may decide it."""
    languages, unavailable = [], set[Model]()
    for language in sorted({*NAMES, *await _own(replica, name, voice)}):
        fields = SpeechFields(model=name, voice=voice, language=language)
        with suppress(Error):
            model, _ = await choose(replica, fields, "")
            if model in unavailable:  # Each try would wait for the hub again.
                continue
            try:
                await replica.models.blank(model)
            except Refusal:
                unavailable.add(model)
                continue
            await check(replica, fields)
            languages.append(language)
    return languages


async def _own(replica: Replica, name: str | None, voice: str | None) -> set[str]:
    """A voice of Piper's or Kokoro's may have a language that no model of many languages has."""
    with suppress(Error):
        model, options = await choose(replica, SpeechFields(model=name, voice=voice), "")
        roles = (await replica.models.blank(model)).roles(SpeechRequest.parse(options))
        return {roles[NARRATOR].language} - {"auto"}
    return set()
