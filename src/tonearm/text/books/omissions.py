"""What is left out of a book in any format: a licence, printed contents, and notes in brackets."""

import re
from collections.abc import Iterator

from tonearm.text.books.draft import Draft, Passage, Reason, Run
from tonearm.text.books.marks import leave_out_typed_marks, note_labels
from tonearm.text.books.outline import LABEL, MAX_TITLE
from tonearm.text.words import has_words, letters

CONTENTS = re.compile(
    r"(?i)(?:table of )?contents\W*|inhalt(?:sverzeichnis)?|table des matières|[íi]ndice|目[录次]"
)
FEWEST_ENTRIES = 3  # in a table of contents that has no title
LONGEST_NOTE = 30  # paragraphs within one pair of brackets
_LABEL = re.compile(LABEL)
_PAGE = re.compile(r"[\[{](?:Pg|Page|p\.) ?[\divxlc]{1,8}[\]}]")
_ITS_PAGE = re.compile(r"(?:\.\.|\. \.|\s\s)[. ]*+\d+$")  # at the end of a line of contents
_BRACKETED = re.compile(
    r"\[(?:(?P<picture>Illustration)|(?:Foot|Side)note(?:\s\w{1,4})?|Transcriber['’]s\s[Nn]otes?)"
    r"(?=[:.\]])"
)
_GUTENBERG_START = re.compile(r"\*\*\* ?START OF TH\w+ PROJECT GUTENBERG[^*]{0,300}\**")
_GUTENBERG_END = re.compile(r"(?i)(?:^\s*+|\*\*\* ?)END OF (?:TH\w+ )?PROJECT GUTENBERG")
_GUTENBERG_CREDIT = re.compile(r"(?:This e-?book was )?(?:Produced|E-?text prepared) by ", re.I)


def leave_out_furniture(draft: Draft) -> None:
    _leave_out_gutenberg(draft)
    notes = note_labels(draft.passages)
    _leave_out_bracketed(draft.passages)
    leave_out_typed_marks(draft.passages, notes)
    _leave_out_contents([passage for passage in draft.passages if _has_any_words(passage)])


def _has_any_words(passage: Passage) -> bool:
    return any(has_words(run.text) for run in passage.runs)


def _leave_out_gutenberg(draft: Draft) -> None:
    """Project Gutenberg wraps each volume in its licence, which also names the title and author."""
    is_inside = not any(_GUTENBERG_START.search(passage.text) for passage in draft.passages)
    reasons = (run.reason for passage in draft.passages for run in passage.runs)
    has_header, opening = not is_inside or Reason.LICENCE in reasons, range(0)
    for index, passage in enumerate(draft.passages):
        text = passage.untidied
        first = 0 if is_inside else len(text)
        if start := _GUTENBERG_START.search(text):
            is_inside, first, opening = True, start.end(), range(index, index + 5)
        for line in text[:first].splitlines():
            if fact := re.fullmatch(r"(Title|Author|Language): (.+)", line.strip()):
                name = fact[1].lower()
                if name not in draft.facts or "Gutenberg" in draft.facts[name]:
                    draft.facts[name] = fact[2]
        last = len(text)
        if (end := _GUTENBERG_END.search(text[first:])) and (has_header or "*" in end[0]):
            is_inside, last = False, first + end.start()
        if index in opening and _GUTENBERG_CREDIT.match(text[first:].lstrip()):
            first = last
        edges = (0, first), (last, len(text))
        passage.cut((start, stop, Reason.LICENCE) for start, stop in edges if start < stop)


def _leave_out_bracketed(passages: list[Passage]) -> None:
    """Such as [Footnote 1: …], which may run on through paragraphs, and must be closed."""
    for index, passage in enumerate(passages):
        if "[" not in passage.text and "{" not in passage.text:
            continue
        passage.cut((*at.span(), Reason.PAGE_NUMBER) for at in _PAGE.finditer(passage.untidied))
        text, place, spans = passage.untidied, 0, []
        while found := _BRACKETED.search(text, place):
            reason = Reason.CAPTION if found["picture"] else Reason.NOTE
            place, depth = _closing(text, found.start(), 0)
            if not depth or _leave_out_rest(passages[index + 1 : index + LONGEST_NOTE], reason):
                spans.append((found.start(), place, reason))
        passage.cut(spans)


def _closing(text: str, start: int, depth: int) -> tuple[int, int]:
    """Where the brackets close or the text ends, and how many are then open."""
    for bracket in re.compile(r"[\[\]]").finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end(), 0
    return len(text), depth


def _leave_out_rest(following: list[Passage], reason: Reason) -> bool:
    """Up to the bracket that ends a paragraph and closes one that is open, if there is one."""
    depth = 1
    for count, passage in enumerate(following, 1):
        if (passage.level and reason == Reason.NOTE) or _BRACKETED.match(passage.text):
            return False
        end, depth = _closing(passage.text, 0, depth)
        if not depth:
            if has_words(passage.text[end:]):
                return False
            for inside in following[:count]:
                inside.leave_out(reason)
            return True
    return False


def _keys(line: str) -> tuple[set[str], set[str]]:
    """What a line of a table of contents can share with its heading: its words, and its label."""
    line = _ITS_PAGE.sub("", line.strip()[:MAX_TITLE])
    label = found[0] if (found := _LABEL.match(line)) else ""
    return {letters(line), letters(line[len(label) :])} - {""}, {letters(label)} - {""}


def _leave_out_contents(passages: list[Passage]) -> None:
    for table in list(_tables_of_contents(passages)):
        for passage in table:
            passage.leave_out(Reason.NAVIGATION)
    for index, passage in enumerate(passages):
        if CONTENTS.fullmatch(passage.text):
            following = (run for near in passages[index + 1 : index + 4] for run in near.runs)
            if any(run.reason == Reason.NAVIGATION for run in following):
                passage.leave_out(Reason.NAVIGATION)


def _tables_of_contents(passages: list[Passage]) -> Iterator[list[Passage]]:
    """Runs of passages that only name the headings to come, or link to places in the book."""
    headings = ((index, _keys(p.text)) for index, p in enumerate(passages) if p.level)
    last = {key: index for index, (words, label) in headings for key in words | label}
    table: list[Passage] = []
    entries: list[set[str]] = []
    is_titled = is_introduced = False  # by "Contents", and by a sentence that leads into a list
    for index, passage in enumerate([*passages, Passage([Run("End")])]):  # which closes a table
        if not passage.text:
            continue
        lines = [line for line in passage.untidied.splitlines() if has_words(line)]
        # Elsewhere, a line that only begins as a heading does is prose, or a numbered step.
        keys = [words | label if is_titled else words for words, label in map(_keys, lines)]
        listed = [own for own in keys if any(last.get(key, 0) > index for key in own)]
        is_dialogue = len(lines) == 1 and passage.text[0] in "\"'“‘«„—"  # such as a count aloud
        has_page = is_titled and bool(_ITS_PAGE.search(passage.untidied.rstrip()[-MAX_TITLE:]))
        # A paragraph may go on to list headings, as an exercise lists the sections that it uses.
        names_headings = 2 * len(listed) > len(lines) and (is_titled or keys[0] in listed)
        is_entry = (names_headings and not is_dialogue) or passage.is_link or has_page
        is_first_again = bool(passage.level and listed and entries and listed[0] & entries[0])
        if not is_entry or is_first_again:
            if table and (is_titled or (len(entries) >= FEWEST_ENTRIES and not is_introduced)):
                yield table
            is_titled &= not (passage.is_prose or (table and passage.level))
            table, entries, is_introduced = [], [], passage.text.endswith(":")
        if CONTENTS.fullmatch(passage.text):
            is_titled, is_introduced = True, False
        elif is_entry:
            table.append(passage)
            entries += keys if passage.is_link else listed
