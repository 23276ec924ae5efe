"""A script: text in which a line that begins `Name:` passes the word to that speaker."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from tonearm import notices
from tonearm.errors import Error
from tonearm.text.languages import is_common_english

NARRATOR = "narrator"  # Speaks first, and in the request's own voice unless the cast has another.
MAX_DOUBTS = 10  # labels that the user is told of
LONGEST_NAME = 5  # words, as in "Old woman at the door"
_LABEL = re.compile(
    r"""(?:[\s\ufeff>*_•–—-]|\x1b\[[\d;]*m){0,20} (?:[\[(]\d\d?:[\d:.]{2,9}[\])]\s)?  # [01:30]
    [\[(]? (\w[\w\s.,&/\#'’-]{0,59}+) [\])]? [*_]{0,2}
    ((?:\s?[*_]?(?:\([^()]{1,80}\)|\[[^][]{1,80}\]|\{[^{}]{1,80}\})[*_]{0,2}){0,3})  # (whispering)
    \s? [:：] (?:[*_]{1,2}(?!\S))?""",
    re.VERBOSE,
)
_JOINING = re.compile("of|the|and|in|at|d[aeiu]|del|l[ae]|v[ao]n|de[nr]")  # as in Duke of York
_SENTENCE_END = re.compile(r"""(?:^|[.!?…。！？—)\]])["'”’»*_]*$""")


def speaker_key(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.replace("’", "'").split())).casefold()


class Script:
    """Remembers who is speaking from one text to the next."""

    def __init__(self, cast: Iterable[str]) -> None:
        self._cast = {NARRATOR, *cast}
        self.speaker = NARRATOR
        self._doubts: set[str] = set()

    def turns(self, text: str) -> Iterator[tuple[str, str]]:
        """Each speaker, with what they say."""
        lines: list[str] = []
        for line in unicodedata.normalize("NFC", text).splitlines(keepends=True):
            if label := _LABEL.match(line):
                if (speaker := speaker_key(label[1].rstrip("_,"))) in self._cast:
                    yield self.speaker, "".join(lines)
                    self.speaker, lines, line = speaker, [], line[label.end() :]
                else:
                    self._check_uncast(label, "".join(lines[-1:]))
            lines.append(line)
        yield self.speaker, "".join(lines)

    def _check_uncast(self, label: re.Match[str], previous: str) -> None:
        """Refuse what is plainly a speaker's name, and tell of what may be one."""
        name, rest = label[1].strip(), label.string[label.end() :]
        words = name.split()
        if rest.startswith(("/", *"0123456789")) or not re.search(r"[^\W\d]", name):
            return
        in_lower_case = [word for word in words if word[0].islower()]
        is_name = not name[0].islower() and all(map(_JOINING.fullmatch, in_lower_case))
        # A wrapped sentence may have a colon after a line's first words.
        is_own_line = bool(_SENTENCE_END.search(previous.strip()[-8:]))
        is_short = len(words) <= 3 and not any(map(is_common_english, words[1:]))
        if is_name and (is_own_line or (len(words) <= 3 and not in_lower_case)):
            raise _uncast(name)
        if is_own_line and len(words) <= LONGEST_NAME and rest.strip():
            if is_short and (name[0].islower() or label[2]):
                raise _uncast(name)
            if name not in self._doubts and len(self._doubts) < MAX_DOUBTS:
                self._doubts.add(name)
                notices.tell(f"{name!r} is read as text; if it is a speaker, add it to the cast.")


def _uncast(name: str) -> Error:
    return Error(f"The speaker {name!r} has no voice; add one to the cast.")
