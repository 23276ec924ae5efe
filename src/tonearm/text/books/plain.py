"""Plain text, whose headings, paragraphs and page furniture have to be told by their looks."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tonearm.text.books.outline import CHAPTER, NUMBER_WORDS, PART, Block, Draft
from tonearm.text.words import has_words

LONGEST_HEADING, LONGEST_WRAPPED = 80, 120  # characters in a line
SHORTEST_PAGE, LONGEST_PAGE = 200, 6000  # characters, on average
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
_PAGE_NUMBER = re.compile(r"(?i)page \d+(?: of \d+)?|[-–—] ?\d+ ?[-–—]")
_ENDS_SENTENCE = re.compile(r"[.!?…:。！？][\"'”’」)_*]*$")
_BROKEN_WORD = re.compile(r"\b([^\W\d]{1,30})-\n([a-zà-ÿ]{1,30})")


def read_plain(text: str) -> Draft:
    lines = _without_page_numbers(_without_running_heads(text.replace("\u2029", "\n\n")))
    words = set(re.findall(r"\w+", text.lower()))

    def mend(match: re.Match[str]) -> str:
        whole = match[1] + match[2]
        return whole if whole.lower() in words else f"{match[1]}-{match[2]}"

    facts = re.findall(r"(?m)^(Title|Author): +(.+)", text[:300])
    if opening := re.match(r"\s*(\S.{0,79})\n\s*(?i:by)\s+([A-Z].{0,59})\n\s*\n", text[:300]):
        facts = [("title", opening[1]), ("author", opening[2])]
    draft = Draft(facts={fact.lower(): value for fact, value in facts})
    for paragraph in _paragraphs(lines):
        draft.add(_block(_BROKEN_WORD.sub(mend, "\n".join(paragraph))))
    return draft


def find_headings(draft: Draft) -> None:
    """For a book in another format whose author marked none, besides perhaps its title."""
    if not any(block.level for block in draft.blocks[1:]):
        for index, block in enumerate(draft.blocks):
            if not block.level and 0 < (level := _block(block.text).level) < 3:
                draft.blocks[index] = replace(block, level=level + 1)


def _level(line: str) -> int:
    if len(line) > LONGEST_HEADING:
        return 0
    return next((level for level, form in enumerate(_HEADINGS, 1) if form.fullmatch(line)), 0)


def _block(text: str) -> Block:
    first, _, rest = text.partition("\n")
    level = _level(first)
    is_subtitle = level <= 3 and len(rest) <= LONGEST_HEADING and not _ENDS_SENTENCE.search(rest)
    if level and rest and is_subtitle and "\n" not in rest and _level(rest) != level:
        return Block(f"{first}\n{rest}", level)
    return Block(text if has_words(text) else "", 0 if rest else level)


def _paragraphs(lines: list[str]) -> Iterator[list[str]]:
    """Blank lines part them, and so do the ends of lines that were never wrapped."""
    paragraph: list[str] = []
    follows_blank = False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        text = line.strip()
        if not text:
            follows_blank = True
            continue
        if paragraph and _begins_paragraph(paragraph, line, following, follows_blank):
            yield paragraph
            paragraph = []
        paragraph.append(text)
        follows_blank = False
    if paragraph:
        yield paragraph


def _begins_paragraph(paragraph: list[str], line: str, following: str, follows_blank: bool) -> bool:
    last, text = paragraph[-1], line.strip()
    has_ended = bool(_ENDS_SENTENCE.search(last[-8:]))
    if len(paragraph) == 1 and 0 < _level(last) < 3:  # A heading keeps only a subtitle.
        return follows_blank or bool(following.strip() or _ENDS_SENTENCE.search(text[-8:]))
    if follows_blank:  # A page may have broken the sentence.
        return has_ended or len(last) < LONGEST_HEADING / 2 or not text[0].islower()
    is_unwrapped = max(len(last), len(text)) > LONGEST_WRAPPED
    is_indented = line[0].isspace() and not following[:1].isspace()
    return has_ended and (is_unwrapped or is_indented or 0 < _level(text) < 3)


def _without_running_heads(text: str) -> list[str]:
    """Form feeds part pages. A line that recurs at the edges of near ones, bar a number, goes."""
    pages = [page.strip("\n").split("\n") for page in text.split("\f")]
    edges = [{i: re.sub(r"\d+", "", page[i]).strip() for i in (0, len(page) - 1)} for page in pages]
    counts = Counter(line for edge in edges for line in edge.values())
    lines = []
    for number, (page, edge) in enumerate(zip(pages, edges, strict=True)):
        others = edges[max(number - 2, 0) : number] + edges[number + 1 : number + 3]
        near = {line for other in others for line in other.values()}
        for index, line in enumerate(page):
            recurs = edge.get(index) in near and counts[edge[index]] >= min(3, len(pages))
            if not recurs or re.match(CHAPTER, line.strip()):
                lines.append(line)
        lines.append("")
    return lines


def _without_page_numbers(lines: list[str]) -> list[str]:
    """Lone numbers that count up are pages, unless they may be chapters, years or a count."""
    places = [i for i, line in enumerate(lines) if re.fullmatch(r"\s*\d{1,4}\s*", line)]
    numbers = [int(lines[place]) for place in places]
    steps = sum(b == a + 1 for a, b in itertools.pairwise(numbers))
    breaks_sentence = any("".join(lines[i + 1 : i + 4]).lstrip()[:1].islower() for i in places)
    has_chapters = any(_level(line.strip()) == 2 for line in lines)
    are_pages = (
        2 * steps >= len(places) > 1
        and SHORTEST_PAGE <= sum(map(len, lines[places[0] : places[-1]])) / steps <= LONGEST_PAGE
        and min(numbers) < 1000
        and (breaks_sentence or numbers[0] > 1 or (has_chapters and numbers.count(1) == 1))
    )
    dropped = set(places if are_pages else ())
    return [
        "" if index in dropped or _PAGE_NUMBER.fullmatch(line.strip()) else line
        for index, line in enumerate(lines)
    ]
