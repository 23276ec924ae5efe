"""A session's conversation: its items in order, as the client sees them and as the model does."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from tonearm.audio.clip import Audio
from tonearm.audio.packing import unpack
from tonearm.audio.pauses import is_silent
from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import Body, Upload, parse
from tonearm.server.ids import Json, new_id
from tonearm.server.routes.realtime.config import Format
from tonearm.server.services.chat import ChatMessage, refuse_tools
from tonearm.server.settings import MEGABYTE

MAX_ITEMS, MAX_BYTES = 1000, 64 * MEGABYTE  # The bytes are 17 minutes of the user's speech.


class Content(Body):
    type: Literal["input_text", "input_audio", "output_text", "output_audio", "text", "audio"]
    text: str | None = None
    transcript: str | None = None
    audio: Upload = None


class Message(Body):
    id: str | None = Field(default=None, max_length=200)
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system"]
    content: list[Content] = Field(max_length=100)


@dataclass(eq=False)
class Item:
    id: str
    line: ChatMessage
    content: list[Json]
    status: str = "completed"
    speed: float = 1  # at which its audio was sent

    @staticmethod
    def spoken(id: str, audio: Audio | None) -> "Item":
        parts = [] if audio is None or is_silent(audio.samples) else [audio]
        return Item(id, ChatMessage("user", parts), [{"type": "input_audio", "transcript": None}])

    @staticmethod
    def read(values: object, format: Format) -> "Item":
        refuse_tools(isinstance(values, dict) and "function_call" in str(values.get("type")))
        message = parse(Message, values, "item")
        item = Item(message.id or new_id("item"), ChatMessage(message.role, []), [])
        for part in message.content:
            item.content.append(part.pick(["type", "text", "transcript"]))
            if part.audio and message.role == "user":
                audio = unpack(part.audio.read(), *format.packing)
                item.line.parts += Item.spoken(item.id, audio).line.parts
            else:
                item.line.parts += filter(None, [part.text or part.transcript])
        return item

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.line.parts if isinstance(part, str))

    @property
    def size(self) -> int:
        audio = sum(part.samples.nbytes for part in self.line.parts if isinstance(part, Audio))
        return audio + sum(len(value or "") for part in self.content for value in part.values())

    def describe(self) -> Json:
        kind = {"id": self.id, "object": "realtime.item", "type": "message", "role": self.line.role}
        return kind | {"status": self.status, "content": self.content}


class Items:
    def __init__(self) -> None:
        self.all: list[Item] = []

    def find(self, id: object, param: str = "item_id") -> Item:
        for item in self.all:
            if item.id == id:
                return item
        raise Refusal(f"There is no item {id!r}.", param=param, code="item_not_found")

    def before(self, item: Item) -> str | None:
        place = self.all.index(item) if item in self.all else 0
        return self.all[place - 1].id if place else None

    def add(self, item: Item, after: object = None) -> list[Item]:
        """Returns the oldest items, if they had to go. Half do, so that it is seldom."""
        if any(other.id == item.id for other in self.all):
            raise Refusal(f"There is already an item {item.id!r}.", param="item.id")
        place = 0 if after == "root" else len(self.all)
        if after not in (None, "root"):
            place = self.all.index(self.find(after, "previous_item_id")) + 1
        self.all.insert(place, item)
        dropped = []
        while len(self.all) > MAX_ITEMS or sum(other.size for other in self.all) > MAX_BYTES:
            others = [other for other in self.all if other is not item]
            if not others:
                break
            dropped += others[: (len(others) + 1) // 2]
            self.all = [other for other in self.all if other not in dropped]
        return dropped
