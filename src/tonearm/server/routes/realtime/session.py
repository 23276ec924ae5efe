"""A Realtime session: what each of the client's events does."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from fastapi import WebSocket
from pydantic import NonNegativeInt

from tonearm.audio.clip import Audio
from tonearm.contracts.chat import Event
from tonearm.server.errors import Refusal, explain
from tonearm.server.http.bodies import Body, Upload, parse
from tonearm.server.http.sockets import MAX_UNTRANSCRIBED, Lane, Socket
from tonearm.server.ids import Json, new_id
from tonearm.server.routes.realtime.config import Config, Transcription, Wish
from tonearm.server.routes.realtime.items import Item, Items
from tonearm.server.routes.realtime.microphone import Microphone
from tonearm.server.routes.realtime.response import Response, Source
from tonearm.server.services.chat import ChatMessage, Dialogue, check_voice, limits, refuse_tools
from tonearm.server.services.speech import STOCK_VOICES, SpeechFields, check, speak
from tonearm.server.services.transcription import deltas
from tonearm.server.threads import in_thread

STYLE_MARK = "Delivery instructions:"  # Pipecat's; the rest of its instructions are boilerplate.
HEARD = "conversation.item.input_audio_transcription"


class Appended(Body):
    audio: Upload


class Truncation(Body):
    item_id: str
    content_index: int = 0
    audio_end_ms: NonNegativeInt


class Change(Body):
    session: Json


class Session(Socket):
    def __init__(self, websocket: WebSocket) -> None:
        super().__init__(websocket)
        self.lanes = self._speaking, self._hearing = [Lane(), Lane()]
        self.responses: dict[str, Response] = {}  # those that are not done
        self.conversation_id, self._items = new_id("conv"), Items()
        self._turn_id = new_id("item")  # of the user's next spoken turn
        self._dialogue = Dialogue(self.replica)
        self._talking: Response | None = None  # the last one that the dialogue made
        name, intent = (websocket.query_params.get(key) for key in ("model", "intent"))
        is_listener = intent == "transcription" or self._tasks(name)[0] == "transcription"
        heard = {"turn_detection": {}, "transcription": {"model": name} if is_listener else None}
        kind = "transcription" if is_listener else "realtime"
        self._config = Config().changed({"type": kind, "model": name, "audio": {"input": heard}})
        self._check_models(self._config)
        self._microphone = Microphone(self._config.audio.input)

    async def run(self) -> None:
        async with aclosing(self._dialogue):
            await self._send_config("session.created")
            await super().run()

    async def send(self, type: str, /, **fields: object) -> None:
        await super().send(type, event_id=new_id("event"), **fields)

    async def send_refusal(self, refusal: Refusal, event: Json) -> None:
        cause = event.get("event_id")
        error = refusal.describe() | {"event_id": cause if isinstance(cause, str) else None}
        await self.send("error", error=error)

    async def send_item(self, happening: str, item: Item) -> None:
        before, type = self._items.before(item), f"conversation.item.{happening}"
        await self.send(type, previous_item_id=before, item=item.describe())

    async def add_item(self, item: Item, after: object = None) -> None:
        for dropped in self._items.add(item, after):
            if self._config.type == "realtime":
                await self.send("conversation.item.deleted", item_id=dropped.id)
        await self.send_item("added", item)

    async def handle(self, event: Json) -> None:
        match event.get("type"):
            case "session.update":
                await self._update(parse(Change, event).session, event)
            case "input_audio_buffer.append":
                await self._hear(parse(Appended, event).audio.read())
            case "input_audio_buffer.commit":
                await self._commit(self._microphone.commit())
            case "input_audio_buffer.clear":
                self._microphone.clear()
                await self.send("input_audio_buffer.cleared")
            case "conversation.item.create":
                item = self._read_item(event.get("item"))
                await self.add_item(item, event.get("previous_item_id"))
                await self.send_item("done", item)
            case "conversation.item.retrieve":
                await self.send_item("retrieved", self._items.find(event.get("item_id")))
            case "conversation.item.delete":
                self._items.all.remove(item := self._items.find(event.get("item_id")))
                await self.send("conversation.item.deleted", item_id=item.id)
            case "conversation.item.truncate":
                await self._truncate(parse(Truncation, event))
            case "response.create":
                await self._respond(event.get("response") or {})
            case "response.cancel":
                await self._cancel(event.get("response_id"))
            case other:
                raise Refusal(f"Unknown event type {other!r}.", param="type", code="invalid_value")

    def _tasks(self, name: str | None) -> list[str]:
        """What a model of this name can do, with its main task first."""
        model_names, tasks = self.replica.model_names, ["conversation", "speech", "transcription"]
        if name and "whisper" in name and model_names.is_stock(name, "transcription"):
            return ["transcription"]
        stock = [task for task in tasks if model_names.is_stock(name, task)]
        if able := stock or [task for task in tasks if task in model_names.get(name or "").tasks]:
            return able
        raise Refusal(f"The model {name} cannot be used for Realtime.", param="model")

    def _check_models(self, config: Config) -> None:
        self._tasks(config.model)
        if hints := config.audio.input.transcription:
            self.replica.model_names.find(hints.model, "transcription")
            hints.options()

    async def _send_config(self, type: str) -> None:
        await self.send(type, session={"id": self.id, **self._config.describe()})

    async def _update(self, changes: Json, event: Json) -> None:
        config = self._config.changed(changes)
        self.replica.check_length(len(config.instructions), "session.instructions")
        self._check_models(config)
        if config.audio.output.voice not in STOCK_VOICES:
            await check(self.replica, self._delivery(config))
        self._config = config
        self._microphone.configure(config.audio.input)
        try:
            refuse_tools(changes.get("tools"))
        except Refusal as refusal:  # The rest still applies, so that the client can go on.
            await self.send_refusal(refusal, event)
        await self._send_config("session.updated")

    def _read_item(self, values: object) -> Item:
        item = Item.read(values, self._config.audio.input.format)
        self.replica.check_length(len(item.text), "item")
        return item

    async def _hear(self, data: bytes) -> None:
        turns = self._config.audio.input.turn_detection
        for edge in await in_thread(partial(self._microphone.add, data)):
            assert turns
            if edge.turn is None:
                start = {"audio_start_ms": edge.milliseconds, "item_id": self._turn_id}
                await self.send("input_audio_buffer.speech_started", **start)
                if turns.interrupt_response and self._is_talking() and self._talking:
                    await self._talking.cancel("turn_detected")
                continue
            end = {"audio_end_ms": edge.milliseconds, "item_id": self._turn_id}
            await self.send("input_audio_buffer.speech_stopped", **end)
            await self._commit(edge.turn)
            if turns.create_response and self._converses() and not self._is_talking():
                await self._respond({})

    async def _commit(self, audio: Audio) -> None:
        item = Item.spoken(self._turn_id, audio if self._converses() else None)
        self._turn_id, before = new_id("item"), [None, *(i.id for i in self._items.all)][-1]
        await self.send("input_audio_buffer.committed", item_id=item.id, previous_item_id=before)
        await self.add_item(item)
        await self.send_item("done", item)
        hints = self._config.audio.input.transcription
        if hints or self._config.type == "transcription":
            await self._hearing.finish(but=MAX_UNTRANSCRIBED)
            self._hearing.add(partial(self._transcribe, item, audio, hints or Transcription()))

    async def _transcribe(self, item: Item, audio: Audio, hints: Transcription) -> None:
        part, text = {"item_id": item.id, "content_index": 0}, ""
        try:
            async with aclosing(deltas(self.replica, hints.model, audio, hints.options())) as texts:
                async for delta in texts:
                    text += delta
                    await self.send(f"{HEARD}.delta", **part, delta=delta)
        except Exception as error:
            await self.send(f"{HEARD}.failed", **part, error=explain(error, self.id).describe())
        else:
            item.content[0]["transcript"] = text
            usage = {"type": "duration", "seconds": audio.duration}
            await self.send(f"{HEARD}.completed", **part, transcript=text, usage=usage)

    async def _truncate(self, wish: Truncation) -> None:
        item = self._items.find(wish.item_id)
        if item.line.role != "assistant":
            raise Refusal("Only the assistant's items can be truncated.", param="item_id")
        for response in [r for r in self.responses.values() if r.item is item]:
            await response.cancel("client_cancelled")
        item.line = self._dialogue.truncated(item.line, item.speed * wish.audio_end_ms / 1000)
        item.content = [{"type": "output_audio", "transcript": ""}]
        await self.send(
            "conversation.item.truncated", **wish.model_dump(include={*Truncation.model_fields})
        )

    async def _cancel(self, id: object) -> None:
        if not (chosen := [r for r in self.responses.values() if id in (None, r.id)]):
            raise Refusal("There is no response to cancel.", code="response_cancel_not_active")
        for response in reversed(chosen):  # So that those in the queue never start.
            await response.cancel("client_cancelled")

    def _converses(self) -> bool:
        return self._config.type == "realtime" and "conversation" in self._tasks(self._config.model)

    def _is_talking(self) -> bool:
        return self._talking is not None and self._talking.id in self.responses

    async def _respond(self, values: Any) -> None:
        if self._config.type == "transcription":
            raise Refusal("A transcription session makes no responses.", param="type")
        wish = parse(Wish, values, "response")
        refuse_tools(wish.tools)
        self._speaking.check_room()
        config = self._config.changed({k: v for k, v in values.items() if v is not None})
        self.replica.check_length(len(config.instructions), "response.instructions")
        self.replica.check_length(len(str(wish.metadata or "")), "response.metadata")
        items = self._items.all if wish.input is None else list(map(self._input, wish.input))
        response = Response(self, config, wish.metadata, wish.conversation == "auto")
        kinds = [(type(part), item.line.role) for item in items for part in item.line.parts]
        is_reading = wish.input is not None and not response.is_kept and kinds == [(str, "user")]
        source: Source
        if "audio" in config.output_modalities and (is_reading or not self._converses()):
            source = partial(self._read_aloud, config, items[-1].text if items else "")
        else:
            source = self._answer(config, wish, items)
            self._talking = response
        self.responses[response.id] = response
        await self.send("response.created", response=response.describe())
        response.task = self._speaking.add(partial(response.run, source))

    def _input(self, values: Json) -> Item:
        is_reference = values.get("type") == "item_reference"
        return self._items.find(values.get("id")) if is_reference else self._read_item(values)

    def _delivery(self, config: Config) -> SpeechFields:
        style, output = config.instructions.partition(STYLE_MARK)[2], config.audio.output
        values = {"model": config.model, "voice": output.voice, "speed": output.speed}
        return parse(SpeechFields, values | {"style": style.strip() or None})

    async def _read_aloud(
        self, config: Config, text: str, line: ChatMessage
    ) -> AsyncGenerator[Event, None]:
        transcript = line.parts[0] = text
        async with aclosing(speak(self.replica, self._delivery(config), text)) as chunks:
            async for chunk in chunks:
                yield Event(transcript, chunk)
                transcript = ""

    def _answer(self, config: Config, wish: Wish, items: list[Item]) -> Source:
        if self._is_talking():
            message = "A response is in progress; wait for it, or cancel it."
            raise Refusal(message, code="conversation_already_has_active_response")
        model = self.replica.model_names.find(config.model, "conversation")
        check_voice(config.audio.output.voice, "audio.output.voice")
        system = [config.instructions, *(i.text for i in items if i.line.role == "system")]
        lines = [item.line for item in items if item.line.role != "system" and item.line.is_said]
        if not lines or lines[-1].role != "user":  # As when an agent is told to greet the caller.
            lines.append(ChatMessage("user", [wish.instructions or "\n".join(system)]))
        limit = None if config.max_output_tokens == "inf" else config.max_output_tokens
        options = limits(limit, "audio" in config.output_modalities)
        options["system"] = "\n".join(filter(None, system)) or None
        return partial(self._dialogue.reply, model, lines, options, speed=config.audio.output.speed)
