"""Gathering the text of a page, as it comes, into passages."""

import re

from tonearm.text.books.draft import Draft, Passage, Reason, Run
from tonearm.text.books.marks import LOOKBACK
from tonearm.text.words import VERSE_END, letters

_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n")
_LOOSE_COMMA = re.compile(r"(?<! ) ++(?=,(?!\d))")
_SIGNPOST = re.compile(
    r"(?i)(?:\W*+(?:(?:back|return|go|skip) to (?:the )?)?(?:next|prev(?:ious)?|back|up|top|home"
    r"|index|toc|(?:table of |main )?contents?|text)(?: chapter| page| section)?\b){1,6}\W*"
)


class Writer:
    def __init__(self, draft: Draft, is_in_epub: bool) -> None:
        self.before = ""  # the end of what the passage has so far to be spoken
        self._draft, self._is_in_epub = draft, is_in_epub
        self._runs: list[tuple[list[str], Reason | None]] = []
        self._level = 0
        self._linked = self._linked_inward = 0  # letters in links, and in those within the book
        self._number = ""  # of the list item whose text is still to come
        self._initial = ""  # a pictured letter that waits for the rest of its word

    def write(self, text: str, level: int = 0, link: str | None = None) -> None:
        first, *others = _BLANK_LINE.split(text)
        self._write(first, level, link)
        for paragraph in others:
            self.end_passage()
            self._write(paragraph, level, link)

    def leave_out(self, text: str, reason: Reason) -> None:
        """Begin a new omission."""
        self._runs.append(([text], reason))

    def add_left_out(self, text: str) -> None:
        """Go on with the last one."""
        self._runs[-1][0].append(text)

    def write_pictured(self, letter: str, level: int) -> None:
        if any(map(str.isalnum, self.before)):
            self._write(letter, level, None)
        else:
            self._initial += letter

    def number_next(self, number: str, has_text: bool) -> None:
        self._number += f"{number} "
        if not has_text:  # To Markdown, a year on a line of its own is an item.
            number, self._number = self._number, ""
            self._write(number, 0, None)

    def break_line(self) -> None:
        if self.before.rstrip(" \n").endswith(VERSE_END) and not self._level:
            self.end_passage()
        else:
            self._append(VERSE_END)

    def break_scene(self) -> None:
        self._draft.add(Passage([Run("* * *")]))

    def begin_cell(self) -> None:
        if self.before.strip() and not self.before.rstrip().endswith(","):
            self._append(",")
        self._append(" ")

    def end_passage(self) -> None:
        runs = [Run("".join(texts), reason) for texts, reason in self._runs]
        if any(run.text.strip() for run in runs):
            passage = Passage(runs, self._level)
            passage.cut((*gap.span(), None) for gap in _LOOSE_COMMA.finditer(passage.untidied))
            if self._linked:
                self._weigh_links(passage)
            self._draft.add(passage)
        self.before, self._runs = "", []
        self._level = self._linked = self._linked_inward = 0

    def end_page(self) -> None:
        self.leave_out(self._initial, Reason.PICTURE)  # No word came for it to begin.
        self.end_passage()

    def _weigh_links(self, passage: Passage) -> None:
        size = len(letters(passage.text))
        if self._linked >= size and not passage.level and _SIGNPOST.fullmatch(passage.text):
            passage.leave_out(Reason.NAVIGATION)
        unlinked = size - self._linked_inward
        is_sentence = unlinked > 5 and passage.is_prose
        passage.is_link = self._linked_inward > 1.5 * unlinked and not (
            is_sentence or passage.level
        )

    def _write(self, text: str, level: int, link: str | None) -> None:
        if not text.strip():
            self._append(text)
            return
        if self._initial:
            text = self._with_initial(text)
        is_after_omission = bool(self._runs and self._runs[-1][1])
        if is_after_omission and self.before[-1:].isdigit() and text[0].isdigit():
            text = f" {text}"  # Or two numbers would become one.
        self._append(self._number + text)
        self._number, self._level = "", self._level or level
        if link and ":" not in link:
            size = len(letters(text))
            self._linked += size
            self._linked_inward += size if self._is_in_epub or link.startswith("#") else 0

    def _with_initial(self, text: str) -> str:
        initial, self._initial = self._initial, ""
        letter, word = initial.strip("\"'“‘«„"), text.lstrip()
        is_word = letter in ("A", "I", "O")
        if word.lstrip("\"'“‘«„").startswith(letter) or (
            word[:2].istitle() and word[1:2].islower()
        ):
            if not is_word or word.startswith(letter):  # The text is whole without the picture.
                self.leave_out(initial, Reason.PICTURE)
                return text
            return f"{initial} {word}"
        return initial + (text if is_word else word)

    def _append(self, text: str) -> None:
        if not self._runs or self._runs[-1][1]:
            self._runs.append(([], None))
        self._runs[-1][0].append(text)
        self.before = (self.before + text[-LOOKBACK:])[-LOOKBACK:]
        if self.before.endswith("  "):
            self.before = f"{self.before.rstrip(' ')} "
