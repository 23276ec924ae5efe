"""What loaders need of a path, so that a checkpoint's files may also lie inside a GGUF file."""

from typing import Protocol


class Place(Protocol):
    def __truediv__(self, name: str, /) -> "Place": ...

    def read_bytes(self) -> bytes: ...
