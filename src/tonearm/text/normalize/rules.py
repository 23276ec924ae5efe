"""Rules for saying expressions, and what a rule may ask of the words around its match.

A rule is a pattern and a function that gives the words for a match, or None to pass. None looks
further than `LOOKBEHIND` words back and `LOOKAHEAD` on.
"""

import re
from collections.abc import Callable
from functools import cached_property

Match = re.Match[str]
Rule = Callable[[Match], str | None]
Reading = tuple[int, str]  # where an expression ends, and its words
LOOKBEHIND, LOOKAHEAD = 6, 3  # words
_REACH = 200  # characters that are searched for them
_NEXT = re.compile(r"""(?:["'”’)]* ["'“‘(]*|["'”’)]+$)?(\w+|.?)""")
_EARLIER_SENTENCES = re.compile(r""".*\w{3}[.!?]["'”’)]* """)


class Rules:
    """Decorates functions with their patterns. The first rule that answers at a place wins."""

    def __init__(self, *groups: "Rules", ending: str = r"(?!\w)") -> None:
        self._rules: list[tuple[str, Rule]] = [rule for group in groups for rule in group._rules]
        self._ending = ending

    def __call__(self, pattern: str) -> Callable[[Rule], Rule]:
        def register(say: Rule) -> Rule:
            self._rules.append((f"(?:{pattern}){self._ending}", say))
            return say

        return register

    @cached_property
    def _compiled(self) -> list[tuple[re.Pattern[str], Rule]]:
        return [(re.compile(pattern), say) for pattern, say in self._rules]

    def reading_at(self, text: str, place: int) -> Reading | None:
        for pattern, say in self._compiled:
            if (match := pattern.match(text, place)) and (words := say(match)) is not None:
                return match.end(), words
        return None


def table(entries: str) -> dict[str, str]:
    return dict(entry.strip().split("=") for entry in entries.split(","))


def any_of(names: dict[str, str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


def text_before(match: Match) -> str:
    return match.string[max(0, match.start() - _REACH) : match.start()]


def sentence_before(match: Match) -> str:
    text = text_before(match)
    return text[earlier.end() :] if (earlier := _EARLIER_SENTENCES.match(text)) else text


def before(match: Match) -> str:
    return text_before(match).rstrip().rpartition(" ")[2].lstrip("\"'“‘(")


def after(match: Match) -> str:
    """The next word, or the punctuation that comes first."""
    found = _NEXT.match(match.string, match.end())
    return found[1] if found else ""


def is_followed_by(match: Match, pattern: str) -> bool:
    return bool(re.match(pattern, match.string[match.end() : match.end() + _REACH]))
