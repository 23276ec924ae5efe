"""Plain text, whose headings and paragraphs have to be told by their looks."""

import re
from collections.abc import Container, Iterator
from itertools import pairwise

from tonearm.text.books.draft import Draft, Passage, Run
from tonearm.text.books.outline import CHAPTER, NUMBER_WORDS, PART
from tonearm.text.books.pagination import leave_out_line_numbers, lines_of

LONGEST_HEADING, SHORTEST_WRAPPED, LONGEST_WRAPPED = 80, 30, 120  # characters in a line
SURE_LEVELS, LOWEST_LEVEL = (1, 2), 6
_TITLED = r"(?:[.:]?|\s*[.:—–-]+\s*\S.*|\s+[^\sa-zà-ÿа-я].*)"
_NAMED = "(?i:prologue|epilogue|preface|foreword|introduction|afterword|conclusion)"
# From the surest to the least sure, which is also the order of their levels.
_HEADINGS = (
    re.compile(rf"(?![a-z]){PART}{_TITLED}"),
    re.compile(rf"(?![a-z])(?:(?:{CHAPTER}){_TITLED}|{_NAMED}(?:\.|: .*)?)|[IVXLC]+\. +[^a-z]+"),
    re.compile(
        r"(?:[IVXLC]+|\d{1,3})(?:\.(?: +[A-Z](?:.*[^.!?:,]|[^a-z]+))?)?"
        rf"|(?![a-z])(?i:(?:{NUMBER_WORDS})(?:-\w+)?)"
    ),
    re.compile(r"[A-ZÀ-ÞА-Я][A-ZÀ-ÞА-Я\d ,'’:-]{3,}(?<!:)"),
)
_MARKED = re.compile(r" {0,3}(#{1,6})[ \t]+(?!of\b)(\S.*)")  # But "# of" means "number of".
_ENDS_SENTENCE = re.compile(r"[.!?…:。！？][\"'”’」)_*]*$")


def read_plain(text: str) -> Draft:
    text = text.replace("\u2029", "\n\n")
    levels = [_level(line.strip()) for line in text.split("\n")]
    lines = lines_of(text, has_chapters=2 in levels)
    marked = _marked_headings(lines, has_chapters=levels.count(2) > 1)
    draft = Draft(facts=_facts(text[:300]))
    for paragraph in _paragraphs(lines, marked):
        if heading := marked.get(paragraph[0].text):
            draft.add(Passage([Run(heading[1]), *paragraph[1:]], heading[0]))
        else:
            passage = Passage([Run(f"{line.text.strip()}\n", line.reason) for line in paragraph])
            passage.level = 0 if marked else _guessed_level(passage.text)
            draft.add(passage)
    leave_out_line_numbers(draft.passages)
    return draft


def find_headings(draft: Draft) -> None:
    """For a book whose author marked none, or only its title, or a few lines within chapters."""
    spoken = [passage for passage in draft.passages if passage.text]
    marked = [passage for passage in spoken if passage.level]
    if len(marked) > 1:
        first = next(passage for passage in spoken if passage.level or _is_sure(passage))
        if first.level or any(map(_is_sure, marked)):
            return
    sure = [passage for passage in spoken if not passage.level and _is_sure(passage)]
    if len(marked) > max(len(sure), 1):
        return
    strays = [passage for passage in marked if passage is not spoken[0] and len(sure) > 1]
    for passage in sure + strays:
        passage.level = _guessed_level(passage.text) + 1 if _is_sure(passage) else LOWEST_LEVEL


def _is_sure(heading: Passage) -> bool:
    return _guessed_level(heading.text) in SURE_LEVELS


def _facts(opening: str) -> dict[str, str]:
    if byline := re.match(r"\s*(?:# +)?(\S.{0,79})\n\s*(?i:by)\s+([A-Z].{0,59})\n\s*\n", opening):
        return {"title": byline[1], "author": byline[2]}
    facts = re.findall(r"(?m)^(Title|Author): +(.+)", opening)
    return {fact.lower(): value for fact, value in facts}


def _marked_headings(lines: list[Run], has_chapters: bool) -> dict[str, tuple[int, str]]:
    """The level and the words of each line that "# " makes a heading."""
    marked = {}
    for above, line in pairwise([Run(""), *lines]):
        if not line.reason and (found := _MARKED.fullmatch(line.text)):
            is_wrapped = SHORTEST_WRAPPED <= len(above.text) <= LONGEST_WRAPPED
            if is_wrapped and not (_ENDS_SENTENCE.search(above.text) or above.text in marked):
                continue  # The sentence above goes on, as in "room # 5".
            words = re.sub(r" #+$| \{[#.-][^{}]{0,99}\}$", "", found[2].strip())
            letters_only = "".join(filter(str.isalpha, words))
            if not (has_chapters and letters_only[:1].islower()):
                marked[line.text] = len(found[1]), words
    return marked


def _level(line: str) -> int:
    if len(line) > LONGEST_HEADING:
        return 0
    return next((level for level, form in enumerate(_HEADINGS, 1) if form.fullmatch(line)), 0)


def _guessed_level(text: str) -> int:
    """A heading is one line, or a numbered one and its subtitle."""
    first, *rest = text[: 3 * LONGEST_HEADING].splitlines() or [""]
    level = _level(first)
    if not rest or not level:
        return level
    is_subtitle = len(rest[0]) <= LONGEST_HEADING and not _ENDS_SENTENCE.search(rest[0])
    return (
        level if level <= 3 and len(rest) == 1 and is_subtitle and _level(rest[0]) != level else 0
    )


def _paragraphs(lines: list[Run], marked: Container[str]) -> Iterator[list[Run]]:
    """Blank lines part them, and so do the ends of lines that were never wrapped."""
    paragraph: list[Run] = []
    last, count, follows_blank = "", 0, False  # of the paragraph's spoken lines
    for line, after in zip(lines, [*lines[1:], Run("")], strict=True):
        if line.reason or not line.text.strip():
            paragraph += [line] if line.reason else []
            follows_blank = True
            continue
        following = "" if after.reason else after.text
        is_marked = line.text in marked or last in marked
        if paragraph and (
            not count
            or is_marked
            or _begins(last.strip(), count, line.text, following, follows_blank)
        ):
            yield paragraph
            paragraph, count = [], 0
        paragraph.append(line)
        last, count, follows_blank = line.text, count + 1, False
    if paragraph:
        yield paragraph


def _begins(last: str, count: int, line: str, following: str, follows_blank: bool) -> bool:
    """Whether a line begins a paragraph, after one of `count` lines that ends with `last`."""
    text, has_ended = line.strip(), bool(_ENDS_SENTENCE.search(last[-8:]))
    if count == 1 and _level(last) in SURE_LEVELS:  # A heading keeps only a subtitle.
        return follows_blank or bool(following.strip() or _ENDS_SENTENCE.search(text[-8:]))
    if follows_blank:  # A page may have broken the sentence.
        is_short = len(last) < LONGEST_HEADING / 2 and not re.search(r"\w-$", last[-2:])
        return has_ended or is_short or not text[0].islower()
    is_unwrapped = max(len(last), len(text)) > LONGEST_WRAPPED
    is_indented = line[0].isspace() and not following[:1].isspace()
    return has_ended and (is_unwrapped or is_indented or _level(text) in SURE_LEVELS)
