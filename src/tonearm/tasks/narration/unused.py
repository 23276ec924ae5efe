"""What a folder of pieces holds that no output uses: takes of removed text or of other settings.

Several outputs share the folder, so each one lists the keys that it was made from.
"""

import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tonearm import notices
from tonearm.files import write_atomically, write_errors
from tonearm.tasks.narration.output import BOOK_FORMATS, Output
from tonearm.tasks.narration.store import VERSION, Store

KEYS = "keys.json"
_TAKE = re.compile(r"[0-9a-f]{24}(x\d+)?-[0-9a-f]{8}\.wav")


@dataclass(frozen=True)
class Amount:
    pieces: int = 0
    size: int = 0  # bytes, with the encoded parts of outputs that are gone


def note_keys(output: Output, keys: Iterable[str]) -> None:
    with write_atomically(output.parts / KEYS, output.pieces) as file, write_errors(output.pieces):
        file.write(json.dumps({"version": VERSION, "keys": sorted(keys)}).encode())


class Unused:
    """The store must be locked, so that no run is adding to it."""

    def __init__(self, store: Store) -> None:
        self._store, self._keys = store, set[str]()
        self._parts: list[Path] = []
        self._unlisted: list[Output] = []
        for output in _outputs(store.folder):
            if not (output.numbered_files() if output.is_folder else output.path.exists()):
                self._parts.append(output.parts)
            elif (keys := _keys(output)) is None:
                self._unlisted.append(output)
                self._keys.update(store.journal)
            else:
                self._keys.update(keys)
        used = {record.file for key, record in store.journal.items() if key in self._keys}
        takes = (path for path in store.folder.iterdir() if _TAKE.fullmatch(path.name))
        self._takes = [path for path in takes if path.name not in used]
        parts = [path for folder in self._parts for path in folder.glob("*.encoded")]
        self.amount = Amount(len(self._takes), sum(p.stat().st_size for p in self._takes + parts))

    def remove(self) -> None:
        """The audio goes first, since that makes room on a full disk for the new journal."""
        for output in self._unlisted:
            notices.tell(
                f"Every piece is kept, because it is not known which ones {output.path.name} was "
                f"made from. Narrate it again as {output.extension}, or move it away."
            )
        with write_errors(self._store.folder):
            for path in self._takes:
                path.unlink()
            for folder in self._parts:
                shutil.rmtree(folder)
        self._store.keep_only(self._keys)


def _outputs(pieces: Path) -> list[Output]:
    """Those that have been encoded from these pieces, whether or not they are still there."""
    stem = pieces.with_suffix("")
    spellings = {f"{p.stem}{p.suffix.lower()}": p for p in pieces.parent.iterdir()}  # book.M4B
    outputs = []
    for extension in BOOK_FORMATS:
        name = f"{stem.name}.{extension}"
        file = spellings.get(name, stem.with_name(name))
        outputs += [Output(file, extension, False), Output(stem, extension, True)]
    return [output for output in outputs if output.parts.is_dir()]


def _keys(output: Output) -> set[str] | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        values = json.loads((output.parts / KEYS).read_bytes())
        if values["version"] == VERSION:
            return set(values["keys"])
    return None
