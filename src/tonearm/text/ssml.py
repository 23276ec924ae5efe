"""SSML, as a whole document or as single elements within plain text, in fragments of any size.

An element is parsed from its start tag to its end tag. All else is text, so `x<y` stays as it is.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser

from tonearm import notices
from tonearm.errors import Error
from tonearm.text.words import Gap, check_text, plain_form

MAX_TAG, MAX_MARKED = 10_000, 1000  # characters in a tag or comment, and in a marked phrase
_STRENGTHS = {"none": 0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}
_MARKS = {"sub": "alias", "say-as": "interpret-as", "phoneme": "ph"}  # and what each must have
_PARTINGS = {"speak": Gap.PARAGRAPH, "p": Gap.PARAGRAPH, "s": Gap.LINE}
_EMPTY = ("break", "mark", "bookmark", "meta", "lexicon")
_UNSPOKEN = ("desc", "metadata")
_NOT_OBEYED = ("prosody", "emphasis", "voice", "lang", "audio", "lexicon")
_NAME = r"[\w:-]{1,30}"
_STYLES = rf"prosody|emphasis|voice|lang|mark|(?:amazon|mstts):{_NAME}"
# Outside a document, only a tag that is plainly SSML's.
_OPENING = re.compile(
    rf"<(?:\?xml\s|speak\s{{0,40}}>.|break\s{{0,40}}/?>|(?:emphasis|s|/(?:s|break|{_STYLES}))>"
    rf"|sub\s{{1,40}}alias\s?=|(?:speak|break|say-as|phoneme|{_STYLES})\s{{1,40}}{_NAME}\s?=)",
    re.IGNORECASE | re.DOTALL,
)
_MENTION = re.compile(r"(?i)<speak>[\s.,;:`]")  # within a line, as in "the <speak> tag"
_UNFINISHED = re.compile(rf"<(?:[?/]?[\w:-]{{0,37}}\s{{0,40}}(?:{_NAME}\s?|/)?|(?i:speak)\s*>)\Z")
_TIME = re.compile(r"(?i)\+?(\d*\.?\d+) ?(ms|s|sec|seconds?)?")


@dataclass(frozen=True)
class Marked:
    """A phrase in `sub`, `say-as` or `phoneme`."""

    tag: str
    text: str
    how: str  # its alias, what to read it as, or its phonemes
    format: str = ""


Part = str | Gap | Marked


class SsmlReader:
    def __init__(self) -> None:
        self.held = ""  # It may yet become the start of an element.
        self._element: _Element | None = None
        self._is_within_line = False

    def read(self, fragment: str) -> Iterator[Part]:
        text, self.held, place = self.held + fragment, "", 0
        while place < len(text):
            if self._element:
                # No further than a tag's end, since the element may end there.
                end = text.find(">", place) + 1 or len(text)
                yield from self._element.read(text[place:end])
                if self._element.has_ended:
                    self._element, self._is_within_line = None, False
            elif text[place] == "<" and self._opens_element(text, place):
                self._element, end = _Element(), place
            elif text[place] == "<" and _UNFINISHED.match(text, place):
                self.held, end = text[place:], len(text)
            else:
                end = next_tag if (next_tag := text.find("<", place + 1)) > 0 else len(text)
                _, line_end, line = text[place:end].rpartition("\n")
                self._is_within_line &= not line_end
                self._is_within_line |= bool(line.replace("\ufeff", "").strip())
                yield text[place:end]
            place = end

    def release(self) -> Iterator[Part]:
        """What is held is text after all, since nothing follows it."""
        held, self.held, self._is_within_line = self.held, "", False
        yield held

    def end(self) -> Iterator[Part]:
        yield from self.release()
        if self._element:
            self._element.check_end()

    def _opens_element(self, text: str, place: int) -> bool:
        is_mention = self._is_within_line and _MENTION.match(text, place)
        return bool(_OPENING.match(text, place)) and not is_mention


class _Element(HTMLParser):
    """HTML's parser, since people and language models write SSML that XML's would refuse."""

    CDATA_CONTENT_ELEMENTS = RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self) -> None:
        super().__init__()
        self.has_ended = False
        self._parts: list[Part] = []
        self._open = Counter[str]()
        self._root = ""
        self._mark: Marked | None = None
        self._phrase = ""  # of the open mark

    def read(self, text: str) -> list[Part]:
        try:
            # Entities are left for the reader of words, which does not take "&notes" for one.
            self.feed(re.sub(r"\s", " ", text).replace("&", "&amp;"))
        except AssertionError as error:
            raise Error(f"The SSML cannot be read at {self.rawdata[:30]!r}.") from error
        if len(self.rawdata) > MAX_TAG:
            raise self._unclosed(self.rawdata)
        parts, self._parts = self._parts, []
        return parts

    def check_end(self) -> None:
        if self.rawdata:
            raise self._unclosed(self.rawdata)
        self._check_closed()

    def _check_closed(self) -> None:
        """Other tags may be left open, but these would take the rest of the text with them."""
        for tag in (*_UNSPOKEN, *_MARKS):
            if self._open[tag] and (self._mark or tag in _UNSPOKEN):
                raise self._unclosed(f"<{tag}>")

    def _unclosed(self, opening: str) -> Error:
        if re.fullmatch(r"<[\w-]+>", opening):
            return Error(f"The SSML never closes its {opening}.")
        opening = opening[:30].replace("&amp;", "&")
        return Error(f"The SSML never closes {opening!r}. If a < is text, write it as &lt;.")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        written = self.get_starttag_text() or ""
        if re.search("= ?[“”‘’„]", written):
            raise Error(f'The values in a <{tag}> must be in straight quotes, as in name="value".')
        if any(value is None for _, value in attrs):  # It is no tag, as in "x<y and y>z".
            text, _, inner = written.rpartition("<")
            if text:
                raise Error(f"The SSML has a stray < in {text[:30]!r}; write it as &lt;.")
            self.handle_data(f"<{inner}".replace("&amp;", "&"))
            return
        if not re.fullmatch(r"[\w:.-]+", tag):
            raise Error(f"The SSML has a stray < before {tag[:30]!r}; write it as &lt;.")
        values = {name: html.unescape(value or "").strip() for name, value in attrs}
        self._root = self._root or tag
        self._open[tag] += 1
        if tag in _NOT_OBEYED:
            notices.tell(f"SSML's <{tag}> is not obeyed, so any text in it is said as usual.")
        if tag == "break":
            self._parts.append(_pause(values))
        elif tag in _MARKS and not self._mark:
            self._mark = _mark(tag, values)
        elif tag in _PARTINGS:
            self._parts.append(_PARTINGS[tag])
        elif tag == "br":
            self.handle_data(" ")
        if tag in _EMPTY:
            self.handle_endtag(tag)
        # A lone tag that is never closed must not turn the rest of a book into markup.
        self.has_ended |= self._root not in ("speak", *_MARKS)

    def handle_endtag(self, tag: str) -> None:
        if not self._open[tag]:
            self.has_ended |= not self._root  # an end tag by itself
            return
        self._open[tag] -= 1
        self.has_ended |= tag == self._root and not self._open[tag]
        if self._mark and tag == self._mark.tag and not self._open[tag]:
            self._end_mark(self._mark)
        elif tag in _PARTINGS:
            self._parts.append(_PARTINGS[tag])
        if self.has_ended:
            self._check_closed()

    def handle_data(self, data: str) -> None:
        if any(self._open[tag] for tag in _UNSPOKEN):
            return
        data = re.sub(r"\s+", " ", data)  # Lines and their indents only lay the markup out.
        if not self._mark:
            self._parts.append(data)
            return
        self._phrase += data.lstrip() if self._phrase.endswith(" ") else data
        if len(self._phrase) > MAX_MARKED:
            raise Error(f"A <{self._mark.tag}> is over the limit of {MAX_MARKED:,} characters.")

    def unknown_decl(self, data: str) -> None:
        if data.upper().startswith("CDATA["):
            self.handle_data(data[len("CDATA[") :].replace("&amp;", "&"))

    def _end_mark(self, mark: Marked) -> None:
        phrase, self._mark, self._phrase = self._phrase, None, ""
        marked = Marked(mark.tag, _clean(html.unescape(phrase)), mark.how, mark.format)
        self._parts += [" " * phrase.startswith(" "), marked, " " * phrase.endswith(" ")]


def _clean(text: str) -> str:
    check_text(text, "SSML")
    return " ".join(plain_form(text).split())


def _pause(values: dict[str, str]) -> str:
    """As plain text asks for one."""
    if "time" in values:
        if not (time := _TIME.fullmatch(values["time"])):
            raise Error(f"A <break> needs a time such as 300ms or 2s, not {values['time']!r:.30}.")
        return f" [pause {time[1]}{time[2] or ''}] "
    if "strength" not in values:
        return " [pause] "
    if (seconds := _STRENGTHS.get(values["strength"].lower())) is None:
        raise Error(f"The strength of a <break> must be one of {', '.join(_STRENGTHS)}.")
    return f" [pause {seconds}] " if seconds else " "


def _mark(tag: str, values: dict[str, str]) -> Marked | None:
    if tag == "sub" and "alias" not in values:  # HTML's subscript
        return None
    how = _clean(values.get(_MARKS[tag], ""))
    if not 0 < len(how) <= MAX_MARKED:
        raise Error(f"The {_MARKS[tag]} of a <{tag}> must have 1 to {MAX_MARKED:,} characters.")
    if tag == "phoneme" and (alphabet := values.get("alphabet", "ipa")).lower() != "ipa":
        raise Error(f"A <phoneme> must be in IPA, not {alphabet!r:.30}.")
    return Marked(tag, "", how, values.get("format", "").lower())
