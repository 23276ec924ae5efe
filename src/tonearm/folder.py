"""What loaders need of a path, so that a checkpoint's files may also lie inside a GGUF file."""

from typing import Protocol


class Folder(Protocol):
    def __truediv__(self, name: str, /) -> "Folder": ...

    def read_bytes(self) -> bytes: ...
