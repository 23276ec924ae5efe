"""What an element's tag, EPUB type, ARIA role or class says that it is."""

import re
from itertools import islice

from turbohtml import Element, Text

from tonearm.text.books.draft import Reason
from tonearm.text.books.html_tree import name_of

MOST_NODES, LONGEST_SHORT = 30, 200  # in an element that is taken as one label
_BY_TAG = {
    "nav": Reason.NAVIGATION,
    "figcaption": Reason.CAPTION,
    "svg": Reason.PICTURE,
    "del": Reason.DELETED,
    **dict.fromkeys(("rt", "rp"), Reason.RUBY),
    **dict.fromkeys(("template", "noscript"), Reason.HIDDEN),
    **dict.fromkeys(("button", "select", "textarea", "iframe", "audio", "video"), Reason.CONTROL),
}
# A class is any word that its author liked, so fewer are believed than types and roles.
_BY_TYPE = {
    "copyright-page": Reason.LICENCE,
    "index": Reason.INDEX,
    **dict.fromkeys(("imprint", "colophon"), Reason.IMPRINT),
    **dict.fromkeys(("loi", "lot", "banner", "backlink"), Reason.NAVIGATION),
}
_BY_ANY_NAME = re.compile(
    r"""(?:x-ebookmaker-)?(?:
      (?P<PAGE_NUMBER> page[-_]?(?:break|num(?:ber)?|no) )
    | (?P<LINE_NUMBER> (?:l|line|verse)[-_]?(?:num(?:ber)?|no|nr) | ln )
    | (?P<NOTE_MARK>   (?:note|fn|footnote|endnote)[-_]?(?:ref|anchor) )
    | (?P<NOTE>        (?:foot|end|rear)notes? )
    | (?P<NAVIGATION>  toc|landmarks|page-?list|navigation|contentinfo|mw-editsection|breadcrumbs? )
    | (?P<LICENCE>     pg-boilerplate )
    )""",
    re.VERBOSE,
)
_NUMBERED = Reason.PAGE_NUMBER, Reason.LINE_NUMBER, Reason.NOTE_MARK
_NUMBER = re.compile(
    r"(?i)\W*(?:(?:pg|page|pp?|l|line|s|seite|note|fn|n)\W*)?(?:(?:\d++[a-z]?|[ivxlc]++)\W*){0,3}"
)
_HIDING = re.compile(r"(?i)(?<![\w-])display\s*:\s*none")

_SHIFTS = re.compile(r"(?i)vertical-align\s*:\s*(su[pb])")
_SHIFT_CLASS = re.compile("(su[pb])(?:er)?(?:script)?")
_STANZAS = {"stanza", "linegroup", "lg"}  # classes of elements whose blocks are lines of verse
_VERSE_LINE = re.compile(r"(?:verse-?)?line|i\d+")
# A letter, with any quotation mark, alone or as in "Drop cap T" and "Illustrated letter T".
_LETTER = re.compile(
    r"(?i:(?:(?:decorat|illustrat|illuminat|orna)\w+ |large |drop[ -]?)?"
    r"(?:(?:cap(?:ital)?|initial|letter):? ){1,3})?(\W{0,2}[^\W\d_]\W?)"
)


def tag_of(element: Element) -> str:
    """A span that its class or style raises or lowers counts as <sup> or <sub>."""
    tag = name_of(element)
    if tag != "span" or not element.attrs:
        return tag
    by_style = _SHIFTS.search(element.attr("style") or "")
    shifts = filter(None, (by_style, *map(_SHIFT_CLASS.fullmatch, classes_of(element))))
    return next((shift[1].lower() for shift in shifts), tag)


def is_stanza(element: Element) -> bool:
    return element.tag in ("div", "blockquote") and not _STANZAS.isdisjoint(classes_of(element))


def is_verse_line(span: Element) -> bool:
    """One that only a style sheet parts from the line before."""
    previous = span.previous_sibling
    if isinstance(previous, Text) and not previous.data.strip():
        previous = previous.previous_sibling
    return all(
        isinstance(node, Element) and any(map(_VERSE_LINE.fullmatch, classes_of(node)))
        for node in (span, previous)
    )


def pictured_text(description: str, before: str) -> str | None:
    """The letter that a picture shows, or the ligature or sign that it shows within a line."""
    if letter := _LETTER.fullmatch(description):
        return letter[1]
    return (
        description
        if before.strip() and re.fullmatch("[ao]e|[≤≥≠≈±×÷√∞°½¼¾]", description)
        else None
    )


def types_of(element: Element) -> set[str]:
    """Its EPUB types and ARIA roles, without the prefixes of their vocabularies."""
    names = f"{element.attr('epub:type', '')} {element.attr('role', '')}".lower().split()
    return {name.rpartition(":")[2].removeprefix("doc-") for name in names}


def classes_of(element: Element) -> list[str]:
    return (element.attr("class") or "").lower().split()


def short_text(element: Element) -> str | None:
    """None unless there is little of it, so that asking at every level stays cheap."""
    nodes = list(islice(element.descendants, MOST_NODES + 1))
    if len(nodes) > MOST_NODES:
        return None
    text = "".join(node.data for node in nodes if isinstance(node, Text))
    return " ".join(text.split()) if len(text) <= LONGEST_SHORT else None


def reason_to_leave_out(element: Element) -> Reason | None:
    tag = name_of(element)
    if tag in _BY_TAG or not element.attrs:
        return _BY_TAG.get(tag)
    types = sorted(types_of(element))
    names = types if tag in ("html", "body") else types + classes_of(element)
    reasons = [_BY_TYPE[name] for name in types if name in _BY_TYPE]
    reasons += [Reason[str(at.lastgroup)] for name in names if (at := _BY_ANY_NAME.fullmatch(name))]
    for reason in reasons:
        # A class such as "pagebreak" is also given to whatever begins a page.
        if reason not in _NUMBERED or _is_number(element, reason):
            return reason
    is_hidden = element.attr("hidden") not in (None, "until-found")
    is_hidden |= bool(_HIDING.search(element.attr("style") or ""))
    return Reason.HIDDEN if is_hidden and tag not in ("html", "body") else None


def _is_number(element: Element, reason: Reason) -> bool:
    text = short_text(element)
    if text is None or len(text) > 20 or re.fullmatch("h[1-6]", element.tag):
        return False
    is_label = reason != Reason.PAGE_NUMBER and re.fullmatch(r"\W*\w+[\])]?", text)
    return bool(is_label or _NUMBER.fullmatch(text))
