"""What printed pages leave in a plain text: their numbers, running heads and line numbers."""

import re
from collections import Counter
from itertools import groupby, pairwise
from operator import itemgetter

from tonearm.text.books.draft import Passage, Reason, Run
from tonearm.text.books.outline import CHAPTER

SHORTEST_PAGE, LONGEST_PAGE = 200, 6000  # characters, on average
LONGEST_HEAD = 200  # characters, with the spaces that lay it out
_IN_MARGIN = re.compile(r"[ \t](?<=\s\s|.\t)(\d{0,3}[05])\n")
_NAMED_PAGE = re.compile(r"(?i)page (\d{1,5})(?: of \d+)?|[-–—] ?(\d{1,5}) ?[-–—]")


def lines_of(text: str, has_chapters: bool) -> list[Run]:
    lines = _with_running_heads(text)
    texts = ["" if line.reason else line.text.strip() for line in lines]
    for place in _named_pages(texts) + _bare_pages(texts, has_chapters):
        lines[place] = Run(texts[place], Reason.PAGE_NUMBER)
    return lines


def leave_out_line_numbers(passages: list[Passage]) -> None:
    """Unlike a table's, numbers in the margin of verse go up by five or ten, as its lines do."""
    found, lines = [], 0
    for index, passage in enumerate(passages):
        text, place = passage.untidied, 0
        for number in _IN_MARGIN.finditer(text):
            lines, place = lines + text.count("\n", place, number.start()), number.start()
            found.append((int(number[1]), lines, (index, *number.span(1))))
        lines += text.count("\n", place)
    spans = set()
    for (low, first, earlier), (high, second, later) in pairwise(found):
        if (step := high - low) in (5, 10) and abs(second - first - step) <= step // 4:
            spans |= {earlier, later}
    for index, own in groupby(sorted(spans), key=itemgetter(0)):
        passages[index].cut((start, stop, Reason.LINE_NUMBER) for _, start, stop in own)


def _with_running_heads(text: str) -> list[Run]:
    """Form feeds part pages. A head recurs at the edges of near ones, with any number in it."""
    pages = [page.strip("\n").split("\n") for page in text.split("\f")]
    edges = [{i: re.sub(r"\d+", "", page[i]).strip() for i in (0, len(page) - 1)} for page in pages]
    counts = Counter(line for edge in edges for line in edge.values())
    lines = []
    for number, (page, edge) in enumerate(zip(pages, edges, strict=True)):
        others = edges[max(number - 2, 0) : number] + edges[number + 1 : number + 3]
        near = {line for other in others for line in other.values()}
        for index, line in enumerate(page):
            recurs = edge.get(index) in near and counts[edge[index]] >= min(3, len(pages))
            if recurs and len(line.strip()) <= LONGEST_HEAD and not re.match(CHAPTER, line.strip()):
                is_number = not edge[index] or _NAMED_PAGE.fullmatch(line.strip())
                lines.append(Run(line, Reason.PAGE_NUMBER if is_number else Reason.RUNNING_HEAD))
            else:
                lines.append(Run(line))
        lines.append(Run(""))
    return lines


def _named_pages(lines: list[str]) -> list[int]:
    """Such as "Page 2" and "- 3 -", if they count up. One alone may be a score."""
    found = {i: at for i, line in enumerate(lines) if (at := _NAMED_PAGE.fullmatch(line))}
    numbers = [int(at[1] or at[2]) for at in found.values()]
    if 2 * sum(b > a for a, b in pairwise(numbers)) >= len(found):
        return list(found)
    return [
        i for i, at in found.items() if at[1] and not any(lines[i - 1 : i] + lines[i + 1 : i + 2])
    ]


def _bare_pages(lines: list[str], has_chapters: bool) -> list[int]:
    """Lone numbers that count up are pages, unless they may be chapters, years or a count."""
    places = [i for i, line in enumerate(lines) if re.fullmatch(r"\d{1,4}", line)]
    numbers = [int(lines[place]) for place in places]
    steps = sum(b == a + 1 for a, b in pairwise(numbers))
    breaks_sentence = any("".join(lines[i + 1 : i + 4])[:1].islower() for i in places)
    are_pages = (
        2 * steps >= len(places) > 1
        and SHORTEST_PAGE <= sum(map(len, lines[places[0] : places[-1]])) / steps <= LONGEST_PAGE
        and min(numbers) < 1000
        and (breaks_sentence or numbers[0] > 1 or (has_chapters and numbers.count(1) == 1))
    )
    # A number that is out of step with both its neighbours is part of the text.
    padded = [-9, *numbers, -9]
    return [
        place
        for place, before, number, after in zip(places, padded, numbers, padded[2:], strict=False)
        if are_pages and (0 < number - before <= 3 or 0 < after - number <= 3)
    ]
