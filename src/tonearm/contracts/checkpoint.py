"""Where one model's files are, on this machine or on the hub, and opening them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.folder import Folder
from tonearm.options import number
from tonearm.weights import hub

log = logging.getLogger(__name__)
MAX_BATCH = 4096


@dataclass(frozen=True)
class Checkpoint:
    name: str
    family: str  # the package under `tonearm.models`
    files: tuple[str, ...]
    folder: Path | None = None  # if it is not on the hub
    repo: str = ""
    revision: str = "main"
    megabytes: int = 0
    licence: str = ""
    about: str = ""
    notice: str = ""  # What its licence makes a user need to know.
    needs: tuple["Checkpoint", ...] = ()  # what it runs with by default
    gguf_files: tuple[str, ...] = ()  # The GGUF files that hold `files`, if they are not loose.
    weights: str | None = None  # The `weights` option that is nearest to a quantised file's blocks.

    def find(self) -> Path | None:
        """The folder that holds its files, if they are all on this machine."""
        return self.folder or hub.find(self.repo, self.revision, self.gguf_files or self.files)

    def fetch(self, files: Sequence[str] = ()) -> Path:
        """The folder that holds these files, or all of them, after any download."""
        if self.notice and (self.gguf_files or not files) and not self.find():
            log.warning("%s", self.notice)
        if not self.folder:
            return hub.fetch(self.repo, self.revision, self.gguf_files or files or self.files)
        for name in self.gguf_files:
            if not (self.folder / name).exists():
                source = f"; it is published in {self.repo}" if self.repo else ""
                raise Error(f"The model needs {name} in {self.folder}{source}.")
        return self.folder

    def open(self, files: Sequence[str] = ()) -> Folder:
        """Like `fetch`, but the paths of `files` lead into a GGUF file if they are in one."""
        folder = self.fetch(files)
        if not self.gguf_files:
            return folder
        from tonearm.weights.gguf.layouts import open_package

        return open_package([folder / name for name in self.gguf_files])

    def paths_in(self, folder: Path) -> Iterator[Path]:
        """All that it may read there, with the shards that stand for a safetensors file."""
        for path in (folder / name for name in self.gguf_files or self.files):
            yield path
            if path.suffix == ".safetensors":
                yield from sorted(path.parent.glob(f"{path.stem}-*-of-*.safetensors"))

    def user_files(self) -> list[Path]:
        """Those that it reads from a folder of the user's, which no output may replace."""
        parts = (self, *self.needs)
        return [path for part in parts if part.folder for path in part.paths_in(part.folder)]

    def local_folder(self) -> Folder:
        """Like `open`, with no download."""
        if not self.is_here:
            raise Error(f"{self.name} is not whole on this machine; pull it first.")
        return self.open()

    @property
    def is_here(self) -> bool:
        return all(part.find() for part in (self, *self.needs))

    @property
    def subfolder(self) -> str:
        """Where its files lie within that folder."""
        return self.files[0].rpartition("/")[0]

    @property
    def variant(self) -> str:
        """The name of its own folder, which alone tells some of ACE-Step's models apart."""
        place = Path(self.subfolder or self.folder or self.name)
        if place.parent.name == "snapshots":  # In the hub's cache, a folder is named by its commit.
            return place.parents[1].name.rpartition("--")[2].lower()
        return place.name.lower()

    def at(self, folder: Path) -> "Checkpoint":
        """The same model, with its files directly in a folder on this machine."""
        return replace(self, folder=folder, files=tuple(Path(name).name for name in self.files))

    def module(self, name: str) -> Any:
        """One of the family's modules. They are imported late because some import torch."""
        return import_module(f"tonearm.models.{self.family}.{name}")


@dataclass(frozen=True)
class LoadOptions:
    device: str | None = None
    weights: str | None = None
    random_weights: bool = False
    max_batch: int | None = None
    planner: PathLike | None = None
    lora: PathLike | None = None
    lora_strength: float | None = None
    kv_cache: str | None = None

    def __post_init__(self) -> None:
        if self.max_batch is not None:
            number("max_batch", self.max_batch, (int, 1, MAX_BATCH))
        if self.lora_strength is not None:
            number("lora_strength", self.lora_strength, (float, -10, 10))
