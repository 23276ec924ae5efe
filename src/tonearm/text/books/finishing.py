"""From a draft to a book: what is spoken goes into chapters, and the rest into `left_out`."""

import re
from collections import Counter
from dataclasses import replace

from tonearm.errors import Error
from tonearm.notices import tell
from tonearm.text.books.chapters import divide, one_line
from tonearm.text.books.draft import Draft, Passage, Reason, tidy
from tonearm.text.books.lines import with_verse_ends
from tonearm.text.books.outline import LABEL, Block, Book, Chapter, LeftOut
from tonearm.text.languages import is_english, language_code
from tonearm.text.words import VERSE_END, has_words

CONTEXT_WORDS, CONTEXT_SIZE = 6, 80  # at most, of the text that shows where something is left out
LARGE_OMISSION = 2000  # characters
# A stretch of one of these is listed once, however many paragraphs it has.
_STRETCHES = Reason.LICENCE, Reason.NAVIGATION, Reason.IMPRINT, Reason.INDEX, Reason.OUTSIDE_MAIN


def finish(draft: Draft, name: str, stand_in_title: str) -> Book:
    spoken = [passage for passage in draft.passages if has_words(passage.text)]
    _check_share(draft.passages, name, sum(len(passage.text) for passage in spoken))
    facts = {fact: one_line(value) for fact, value in draft.facts.items()}
    title = facts.get("title") or _opening_title(spoken) or one_line(stand_in_title)
    divisions = divide(draft.passages, title)
    return Book(
        title,
        [Chapter(heading, _blocks(passages)) for heading, passages in divisions],
        facts.get("author") or None,
        _language(spoken, language_code(facts.get("language", ""))),
        draft.cover,
        _left_out([passages for _, passages in divisions]),
    )


def _check_share(passages: list[Passage], name: str, spoken: int) -> None:
    """Markup that is wrong, or never closed, can pass off a whole book as something else."""
    sizes = Counter[Reason]()
    for text, reason in (run for passage in passages for run in passage.runs):
        if reason and has_words(text):
            sizes[reason] += len(text)
    reason, size = max(sizes.items(), key=lambda pair: pair[1], default=(None, 0))
    if not spoken:
        cause = f": all of it is left out, mostly as '{reason}'" if reason else ""
        raise Error(f"{name} has no text to read{cause}.")
    if size > max(spoken, LARGE_OMISSION) and reason != Reason.LICENCE:
        tell(f"More of the book is left out as '{reason}' than is read.")


def _opening_title(spoken: list[Passage]) -> str:
    first = spoken[0]
    is_alone = sum(0 < passage.level <= first.level for passage in spoken) == 1
    return one_line(first.text) if is_alone and not re.match(LABEL, first.text) else ""


def _language(spoken: list[Passage], stated: str) -> str | None:
    """Many tools write "en" into every book, so that is believed only if the text agrees."""
    if len(stated) == 2 and stated != "en":
        return stated
    sample = " ".join(passage.text[:200] for passage in spoken[:: len(spoken) // 50 + 1])
    return "en" if is_english(sample) else None


def _blocks(passages: list[Passage]) -> list[Block]:
    blocks, has_text, has_break = [], False, False
    for passage in passages:
        if not has_words(passage.text):
            has_break |= bool(passage.text)
            continue
        blocks += [Block("")] if has_text and has_break else []
        if passage.level:
            blocks.append(Block(passage.text.replace(VERSE_END, "\n"), passage.level))
        else:
            blocks.append(Block(with_verse_ends(passage.text)))
        has_text, has_break = has_text or not passage.level, False
    return blocks


def _left_out(chapters: list[list[Passage]]) -> list[LeftOut]:
    found: list[tuple[LeftOut, list[str]]] = []
    before, stretch = "", None
    for number, passages in enumerate(chapters):
        for passage in passages:
            for text, reason in passage.runs:
                if not reason:
                    before = (
                        (before + text)[-CONTEXT_SIZE:] if text.strip() else f"{before.rstrip()} "
                    )
                    stretch = None if has_words(text) else stretch
                elif reason == stretch:
                    found[-1][1].append(text)
                elif text.strip():
                    after = " ".join(before.split()[-CONTEXT_WORDS:])
                    found.append((LeftOut(reason.value, "", number, after), [text]))
                    stretch = reason if reason in _STRETCHES else None
            before = f"{before.rstrip()} "
    return [
        replace(item, text=tidy("\n".join(texts)).replace(VERSE_END, "\n")) for item, texts in found
    ]
