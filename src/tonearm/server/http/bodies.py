"""Reading a request's fields, from JSON or from a form alike.

The classes say only which fields exist and what other servers call them. The library checks the
values.
"""

import base64
import io
import json
import re
from collections.abc import Collection
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, TypeVar, get_origin

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
)
from starlette.datastructures import UploadFile
from starlette.requests import HTTPConnection, Request

from tonearm.server.errors import Refusal, too_large
from tonearm.server.http.invalid import invalid, place_in
from tonearm.server.ids import Json
from tonearm.server.settings import MAX_CLIP, MEGABYTE
from tonearm.server.threads import in_thread

if TYPE_CHECKING:
    from tonearm.server.http.context import RequestContext

B = TypeVar("B", bound="Body")
MAX_FILES, MAX_FIELDS = 8, 256
MAX_VALUES = 200_000  # in a JSON text, where each takes many times its bytes once parsed
IGNORED = "x-ignored-fields"

_reply_headers: ContextVar[dict[str, str]] = ContextVar("reply_headers")


class Body(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    def pick(self, names: Collection[str]) -> Json:
        """Those of these fields that were given."""
        values = {name: getattr(self, name) for name in names if name in self.model_fields_set}
        return {name: value for name, value in values.items() if value is not None}


def also(*names: str) -> Any:
    """An optional field that has several names."""
    return Field(None, validation_alias=AliasChoices(*names))


def context_of(connection: HTTPConnection) -> "RequestContext":
    context: RequestContext = connection.scope["context"]
    return context


def from_base64(text: Any) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (AttributeError, ValueError):
        raise ValueError(
            "must be an upload, base64 or a data URL; paths and addresses are never read"
        ) from None


def _recording(value: Any) -> BinaryIO:
    if isinstance(value, UploadFile):
        return value.file
    if isinstance(value, dict):  # As OpenAI's input_audio and audio.cpp's voice_ref hold it.
        value = value.get("data")
    if isinstance(value, str) and value.startswith("data:"):
        value = value.partition(";base64,")[2]
    return io.BytesIO(from_base64(value))


# An open binary file.
Upload = Annotated[
    Any, BeforeValidator(_recording), WithJsonSchema({"type": "string", "format": "binary"})
]


# A voice is named by a string, or by {"id": name}.
VoiceName = Annotated[
    str, BeforeValidator(lambda voice: voice.get("id", voice) if isinstance(voice, dict) else voice)
]


def read_clip(file: BinaryIO, param: str) -> bytes:
    if file.seek(0, 2) > MAX_CLIP:
        raise too_large(f"{param} upload", f"{MAX_CLIP // MEGABYTE} MB", param)
    file.seek(0)
    return file.read()


def parse_json(text: str | bytes | bytearray) -> Json:
    marks: Any = ",[{" if isinstance(text, str) else b",[{"
    if len(text) > MAX_VALUES and sum(map(text.count, marks)) > MAX_VALUES:
        raise too_large("JSON", f"{MAX_VALUES:,} values")
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise Refusal("What was sent is not a JSON object.", code="invalid_json")
    return values


def parse(kind: type[B], values: Any, name: str = "body") -> B:
    """A null is the same as a missing field. `name` is what a message calls the whole."""
    if isinstance(values, dict):
        values = {key: value for key, value in values.items() if value is not None}
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid(first, place_in(values, first) or [name]) from None


async def read(request: Request, kind: type[B]) -> B:
    """Unknown fields are ignored, as other servers do, but the reply's headers name them."""
    context = context_of(request)
    if context.is_form:
        form = await request.form(max_files=MAX_FILES, max_fields=MAX_FIELDS)
        context.held.push_async_callback(form.close)
        body = parse(kind, _gather(form.multi_items(), _lists(kind)))
    else:
        body = await _read_json(request, kind)
    _reply_headers.set(context.headers)
    for name in list(body.model_extra or ())[:20]:
        name_as_ignored(re.sub(r"[^\w-]", "?", name[:40], flags=re.A))
    return body


def name_as_ignored(field: str) -> None:
    """In the headers of the reply to the body that was read. A socket's message has none."""
    headers = _reply_headers.get({})
    earlier = headers[IGNORED].split(", ") if IGNORED in headers else []
    headers[IGNORED] = ", ".join(dict.fromkeys([*earlier, field]))


async def _read_json(request: Request, kind: type[B]) -> B:
    text = bytearray()  # `request.body` would keep it until the reply has ended.
    async for block in request.stream():
        text += block
    if len(text) <= MEGABYTE:
        return parse(kind, parse_json(text))
    # On the event loop, a few large ones would stall every stream for seconds.
    async with context_of(request).replica.turns["body"]:
        return await in_thread(lambda: parse(kind, parse_json(text)))


def _gather(items: list[tuple[str, Any]], lists: set[str]) -> Json:
    """`a[]` adds to a list, as `a` does if it is one, and `a[b]` to an object."""
    values: Json = {}
    for key, value in items:
        name, _, inner = key.removesuffix("]").partition("[")
        if value == "":  # What a page's form sends for a box that was left blank.
            continue
        is_list = name in lists or key.endswith("[]")
        if is_list and isinstance(values.setdefault(name, []), list):
            values[name].append(value)
        elif inner and isinstance(values.setdefault(name, {}), dict):
            values[name][inner] = value
        elif name in values:
            raise Refusal(f"The field {name} is given twice.", param=name)
        else:
            values[name] = value
    return values


@cache
def _lists(kind: type[Body]) -> set[str]:
    return {name for name, f in kind.model_fields.items() if get_origin(f.annotation) is list}


def documented(kind: type[Body]) -> Json:
    """The OpenAPI entry of a route that calls `read`."""
    schema = kind.model_json_schema()
    parts = schema.pop("$defs", {})

    def inline(value: Any) -> Any:
        if isinstance(value, dict) and "$ref" in value:
            return inline(parts[value["$ref"].rpartition("/")[2]])
        if isinstance(value, dict):
            return {key: inline(item) for key, item in value.items()}
        return list(map(inline, value)) if isinstance(value, list) else value

    content = {
        type: {"schema": inline(schema)} for type in ("application/json", "multipart/form-data")
    }
    return {"requestBody": {"required": True, "content": content}}
