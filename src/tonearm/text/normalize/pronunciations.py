"""A user's list of how to say names and phrases."""

import re
import unicodedata
from collections.abc import Mapping
from itertools import islice

from tonearm import notices
from tonearm.errors import Error
from tonearm.text import ipa
from tonearm.text.languages import UNSPACED
from tonearm.text.words import check_text, plain_form

MAX_ENTRIES, MAX_LENGTH = 20_000, 100  # and characters in either side of an entry
# The vowel signs and points of Indian scripts, Hebrew and Arabic, which `\w` leaves out.
_MARKS = "".join(c for c in map(chr, range(0x300, 0xE00)) if unicodedata.category(c)[0] == "M")
# What an entry is matched by: whole words, their endings, or characters in scripts with no spaces.
ATOM = re.compile(
    rf"(?:[^\W{UNSPACED}]+|[{_MARKS}])++(?:(?<=[nN])['’][tT]\b)?|['’](?:re|ve|ll|[dmsS])\b|\S"
)
_PHONEMES = re.compile(r"(?<!\S)/([^/]*[^/\s][^/]*)/(?!\S)")
_EQUALS = "<?=+>?|:=|--?>|[→⇒＝]"
_COMMENT = re.compile(r"#(?:#|\s(?!\s*=\s+\w)|$)|```")  # but not an entry for #MeToo, or for #
_STRAY_SIGN = re.compile(rf"{_EQUALS}|\||\s(?://|;)")  # It would be said, with all that follows.
_HEADER = re.compile(
    r"(?i)(?:words?|terms?|text|written|graphemes?|names?|original|from)"
    r"=(?:say|said|spoken|pronunciations?|respellings?|ipa|phonemes?|alias|replacement|to)(?: as)?"
)


class Pronunciations:
    """A lower-case entry matches any case. One with capitals matches itself, or all capitals."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        if not isinstance(entries, Mapping) or len(entries) > MAX_ENTRIES:
            raise Error(f"The pronunciations must map at most {MAX_ENTRIES:,} words to spellings.")
        self._entries: dict[tuple[str, ...], str] = {}
        self._longest: dict[str, int] = {}  # in atoms, of the entries that begin with each
        self.lookahead = 0  # in words after the first
        self.phonemes: dict[str, list[str]] = {}  # of each word, for the entries that have any
        for written, said in entries.items():
            words = _said_form(written, said)
            atoms = _atoms(plain_form(written))
            self._entries[atoms] = words
            if phonemes := ipa.TOKEN.findall(words):
                self.phonemes[written] = phonemes
            self._entries.setdefault(tuple(map(str.upper, atoms)), words)
            self.lookahead = max(self.lookahead, len(written.split()) - 1)
            opening = atoms[0].casefold()
            self._longest[opening] = max(self._longest.get(opening, 0), len(atoms))

    def may_begin(self, word: str) -> bool:
        return any(atom.casefold() in self._longest for atom in _atoms(word))

    def reading_at(self, text: str, place: int) -> tuple[int, str] | None:
        """Where the longest entry that begins at `place` ends, and how it is said."""
        atoms = ATOM.finditer(text, place)
        first = next(atoms)
        found = [first, *islice(atoms, self._longest.get(_atoms(first[0])[0].casefold(), 1) - 1)]
        written = _atoms(text[place : found[-1].end()])
        lowered = tuple(map(str.lower, written))
        for count in range(len(written), 0, -1):
            if said := self._entries.get(written[:count]) or self._entries.get(lowered[:count]):
                return found[count - 1].end(), said
        return None


def _said_form(written: str, said: str) -> str:
    """Checks both sides."""
    for side in (written, said):
        if not isinstance(side, str) or not 0 < len(plain_form(side).strip()) <= MAX_LENGTH:
            raise Error(
                f"The pronunciation of {written!r:.50} must have 1 to {MAX_LENGTH} characters on "
                "each side."
            )
        check_text(side, "pronunciation")
    said = " ".join(said.replace(ipa.FENCE, " ").split())
    if re.search("[ˈˌː]", _PHONEMES.sub("", said)):
        raise Error(f"The pronunciation of {written!r:.50} looks like IPA; put it between slashes.")
    return _PHONEMES.sub(lambda match: ipa.tokens(match[1]), said)


def _atoms(text: str) -> tuple[str, ...]:
    return tuple(ATOM.findall(text.replace("’", "'")))


def parse_pairs(text: str, name: str) -> dict[str, str]:
    """Lines of `left = right`, where a tab or an arrow serves as `=` and `# ` begins a comment."""
    pairs: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, text.replace("\0", "").splitlines()), 1):
        sides = _sides(line)
        is_entry = len(sides) > 1 and all(sides[:2])
        if not line or _COMMENT.match(line) or (line[0] == "#" and not is_entry):
            continue
        if not is_entry:
            raise Error(f"Line {number} of {name} must have two sides with ' = ' between them.")
        written, said, *others = sides
        if sign := _STRAY_SIGN.search(said):
            raise Error(
                f"Line {number} of {name} has {sign[0].strip()!r} in its respelling; remove it, or "
                "put ' # ' before a comment."
            )
        if not pairs and _HEADER.fullmatch(f"{written}={said}"):
            notices.tell(f"Line {number} of {name} is taken for a header, not a pronunciation.")
            continue
        if any(others):
            notices.tell(f"Only the first two columns of {name} are used.")
        try:
            _said_form(written, said)
        except Error as error:
            raise Error(f"Line {number} of {name}: {error}") from error
        if pairs.setdefault(written, said) != said:
            raise Error(f"Line {number} of {name} gives {written!r:.50} a second pronunciation.")
    if not pairs:
        notices.tell(f"There are no pronunciations in {name}.")
    return pairs


def _sides(line: str) -> list[str]:
    """A sign between spaces parts them before one that may be within a word, as in E=mc2."""
    line = re.split(r"\s#(?!\S)", re.sub(r"^[-*•] (?=\w)", "", line))[0]
    sides = re.split(rf"(?<=\s)(?:{_EQUALS})(?=\s)", line, maxsplit=1)
    if len(sides) == 1 or "\t" in sides[0].strip():
        sides = re.split(r"\t+" if "\t" in line else _EQUALS, line)
        if len(sides) > 2 and "\t" not in line:
            return []
    written, *rest = sides
    columns = re.split(r"\t+", re.split(r"\s#", "\t".join(rest).lstrip())[0])
    columns[0] = re.sub(f"^(?:{_EQUALS})", "", columns[0])
    return [re.sub('^["“”]|["“”],?$', "", side.strip()) for side in (written, *columns)]
