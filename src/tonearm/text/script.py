"""A script: text in which a line that begins `Name:` passes the word to that speaker."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from tonearm.errors import Error

NARRATOR = "narrator"  # Speaks first, and in the request's own voice unless the cast has another.
_LABEL = re.compile(
    r"""(?:[\s\ufeff>*_-]|\x1b\[[\d;]*m){0,20} (\w[\w\s.'’-]{0,39}) [*_]{0,2}
    (?:\s?[*_]?\([^()]{1,80}\)[*_]{0,2})?  # a direction, such as (whispering)
    [:：] (?:[*_]{1,2}(?!\S))?""",
    re.VERBOSE,
)


def speaker_key(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.replace("’", "'").split())).casefold()


class Script:
    """Remembers who is speaking from one text to the next."""

    def __init__(self, cast: Iterable[str]) -> None:
        self._cast = {NARRATOR, *cast}
        self.speaker = NARRATOR

    def turns(self, text: str) -> Iterator[tuple[str, str]]:
        """Each speaker, with what they say."""
        lines: list[str] = []
        for line in unicodedata.normalize("NFC", text).splitlines(keepends=True):
            if (label := _LABEL.match(line)) and self._is_speaker(label):
                yield self.speaker, "".join(lines)
                self.speaker, lines, line = speaker_key(label[1]), [], line[label.end() :]
            lines.append(line)
        yield self.speaker, "".join(lines)

    def _is_speaker(self, label: re.Match[str]) -> bool:
        if speaker_key(name := label[1]) in self._cast:
            return True
        words, rest = name.split(), label.string[label.end() :]
        is_name = len(words) <= 3 and not any(word[0].islower() for word in words)
        if is_name and not name[0].isdigit() and not rest.startswith(("/", *"0123456789")):
            raise Error(f"The speaker {name.strip()!r} has no voice; add one to the cast.")
        return False
