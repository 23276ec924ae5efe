"""A user's list of how to say names and phrases."""

import re
import unicodedata
from collections.abc import Mapping

from tonearm.errors import Error
from tonearm.text.words import check_text

MAX_ENTRIES, MAX_LENGTH = 20_000, 100  # and characters in either side of an entry
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han
# What an entry is matched by: whole words, or characters in scripts that have no spaces.
ATOM = re.compile(rf"[^\W{UNSPACED}]+|\S")


class Pronunciations:
    """A lower-case entry matches any case. One with capitals matches itself, or all capitals."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        if not isinstance(entries, Mapping) or len(entries) > MAX_ENTRIES:
            raise Error(f"The pronunciations must map at most {MAX_ENTRIES:,} words to spellings.")
        self._entries: dict[tuple[str, ...], str] = {}
        self.lookahead = self._longest = 0  # in words after the first, and in atoms
        for written, said in entries.items():
            for side in (written, said):
                if not isinstance(side, str) or not 0 < len(side.strip()) <= MAX_LENGTH:
                    raise Error(
                        f"The pronunciation of {written!r:.50} must have 1 to {MAX_LENGTH} "
                        "characters on each side."
                    )
                check_text(side, "pronunciation")
            atoms = _atoms(unicodedata.normalize("NFC", written))
            self._entries[atoms] = " ".join(said.split())
            self._entries.setdefault(tuple(map(str.upper, atoms)), self._entries[atoms])
            self.lookahead = max(self.lookahead, len(written.split()) - 1)
            self._longest = max(self._longest, len(atoms))
        self._openings = {atoms[0].lower() for atoms in self._entries}

    def may_begin(self, word: str) -> bool:
        return not self._openings.isdisjoint(_atoms(word.lower()))

    def reading_at(self, text: str, place: int) -> tuple[int, str] | None:
        """Where the longest entry that begins at `place` ends, and how it is said."""
        window = text[place : place + 2 * MAX_LENGTH]
        atoms, ends = _atoms(window), [atom.end() for atom in ATOM.finditer(window)]
        for count in range(min(self._longest, len(atoms)), 0, -1):
            for key in (atoms[:count], tuple(map(str.lower, atoms[:count]))):
                if key in self._entries:
                    return place + ends[count - 1], self._entries[key]
        return None


def _atoms(text: str) -> tuple[str, ...]:
    return tuple(ATOM.findall(text.replace("’", "'")))


def parse_pairs(text: str, name: str) -> dict[str, str]:
    """Lines of `left = right`, where a tab serves as `=` and `#` begins a comment line."""
    pairs = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        sides = [side.strip() for side in re.split(r"\t+=?|=", line, maxsplit=1)]
        if len(sides) != 2 or not all(sides):
            raise Error(f"Line {number} of {name} must have two sides with = between them.")
        pairs[sides[0]] = sides[1]
    return pairs
