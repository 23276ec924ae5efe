"""A script: text in which a line that begins `Name:` passes the word to that speaker."""

import re
from collections.abc import Iterable, Iterator

from tonearm.errors import Error

NARRATOR = "narrator"  # Speaks first, and in the request's own voice unless the cast has another.
_LABEL = re.compile(
    r"[ \t\ufeff]{0,20}[*_]{0,2}(\w[\w .'’-]{0,39})[*_]{0,2}(?::[*_]{0,2}(?!\S)|：)"
)


def speaker_key(name: str) -> str:
    return " ".join(name.split()).casefold()


class Script:
    """Remembers who is speaking from one text to the next."""

    def __init__(self, cast: Iterable[str]) -> None:
        self._cast = {NARRATOR, *cast}
        self.speaker = NARRATOR

    def turns(self, text: str) -> Iterator[tuple[str, str]]:
        """Each speaker, with what they say."""
        lines: list[str] = []
        for line in text.splitlines(keepends=True):
            if (label := _LABEL.match(line)) and self._is_speaker(label[1]):
                yield self.speaker, "".join(lines)
                self.speaker, lines, line = speaker_key(label[1]), [], line[label.end() :]
            lines.append(line)
        yield self.speaker, "".join(lines)

    def _is_speaker(self, name: str) -> bool:
        if speaker_key(name) in self._cast:
            return True
        words = name.split()
        if len(words) <= 3 and not name[0].isdigit() and not any(w[0].islower() for w in words):
            raise Error(f"The speaker {name.strip()!r} has no voice; add one to the cast.")
        return False
