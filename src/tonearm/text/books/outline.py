"""What every format is read into, and the way from there to chapters with only their text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tonearm.errors import Error
from tonearm.text.languages import is_english, language_code
from tonearm.text.pieces import MAX_CHARACTERS, SENTENCE_END
from tonearm.text.words import has_words, letters

MAX_CHAPTERS, MAX_BLOCKS = 5000, 300_000
MAX_TITLE = 200  # characters
LINE_END = "\u2028"  # In a block, it ends a line of verse, where "\n" only wraps prose.
NUMBER_WORDS = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|first|second|third|last"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf)th|\w{3,5}teen(?:th)?|\w{3,5}t(?:y|ieth)"
    "|premier|première"
)
_COUNT = rf"(?:\d{{1,4}}|[IVXLC]{{1,8}}|(?i:(?:the )?(?:{NUMBER_WORDS})(?:-\w+)?))\b"
PART = rf"(?i:part|book|volume|teil|partie|livre|parte|libro|часть|книга) {_COUNT}"
CHAPTER = (
    rf"(?i:chapter|act|stave|canto|letter|adventure|kapitel|chapitre|cap[ií]tulo|capitolo"
    rf"|hoofdstuk|rozdział|глава) {_COUNT}|\d+\. Kapitel"
    r"|第[\d零〇一二三四五六七八九十百千两]+[章回]"
)
_LABEL = re.compile(rf"(?:{PART}|{CHAPTER}|[IVXLC]+\b|\d+\b)\W*")
_CONTENTS = re.compile(
    r"(?i)(?:table of )?contents\W*|inhalt(?:sverzeichnis)?|table des matières|[íi]ndice|目[录次]"
)
_FURNITURE = re.compile(
    r"""
      \[(?:\d{1,3}|[*†‡]{1,3})\] | (?<=\S)\[[A-Z]\]                     # footnote marks
    | (?:(?<=[.,;:!?”’"])|(?<=[^\W\d]{4}))[⁰¹²³⁴-⁹]+ | [†‡]              # but not m² or 10³
    | [\[{](?:Pg|Page|p\.)\ ?[\divxlc]{1,8}[\]}]
    | \[(?:Illustration|Footnote|Sidenote|Transcriber)[^\[\]]{0,5000}\]
    """,
    re.VERBOSE,
)
_GUTENBERG_START = re.compile(r"(?m)^\*\*\* ?START OF TH\w+ PROJECT GUTENBERG[^*]{0,300}\**")
_GUTENBERG_END = re.compile(r"(?i)(?:^|\*\*\* ?)END OF (?:TH\w+ )?PROJECT GUTENBERG")
_GUTENBERG_CREDIT = re.compile(r"(?:This e-?book was )?(?:Produced|E-?text prepared) by ", re.I)


@dataclass(frozen=True)
class Block:
    """A paragraph, a heading, or with no text, a break between scenes."""

    text: str
    level: int = 0  # a heading's, from 1
    opens: str | None = None  # The title of a chapter that the book says begins here.


@dataclass
class Draft:
    blocks: list[Block] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)  # title, author and language
    cover: bytes | None = None
    size: int = 0  # characters

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self.size += len(block.text)
        check_size(self.size, len(self.blocks))


def check_size(characters: int, blocks: int = 0) -> None:
    if characters > MAX_CHARACTERS or blocks > MAX_BLOCKS:
        raise Error(
            f"The book is over the limit of {MAX_CHARACTERS:,} characters "
            f"or {MAX_BLOCKS:,} paragraphs."
        )


@dataclass(frozen=True)
class Chapter:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class LeftOut:
    """Text of the book that is not spoken."""

    reason: str  # such as "note", "page number" or "navigation"
    text: str
    chapter: int = 0  # the index of the one in or before which it stands
    after: str = ""  # the last few words that are spoken before it


@dataclass(frozen=True)
class Book:
    title: str
    chapters: Sequence[Chapter]
    author: str | None = None
    language: str | None = None
    cover: bytes | None = field(default=None, repr=False)
    left_out: Sequence[LeftOut] = field(default=(), repr=False)  # in the book's order


def is_prose(block: Block) -> bool:
    return not block.level and bool(SENTENCE_END.search(block.text[-8:]))


def finish(draft: Draft, name: str, stand_in_title: str) -> Book:
    blocks = list(_without_gutenberg(draft.blocks, draft.facts))
    blocks = _without_contents(_without_furniture(blocks))
    if not any(has_words(block.text) for block in blocks):
        raise Error(f"{name} has no text to read.")
    facts = {fact: _one_line(value) for fact, value in draft.facts.items()}
    title = facts.get("title") or _opening_title(blocks) or _one_line(stand_in_title)
    if sum(block.opens is not None for block in blocks) < 2:
        blocks = _opened_at_headings(blocks)
    chapters = _chapters(blocks, title)
    if len(chapters) > MAX_CHAPTERS:
        raise Error(f"{name} has more than the limit of {MAX_CHAPTERS:,} chapters.")
    language = _language(blocks, language_code(facts.get("language", "")))
    return Book(title, chapters, facts.get("author") or None, language, draft.cover)


def _one_line(text: str) -> str:
    """Joiners stay, because Persian, Indian scripts and emoji are spelt with them."""
    letters = re.sub("[\xad\u2060]", "", text[:MAX_TITLE])  # These stand inside a word.
    kept = (c if c.isprintable() or c in "\u200c\u200d" else " " for c in letters)
    return " ".join("".join(kept).split())


def _language(blocks: list[Block], stated: str) -> str | None:
    """Many tools write "en" into every book, so that is believed only if the text agrees."""
    if len(stated) == 2 and stated != "en":
        return stated
    sample = " ".join(block.text[:200] for block in blocks[:: len(blocks) // 50 + 1])
    return "en" if is_english(sample) else None


def _without_gutenberg(blocks: list[Block], facts: dict[str, str]) -> Iterator[Block]:
    """Project Gutenberg wraps each volume in its licence, which also names the title and author."""
    is_inside, opening = not any(_GUTENBERG_START.search(b.text) for b in blocks), range(0)
    for index, block in enumerate(blocks):
        header, text = ("", block.text) if is_inside else (block.text, "")
        if start := _GUTENBERG_START.search(block.text):
            header, text = block.text[: start.start()], block.text[start.end() :]
            is_inside, opening = True, range(index, index + 5)
        for fact, value in re.findall(r"(?m)^(Title|Author|Language): (.+)", header):
            if fact.lower() not in facts or "Gutenberg" in facts[fact.lower()]:
                facts[fact.lower()] = value
        if end := _GUTENBERG_END.search(text):
            is_inside, text = False, text[: end.start()]
        is_credit = index in opening and _GUTENBERG_CREDIT.match(text.lstrip())
        if (text or (is_inside and not start)) and not is_credit:
            yield replace(block, text=text)


def _without_furniture(blocks: list[Block]) -> list[Block]:
    cleaned = [replace(block, text=_FURNITURE.sub("", block.text).strip()) for block in blocks]
    return [
        new
        for new, old in zip(cleaned, blocks, strict=True)
        if new.text or new.opens or not old.text
    ]


def _keys(line: str) -> tuple[set[str], set[str]]:
    """What a line of a table of contents can share with its heading: its words, and its label."""
    line = re.sub(r"(?:\.\.|\. \.|\s\s)[. ]*\d+$", "", line.strip()[:MAX_TITLE])
    label = found[0] if (found := _LABEL.match(line)) else ""
    return {letters(line), letters(line[len(label) :])} - {""}, {letters(label)} - {""}


def _without_contents(blocks: list[Block]) -> list[Block]:
    """Blank those that only list the headings to come."""
    headings = ((index, _keys(block.text)) for index, block in enumerate(blocks) if block.level)
    last = {key: index for index, (words, label) in headings for key in words | label}
    dropped: set[int] = set()
    run: list[int] = []
    seen: list[set[str]] = []
    is_titled = is_introduced = False  # by "Contents", and by a sentence that leads into a list
    for index, block in enumerate([*blocks, Block("The end")]):
        lines = [line for line in block.text.splitlines() if has_words(line)]
        # Elsewhere, a line that only begins as a heading does is prose, or a numbered step.
        keys = [words | label if is_titled else words for words, label in map(_keys, lines)]
        listed = [own for own in keys if any(last.get(key, 0) > index for key in own)]
        is_dialogue = len(lines) == 1 and lines[0][0] in "\"'“‘«„—"  # such as a count aloud
        is_entry = 2 * len(listed) > len(lines) and not is_dialogue
        if lines and (not is_entry or (seen and listed[0] & seen[0])):
            if run and (run[0] - 1 in dropped or (len(seen) >= 3 and not is_introduced)):
                dropped.update(run)
            run, seen, is_introduced = [], [], block.text.endswith(":")
            is_titled &= not is_prose(block) and not is_entry
        if _CONTENTS.fullmatch(block.text):
            dropped.add(index)
            is_titled, is_introduced = True, False
        elif is_entry:
            run.append(index)
            seen += listed
    return [Block("", 0, b.opens) if i in dropped else b for i, b in enumerate(blocks)]


def _opening_title(blocks: list[Block]) -> str:
    first = next(block for block in blocks if block.text)
    is_alone = sum(0 < block.level <= first.level for block in blocks) == 1
    return _one_line(first.text) if is_alone and not _LABEL.match(first.text) else ""


def _opened_at_headings(blocks: list[Block]) -> list[Block]:
    """At the highest level of heading that really divides the book, other than into parts."""
    total, depth = sum(len(block.text) for block in blocks), 0
    for level in sorted({block.level for block in blocks} - {0}):
        sizes, depth = [0], level
        for block in blocks:
            sizes += [0] if 0 < block.level <= level else []
            sizes[-1] += len(block.text)
        names = [block.text for block in blocks if block.level == level]
        divides = max(sizes) < 0.9 * total or any(re.match(CHAPTER, name) for name in names)
        if len(sizes) > 2 and divides and not any(re.match(PART, name) for name in names):
            break
    opened = []
    for block, following in zip(blocks, [*blocks[1:], Block("")], strict=True):
        name = block.text
        if following.level > depth and _LABEL.fullmatch(name) and not _LABEL.match(following.text):
            name = f"{name.rstrip('.:')}: {following.text}"
        opened.append(replace(block, opens=name if 0 < block.level <= depth else None))
    return opened


def _chapters(blocks: list[Block], title: str) -> list[Chapter]:
    """Headings with no text of their own, such as a part's, begin the chapter that follows."""
    chapters: list[Chapter] = []
    name, body, has_text, has_break = title, list[Block](), False, False
    for block in blocks:
        if block.opens is not None:
            if has_text:
                chapters.append(Chapter(name, body))
                body, has_text = [], False
            name = _one_line(block.opens) or f"{len(chapters) + 1}"
        if has_words(block.text):
            body += [Block("")] if has_text and has_break else []
            body.append(Block(block.text, block.level))
            has_text |= not block.level
        has_break = not has_words(block.text)
    return [*chapters, Chapter(name, body)] if body else chapters
