"""HTML as browsers are given it, and Markdown by way of HTML."""

import logging
import re
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser

from tonearm.errors import Error
from tonearm.text.books.outline import Block, Draft, check_size
from tonearm.text.words import has_words

log = logging.getLogger(__name__)
MAX_LEFT_OPEN = 100  # characters at the end of a page
MAX_NESTING = 40  # in Markdown, where each list counts twice
MAX_CELLS = 300_000  # in Markdown's tables, whose parser fills every short row
MAX_BRACKETS = 1000  # in a line of Markdown, whose parser slows with each one left open
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = re.compile(
    "h[1-6r]|p|div|li|[uod]l|d[dt]|tr|table|caption|blockquote|pre|section|article|header|footer"
    "|main|body|center|address|aside|nav|figure|figcaption|details|summary"
)
_IN_BLOCK = ("p", "span", "a", "sup", "rt", "rp")  # If left open, these end with their block.
# These need no end tag before one of their own kind.
_KINDS = {"li": "item", "dt": "term", "dd": "term", "td": "cell", "th": "cell", "tr": "row"}
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr")
_UNSPOKEN = re.compile(
    "script|style|template|noscript|nav|svg|rt|rp|button|select|textarea|iframe|audio|video"
    "|figcaption|del|annotation|annotation-xml"
)
# What a class, a role or an EPUB type calls the things that a reader passes over.
_FURNITURE = re.compile(
    r"(?:doc-|x-ebookmaker-)?(?:page-?(?:break|num(?:ber)?|no|list)|(?:foot|end|rear)notes?"
    r"|(?:note|fn|footnote)-?(?:ref|anchor)|toc|landmarks|linenum|navigation|contentinfo"
    r"|pg-boilerplate|mw-editsection|breadcrumbs?)"
)
_MARK = re.compile(r"[\[(]?(?:\d{1,4}|[*†‡§]{1,3})[\])]?|[\[(]\w[\])]|[↩↑¶#]\ufe0e?")
_FRONT_MATTER = re.compile(r"-{3,} *\n(?:#.*\n|\n)*[\w-]+ *:")  # Otherwise, --- is a rule.
_FACTS = {"author": "author", "dc.creator": "author", "dc.title": "title"}


class Page(HTMLParser):
    """Keeps no tree, so unclosed and deeply nested tags cost nothing.

    `anchors` gives the index of the block that each id leads to.
    """

    def __init__(self, html: str) -> None:
        super().__init__()
        self.draft, self.anchors = Draft(), dict[str, int]()
        self._text: list[str] = []
        self._level = self._linked = 0  # and characters within links to the book itself
        self._starts: dict[str, int] = {}  # Where in the text an open title, link or sup began.
        self._skipped, self._inside = "", Counter[str]()  # and the tags that are open in it
        self._counts: list[int | None] = []  # The next number of each open list that has numbers.
        self._number = ""  # of the item whose text is still to come
        self._initial = ""  # A letter that was shown as a picture.
        self._is_preformatted = self._has_main = False
        self._wants_main = bool(re.search(r"<main[\s>]", html))
        # Not `close`, which takes quadratic time over a tag or comment that never ends.
        try:
            self.feed(f"{html}<br>")
        except (AssertionError, ValueError) as error:
            raise Error("The book's HTML is too broken to read.") from error
        if len(self.rawdata) > MAX_LEFT_OPEN:
            raise Error(f"The book's HTML never closes {self.rawdata[:30]!r}.")
        if self._skipped not in ("", *_IN_BLOCK):
            log.warning("A <%s> never ends, so the rest of its page is left out.", self._skipped)
        self._end_block()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if self._skipped and self._is_ended_by(tag):
            self._skipped = ""
        if _BLOCKS.fullmatch(tag) and not self._skipped:
            self._end_block()
        self.anchors.setdefault(values.get("id") or values.get("name", ""), len(self.draft.blocks))
        if self._skipped:
            self._inside[tag] += 1
        elif not _VOID.fullmatch(tag) and self._is_unspoken(tag, values):
            self._skipped, self._inside = tag, Counter()
        else:
            self._open(tag, values)

    def handle_endtag(self, tag: str) -> None:
        if self._skipped and (self._inside[tag] > 0 or tag in ("body", "html")):
            self._inside[tag] -= 1
            return
        # Any other end tag is the skipped element's own, or that of one around it.
        was_skipped, self._skipped = tag == self._skipped, ""
        if was_skipped:
            return
        if tag in self._starts:
            self._close_inline(tag, self._starts.pop(tag))
        elif _BLOCKS.fullmatch(tag):
            self._end_block(is_item_end=tag == "li")
            if tag in ("ol", "ul") and self._counts:
                self._counts.pop()
            self._level = 0 if tag in _HEADINGS else self._level
            self._is_preformatted &= tag != "pre"
            self._has_main &= tag != "main"

    def handle_data(self, data: str) -> None:
        if not self._skipped:
            self._text.append(data if self._is_preformatted else re.sub(r"\s+", " ", data))

    def _is_ended_by(self, tag: str) -> bool:
        """Whether the skipped element ends where this one starts."""
        if self._skipped in _IN_BLOCK:
            return bool(_BLOCKS.fullmatch(tag))
        is_nested = any(self._inside[holder] for holder in ("ol", "ul", "dl", "table"))
        is_sibling = tag in _KINDS and _KINDS[tag] == _KINDS.get(self._skipped)
        return not is_nested and (is_sibling or (tag == "tr" and self._skipped in ("td", "th")))

    def _is_unspoken(self, tag: str, values: dict[str, str]) -> bool:
        names = " ".join(values.get(name, "") for name in ("class", "role", "epub:type")).lower()
        is_hidden = "hidden" in values or re.search(r"display: ?none", values.get("style", ""))
        is_furniture = bool(is_hidden) or any(map(_FURNITURE.fullmatch, names.split()))
        is_furniture |= values.get("role") == "banner"
        return bool(_UNSPOKEN.fullmatch(tag) or (is_furniture and tag not in ("html", "body")))

    def _open(self, tag: str, values: dict[str, str]) -> None:
        target = values.get("href")
        if tag in ("title", "sup") or (tag == "a" and target and ":" not in target):
            self._starts[tag] = len(self._text)
        elif tag in _HEADINGS:
            self._level = _HEADINGS[tag]
        elif tag == "br":
            self._text.append("\n")
        elif tag in ("mi", "mn", "mo", "mtext"):  # A formula is read as its symbols.
            self._text.append(" ")
        elif tag in ("td", "th") and "".join(self._text[-2:]).strip():
            self._text.append(", ")
        elif tag in ("ol", "ul"):
            start = re.fullmatch(r"\d{1,9}", values.get("start", "1"))
            self._counts.append(int(start[0]) if start and tag == "ol" else None)
        elif tag == "li" and self._counts and (count := self._counts[-1]) is not None:
            self._number, self._counts[-1] = f"{count}. ", count + 1
        elif tag == "img" and re.fullmatch(r"[A-Z]", values.get("alt", "")):
            self._initial = "" if any(map(str.strip, self._text[-2:])) else values["alt"]
        elif tag == "hr":
            self.draft.add(Block(""))
        elif tag == "meta" and (fact := _FACTS.get(values.get("name", "").lower())):
            self.draft.facts[fact] = values.get("content", "")
        elif tag == "html" and "lang" in values:
            self.draft.facts["language"] = values["lang"]
        self._is_preformatted |= tag == "pre"
        self._has_main |= tag == "main"

    def _close_inline(self, tag: str, start: int) -> None:
        text, before = "".join(self._text[start:]).strip(), "".join(self._text[start - 1 : start])
        is_power = tag == "sup" and re.search(r"\b\w{1,2}(?<![aeiost])$", before[-4:])
        # A mark clings to what it follows, unlike the number in "see page 12".
        is_mark = _MARK.fullmatch(text) and not (text.isdigit() and before[-1:] in ("", " "))
        if tag == "title":
            self.draft.facts.setdefault("title", text)
        if tag == "title" or (is_mark and not is_power):
            del self._text[start:]
        elif tag == "a":
            self._linked += len(text)
        elif text.isdigit() and is_power:
            self._text.insert(start, "^")

    def _end_block(self, is_item_end: bool = False) -> None:
        text, self._text = "".join(self._text), []
        unlinked = len(text.strip()) - self._linked
        is_sentence = unlinked > 5 and text.rstrip().endswith(tuple('.!?"”'))
        is_navigation = self._linked > 1.5 * unlinked and not (is_sentence or self._level)
        is_outside = self._wants_main and not self._has_main and self._level != 1
        self._linked, self._starts = 0, {}
        if text.strip() and not text.lstrip().startswith(self._initial):
            text = self._initial + (text if self._initial in "AIO" else text.lstrip())
        if text.strip() or is_item_end:  # To Markdown, "1984. It rained." is also an item.
            text, self._number, self._initial = self._number + text, "", ""
        for part in () if is_navigation or is_outside else re.split(r"\n\s*\n", text):
            if lines := [" ".join(line.split()) for line in part.strip().splitlines()]:
                words = "\n".join(lines).replace(" ,", ",")
                self.draft.add(Block(words, self._level) if has_words(words) else Block(""))


def _check_markdown(text: str) -> None:
    if any(line.count("[") > MAX_BRACKETS for line in text.splitlines()):
        raise Error(f"A line of the book has more than the limit of {MAX_BRACKETS:,} brackets.")
    paragraphs = [part.split("\n") for part in re.split(r"\n\s*\n", text.strip())]
    check_size(len(text), len(paragraphs))
    if sum(len(rows) * max(row.count("|") for row in rows) for rows in paragraphs) > MAX_CELLS:
        raise Error(f"The book's tables have more than the limit of {MAX_CELLS:,} cells.")


def _without_false_tags(text: str) -> str:
    """Words in angle brackets, such as <your name>, would vanish as a tag of HTML."""
    closed = set(re.findall(r"</(\w+)", text.lower()))

    def unwrap(match: re.Match[str]) -> str:
        tag = match[2].lower()
        return (
            match[0]
            if tag in closed or _VOID.fullmatch(tag) or _BLOCKS.fullmatch(tag)
            else match[1]
        )

    return re.sub(r"<((\w{1,30}+)[\w ,.!?'’-]{0,200})>", unwrap, text)


def read_markdown(text: str) -> Draft:
    import yaml
    from markdown_it import MarkdownIt
    from mdit_py_plugins.footnote import footnote_plugin
    from mdit_py_plugins.front_matter import front_matter_plugin

    _check_markdown(text)
    # Line breaks are kept, because a script's lines name their speakers.
    parser = MarkdownIt("commonmark", {"breaks": True, "maxNesting": MAX_NESTING + 2})
    parser.enable(["table", "strikethrough"]).use(footnote_plugin, inline=False)
    if _FRONT_MATTER.match(text := text.lstrip("\n")):
        parser.use(front_matter_plugin)
    notes: dict[str, object] = {}
    text = re.sub(r"(?m)^(#.*) \{[#.-][^{}\n]{0,99}\}$", r"\1", _without_false_tags(text))
    tokens = parser.parse(text, notes)
    if any(t.level > MAX_NESTING for t in tokens if t.nesting):  # The parser skips all the rest.
        raise Error(f"The book is nested deeper than the limit of {MAX_NESTING} levels.")
    draft = Page(parser.renderer.render(tokens, parser.options, notes)).draft
    if tokens and tokens[0].type == "front_matter":
        with suppress(yaml.YAMLError, AttributeError, RecursionError):
            for fact, value in yaml.load(tokens[0].content, yaml.BaseLoader).items():
                names = [
                    v for v in ([value] if isinstance(value, str) else value) if isinstance(v, str)
                ]
                draft.facts["language" if fact == "lang" else fact.lower()] = ", ".join(names[:20])
    return draft
