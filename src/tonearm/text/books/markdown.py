"""Markdown, by way of HTML. What its parser would drop or change is put back first."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from html import escape

import turbohtml
import yaml
from markdown_it import MarkdownIt
from markdown_it.common.normalize_url import normalizeLinkText
from markdown_it.rules_block.table import escapedSplit
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin
from turbohtml import TokenType

from tonearm.errors import Error
from tonearm.text.books.draft import Draft, Passage, Reason, Run, check_size
from tonearm.text.books.html_tree import VOID
from tonearm.text.books.page import Page

MAX_NESTING = 40  # levels, in which a list counts twice
MAX_CELLS = 300_000  # in tables, whose parser fills every short row
MAX_BRACKETS = 1000  # in a line, where the parser slows with each one left open
# Fields, with their indented values, lists and comments. Around any other text, --- is a rule.
FRONT_MATTER = re.compile(
    r"-{3,} *\n(?:#.*\n|\n)*+[\w-]+ *:.*\n(?:(?:[\w .-]+:|[ \t#\]}]|- ).*\n|\n)*+-{3,} *(?:\n|\Z)"
)
_SSML = {"speak", "break", "say-as", "phoneme"}  # These are obeyed when the text is said.
_OPTIONAL_END = {"p", "li", "dt", "dd", "tr", "td", "th", "thead", "tbody", "tfoot"}
_EMPHASES = "em_open", "em_close", "strong_open", "strong_close"
_ADDRESS = re.compile(r"[/#:]|\.\w")


def read_markdown(text: str) -> Draft:
    _check_limits(text := text.lstrip("\n"))
    parser = MarkdownIt("commonmark", {"maxNesting": MAX_NESTING + 2, "inline_definitions": True})
    parser.enable(["table", "strikethrough"]).use(footnote_plugin, inline=False, move_to_end=False)
    parser.core.ruler.before("inline", "mend_blocks", _mend_blocks)
    if FRONT_MATTER.match(text):
        parser.use(front_matter_plugin)
    notes: dict[str, object] = {}
    tokens = parser.parse(text, notes)
    if any(t.level > MAX_NESTING for t in tokens if t.nesting):  # The parser skips all the rest.
        raise Error(f"The book is nested deeper than the limit of {MAX_NESTING} levels.")
    _keep_numbers(tokens)
    _keep_false_tags([token for token in tokens if token.type == "html_block"])
    for token in tokens:
        _write_as_html(token)
        if spans := token.children:
            _keep_false_tags([span for span in spans if span.type == "html_inline"])
            _keep_products(spans)
            for span in spans:
                _write_as_html(span)
    draft = Page(parser.renderer.render(tokens, parser.options, notes), is_markdown=True).draft
    if tokens and tokens[0].type == "front_matter":
        draft.passages.insert(0, Passage([Run(tokens[0].content, Reason.METADATA)]))
        draft.facts |= _facts(tokens[0].content)
    return draft


def _check_limits(text: str) -> None:
    if any(line.count("[") > MAX_BRACKETS for line in text.splitlines()):
        raise Error(f"A line of the book has more than the limit of {MAX_BRACKETS:,} brackets.")
    paragraphs = [part.split("\n") for part in re.split(r"\n\s*\n", text.strip())]
    check_size(len(text), len(paragraphs))
    if sum(len(rows) * max(row.count("|") for row in rows) for rows in paragraphs) > MAX_CELLS:
        raise Error(f"The book's tables have more than the limit of {MAX_CELLS:,} cells.")


def _facts(front_matter: str) -> dict[str, str]:
    facts = {}
    with suppress(yaml.YAMLError, AttributeError, RecursionError):
        for fact, value in yaml.load(front_matter, yaml.BaseLoader).items():
            names = [
                v for v in ([value] if isinstance(value, str) else value) if isinstance(v, str)
            ]
            facts["language" if fact == "lang" else fact.lower()] = ", ".join(names[:20])
    return facts


def _mend_blocks(state: StateCore) -> None:
    """Before their text is parsed: a heading's {#id} goes, and a row's surplus cells come back."""
    lines, row, columns = state.src.split("\n"), "", 0
    for index, token in enumerate(state.tokens):
        if token.type == "heading_open":
            heading = state.tokens[index + 1]
            heading.content = re.sub(r" \{[#.-][^{}\n]{0,99}\}$", "", heading.content)
        elif token.type == "tr_open" and token.map:
            row, columns = lines[token.map[0]].lstrip("> \t").removeprefix("|"), 0
        elif token.type == "td_open":
            columns += 1
        elif token.type == "tr_close" and columns:
            surplus = filter(str.strip, escapedSplit(row)[columns:])
            state.tokens[index - 2].content += "".join(f", {cell.strip()}" for cell in surplus)


def _keep_numbers(tokens: list[Token]) -> None:
    """Markdown counts on from a list's first number. That is meant only where each one is 1."""
    lists: list[list[Token]] = []
    for token in tokens:
        if token.type == "ordered_list_open":
            lists.append([])
        elif token.type == "list_item_open" and token.info:
            lists[-1].append(token)
        elif token.type == "ordered_list_close":
            items = lists.pop()
            if any(item.info != "1" for item in items):
                for item in items:
                    item.attrSet("value", item.info)


def _write_as_html(token: Token) -> None:
    """For the kinds of token that the parser's own renderer would lose."""
    if token.type == "footnote_ref":
        html = f'<span role="doc-noteref" hidden>{escape(token.meta["label"])}</span>'
    elif token.type == "footnote_reference_open":
        html = f'<aside role="doc-footnote">{escape(token.meta["label"])}. '
    elif token.type == "footnote_reference_close":
        html = "</aside>"
    elif token.type == "fence" and " " in token.info.strip():  # more than a language's name
        has_options = "=" in token.info or "{" in token.info
        info = f"<p{' hidden' * has_options}>{escape(token.info)}</p>"
        html = f"{info}<pre>{escape(token.content)}</pre>"
    elif token.type == "definition":  # "[Ann]: Hello" has the form of a link's address.
        label, address, title = (token.meta[part] for part in ("label", "url", "title"))
        words = escape(f"[{label}]: {normalizeLinkText(address)} {title}")
        html = f"<nav>{words}</nav>" if _ADDRESS.search(address) else f"<p>{words}</p>"
    else:
        return
    token.type, token.content = "html_inline", html


def _keep_products(spans: list[Token]) -> None:
    """The stars in 2*3*4 or a*b*c multiply. As emphasis they would vanish, and leave 234."""
    opened = []
    for index, span in enumerate(spans):
        if span.type in _EMPHASES and span.nesting > 0:
            opened.append(index)
        elif span.type in _EMPHASES:
            start = opened.pop()
            sides = _sides(spans, start), _sides(spans, index)
            joins_digits = any(re.fullmatch(r"\d\d", side) for side in sides)
            is_inside = all(re.fullmatch(r"[A-Za-z\d)][A-Za-z\d(]", side) for side in sides)
            if joins_digits or is_inside:
                for mark in spans[start], span:
                    mark.type, mark.content = "text", mark.markup


def _sides(spans: list[Token], index: int) -> str:
    """The characters just before and after a span."""
    before = spans[index - 1].content[-1:] if index else ""
    return before + "".join(span.content[:1] for span in spans[index + 1 : index + 2])


def _keep_false_tags(fragments: Sequence[Token]) -> None:
    """What no tag closes is text, as in List<String>, x<y and y>z, or <your name>."""
    parsed = [list(_html_tokens(fragment.content)) for fragment in fragments]
    opened: dict[str, list[int]] = {}
    tags = [token for tokens in parsed for token in tokens if not isinstance(token, str)]
    real = set()
    for token in tags:
        name = token.tag or ""
        if token.type == TokenType.END_TAG and opened.get(name):
            real |= {opened[name].pop(), id(token)}
        elif name in _SSML or token.attr("alias") is not None:
            continue
        elif (
            (token.source or "").startswith("<!--")
            or token.self_closing
            or _needs_no_end(token, fragments[0].block)
        ):
            real.add(id(token))
        elif token.type == TokenType.START_TAG:
            opened.setdefault(name, []).append(id(token))
    for fragment, tokens in zip(fragments, parsed, strict=True):
        fragment.content = "".join(
            token
            if isinstance(token, str)
            else (token.source or "" if id(token) in real else escape(token.source or ""))
            for token in tokens
        )


def _needs_no_end(tag: turbohtml.Token, is_block: bool) -> bool:
    if tag.tag in VOID:  # Unlike <link> or <input> in a sentence about them.
        return tag.tag in ("br", "hr", "wbr") or any(value for _, value in tag.attrs or ())
    return is_block and tag.tag in _OPTIONAL_END


def _html_tokens(html: str) -> Iterator[turbohtml.Token | str]:
    """Tags and comments, and the text between them as it is written."""
    place = 0
    for token in turbohtml.tokenize(html, capture_source=True):
        if token.source and (start := html.find(token.source, place)) >= 0:
            yield html[place:start].replace("<", "&lt;")
            yield token
            place = start + len(token.source)
    yield html[place:].replace("<", "&lt;")
