"""What is to be said of a text: its words, without markup, and where its paragraphs break.

Text is read a word at a time, so it gives the same words however it is cut into fragments.
"""

import html
import re
import unicodedata
from collections.abc import Iterator
from enum import IntEnum

from tonearm.errors import Error
from tonearm.text.ipa import FENCE
from tonearm.text.languages import is_common_english

VERSE_END = "\u2028"  # Unicode's line separator. Unlike a wrapped line's end, it is heard.
# Full-width punctuation ends a word too, since Chinese and Japanese use no spaces.
_STOPS = "，。！？；：、"
_TOKEN = re.compile(
    r" ([A-Za-z]{1,40}[,.]?)(?=\s)"  # Most words, which need no cleaning.
    rf"|\s{{1,200}}|(?=\S)[^\s{_STOPS}]{{0,160}}(?:[{_STOPS}][{_STOPS}」』”’）]{{0,8}})?"
)
_LINE_END = re.compile(r"\r\n|[\n\r\x85\u2028]")
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<tts_\w+>")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LINE_MARK = re.compile(r"#{1,6}|[-+*_=~•◦▪—|:]+|(?:```|~~~)\w*")
_UNSPOKEN = re.compile(
    r"""
      (?<=\])\([^()]*[./#][^()]*\) | !(?=\[)            # a link's target, an image's mark
    | </?(?:a|b|i|u|em|strong|span|code)> | \x1b\[[0-9;]*m  # inline tags, terminal colours
    | `+ | ~~ | (?<!\d)\*\*+ | \*\*+(?!-?\d)             # code, strike-through, bold
    | (?<![\w*])[*_]+(?=\S)                             # emphasis, but not 2*3 or snake_case
    | (?<=\S)[*_]+(?![\w*])(?!(?<=\*)(?:\(|-\d))
    | [\x00-\x1f\x7f-\x9f\xad\u200b\u2060\ufeff\ufffd]   # controls and invisible marks
    """,
    re.VERBOSE,
)
# These stand between words, so they leave a space.
_SEPARATOR = re.compile(
    r"""(?:
      </?(?:p|br|div|h[1-6]|li|ul|ol)/?>
    | [\U0001f000-\U0001faff\U000e0020-\U000e007f]\u200d?  # emoji, then drawings and dingbats
    | [\u2500-\u266c\u2670-\u27bf\u2b00-\u2bff\u231a-\u23ff\ufe0f\u20e3]\u200d?
    )+""",
    re.VERBOSE,
)
# Ligatures, and full-width or styled letters and digits. A voice knows only their plain forms.
_STYLED = re.compile(r"[ﬀ-ﬆ０-９Ａ-Ｚａ-ｚ℃℉\U0001d400-\U0001d7ff]+")
_EMPHASIS = re.compile(r"^(\*+)([^*]+)\1")  # Its closing stars are no sign, whatever follows.
_ENTITY = re.compile(r"&#?\w+;")
_LIST_NUMBER = re.compile(r"\d{1,2}[.)]")
_CIRCLED = re.compile("[①-⑳❶-➓]")  # numbers, which a voice passes over
_ORNAMENT = re.compile("[*∗＊#~⁂•]+|={4,}")  # Three in a row are a scene break, even within a line.
_MENTIONED_TAG = re.compile(
    r"`</?\w+/?>`\W*|<(?:[abiu]|em|strong|span|code|div|h\d|li|[uo]l)>[.,;:]?"
)
LONGEST_VERSE = 55  # characters in a line. Wrapped prose has longer ones.


class Gap(IntEnum):
    NONE = 0
    SPACE = 1
    LINE = 2
    PARAGRAPH = 3


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def letters(text: str) -> str:
    """With the digits, and in one case, for comparing texts."""
    return "".join(filter(str.isalnum, text.casefold()))


def plain_form(text: str) -> str:
    styleless = _STYLED.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return unicodedata.normalize("NFC", styleless.replace(FENCE, ""))


def check_text(text: str, name: str = "text", keeps_markers: bool = False) -> None:
    if not keeps_markers and (found := _CONTROL_TOKEN.search(text)):
        raise Error(f"The {name} contains the control token {found[0]}; remove it.")
    if _SURROGATE.search(text):
        raise Error(f"The {name} is not valid Unicode; it may be in another encoding.")


def without_control_tokens(text: str) -> str:
    """For what a model wrote, which may spell one out."""
    return _CONTROL_TOKEN.sub(" ", text)


class WordReader:
    def __init__(self, keeps_markers: bool) -> None:
        self._keeps_markers = keeps_markers
        self.is_blank = True  # Nothing but white space so far.
        self.held = ""
        self._gap = Gap.NONE
        self._line_ends = 1  # since the last word
        self._is_heading = self._is_verse = self._follows_digit = False
        self._ornaments: list[str] = []  # since the last word
        self._line = ""  # Its words so far, while it may be verse.

    def read(self, fragment: str, is_last: bool = False) -> Iterator[tuple[Gap, str]]:
        """Each word that is now complete, with the gap before it."""
        text, self.held = self.held + fragment, ""
        for match in _TOKEN.finditer(text):
            token, end = match[0], match.end()
            if word := match[1]:
                if not (self._gap or self._line_ends or self._ornaments):
                    self._line += token * (len(self._line) <= LONGEST_VERSE)
                    self._follows_digit = False
                    yield Gap.SPACE, word
                    continue
                self._pass_space(" ")
                token = word
            if end == len(text) and not is_last:
                self.held = token
            elif token.isspace():
                self._pass_space(token)
            elif not self._line_ends and not self._is_heading and _ORNAMENT.fullmatch(token):
                self._ornaments.append(token)
            else:
                if self._ornaments:
                    yield from self._pass_ornaments()
                # Markdown's way to end a line of verse, unlike the end of a folder's name.
                is_broken = token[-1] == "\\" and token.count("\\") == 1 and token[-2:] != ":\\"
                is_broken = is_broken and text.startswith(("\r", "\n"), end)
                if word := self._spoken_part(token[:-1] if is_broken else token):
                    yield self._gap_before(word), word
                if is_broken:
                    self.widen_gap(Gap.LINE)

    def flush(self) -> Iterator[tuple[Gap, str]]:
        """The word that is held, without waiting to see whether it goes on."""
        yield from self.read("", is_last=True)
        yield from self._pass_ornaments()

    def widen_gap(self, gap: Gap) -> None:
        self._gap = max(self._gap, gap)

    def take_gap(self) -> Gap:
        """The one before a word that comes now."""
        gap, self._gap, self._line_ends, self.is_blank = self._gap, Gap.NONE, 0, False
        return gap

    def _gap_before(self, word: str) -> Gap:
        if self._line_ends or self._gap > Gap.SPACE:
            self._is_verse = self._gap < Gap.PARAGRAPH and self._goes_on_in_verse(word)
            if self._is_verse:
                self.widen_gap(Gap.LINE)
            self._line = ""
        self._line += f" {word}" * (len(self._line) <= LONGEST_VERSE)
        self._follows_digit = word[-1].isdigit()
        return self.take_gap()

    def _goes_on_in_verse(self, word: str) -> bool:
        """Only verse would begin a line with "The" or "And" when no sentence has ended."""
        line = self._line.lstrip(" \"'“‘")
        if not (line[:1].isupper() and word[0].isupper() and len(self._line) <= LONGEST_VERSE):
            return False
        is_needless = len(word) > 1 and word.istitle() and is_common_english(word)
        return self._is_verse or (is_needless and (line[-1].isalpha() or line[-1] in ",;"))

    def _pass_ornaments(self) -> Iterator[tuple[Gap, str]]:
        ornaments, self._ornaments = self._ornaments, []
        if len(marks := "".join(ornaments)) > 2 or len(ornaments) > 1 or marks == "⁂":
            self._gap = Gap.PARAGRAPH
        elif word := marks if self._follows_digit else _UNSPOKEN.sub("", marks):  # 2 ** 3
            yield Gap.SPACE, word

    def _pass_space(self, space: str) -> None:
        if space == " " and not self._line_ends:
            self._gap = self._gap or Gap.SPACE
            return
        self._line_ends += len(_LINE_END.findall(space)) + 2 * space.count("\u2029")
        if self._line_ends >= (1 if self._is_heading else 2):
            self._gap, self._is_heading = Gap.PARAGRAPH, False
        self._gap = max(self._gap, Gap.LINE if VERSE_END in space else Gap.SPACE)

    def _spoken_part(self, token: str) -> str:
        self.is_blank &= token == "\ufeff"
        if token == "of" and self._is_heading and self._gap == Gap.PARAGRAPH:
            self._is_heading = False
            return "# of"  # That was no heading's mark.
        if token.isascii() and token.isalnum():
            return token
        check_text(token, keeps_markers=self._keeps_markers)
        token = token.lstrip("\ufeff")
        if self._line_ends and not token.strip(">"):
            return ""
        if self._line_ends and _LINE_MARK.fullmatch(token):
            self._gap = Gap.PARAGRAPH
            if token[0] == "#":
                self._is_heading, self._line_ends = True, 0
            return ""
        if self._is_heading and not token.strip("#"):
            return ""
        if self._line_ends and _LIST_NUMBER.fullmatch(token):
            self._gap = Gap.PARAGRAPH
        if not self._line_ends and _MENTIONED_TAG.fullmatch(token):  # A real one clings to a word.
            return token.replace("`", "")
        token = _CIRCLED.sub(lambda sign: f" {unicodedata.numeric(sign[0]):g} ", token)
        token = _SEPARATOR.sub(" ", _UNSPOKEN.sub("", _EMPHASIS.sub(r"\2", token)))
        token = plain_form(_ENTITY.sub(lambda match: html.unescape(match[0]), token))
        return " ".join(token.split())
