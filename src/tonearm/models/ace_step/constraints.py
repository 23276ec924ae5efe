"""The planner's metadata, written under rules that make it always parse and stay in range.

These generators touch no tensor: they yield a `Question` for each token that the model chooses.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from tonearm import notices
from tonearm.contracts.song_plan import (
    KEYS,
    LANGUAGES,
    MAX_BPM,
    MIN_BPM,
    MIN_SECONDS,
    TIME_SIGNATURES,
)
from tonearm.models.ace_step.prompts import FIELDS, Prompts

T = TypeVar("T")
MAX_GENRE_TOKENS = 32
_LYRICS_HEADER = re.compile(r"\s*(# Languages\n.*\s+)?# Lyrics? *(\n|$)")


@dataclass(frozen=True)
class Question:
    """Read `feed`, then draw one token: one of `ids`, or any text token that is not among them."""

    feed: list[int]
    ids: Sequence[int]
    is_allowed: bool
    is_greedy: bool = False


Writing = Generator[Question, int, T]
Tree = dict[int, Any]  # From a token to the tree that follows it; a newline leads to the value.


class Rules:
    """What depends only on the vocabulary."""

    def __init__(self, prompts: Prompts) -> None:
        self.prompts, self.tokenizer = prompts, prompts.tokenizer
        (self.newline,) = self.tokenizer.encode("\n")
        self.controls = list(range(prompts.end_of_text, prompts.first_code))
        self.tree = cache(self._tree)

    def _tree(self, field: str, max_seconds: int) -> Tree:
        options: dict[str, Iterable[Any]] = {
            "bpm": range(MIN_BPM, MAX_BPM + 1),
            "duration": range(MIN_SECONDS, max_seconds + 1),
            "key": KEYS,
            "language": LANGUAGES,
            "time_signature": TIME_SIGNATURES,
        }
        name = f"{FIELDS[field]}:"
        skip, tree = len(self.tokenizer.encode(name)), Tree()
        for value in options[field]:
            node = tree
            for token in self.tokenizer.encode(f"{name} {value}")[skip:]:
                node = node.setdefault(token, {})
            node[self.newline] = value
        return tree

    def spell(self, text: str) -> list[int]:
        """Fixed text as the planner's makers feed it: the longest single token, again and again."""
        if not text:
            return []
        ends = range(len(text), 0, -1)
        end = next((end for end in ends if len(self.tokenizer.encode(text[:end])) == 1), 1)
        return self.tokenizer.encode(text[:end]) + self.spell(text[end:])


class Writer:
    """Tokens that leave no choice are saved up, and read together with the next question."""

    def __init__(self, rules: Rules, prompt: list[int]) -> None:
        self._rules, self._tokenizer = rules, rules.tokenizer
        self.unread = [*prompt, rules.prompts.think, rules.newline]

    def metadata(
        self, fields: Iterable[str], given: dict[str, Any], max_seconds: int, max_tokens: int
    ) -> Writing[dict[str, Any]]:
        """A value for each field: the given one, or else the model's."""
        rules, values = self._rules, {}
        for field in fields:
            self.unread += rules.spell(f"{FIELDS[field]}:")
            if given.get(field) is not None:
                values[field] = given[field]
                self.unread += self._tokenizer.encode(f" {given[field]}\n")
            elif field in ("caption", "genres"):
                limit = max_tokens if field == "caption" else min(max_tokens, MAX_GENRE_TOKENS)
                values[field] = yield from self.line(limit)
            else:
                values[field] = yield from self._choice(rules.tree(field, max_seconds), field)
        return values

    def lyrics(self, max_tokens: int) -> Writing[str]:
        rules, tokens = self._rules, list[int]()
        self.unread.append(rules.prompts.end_think)
        banned = [token for token in rules.controls if token != rules.prompts.im_end]
        while len(tokens) < max_tokens:
            token = yield self._ask(banned, is_allowed=False)
            if token == rules.prompts.im_end:
                break
            tokens.append(token)
            self.unread.append(token)
        else:
            notices.tell(f"The planner's lyrics were cut at the limit of {max_tokens:,} tokens.")
        text = self._tokenizer.decode(tokens)
        return text[header.end() :] if (header := _LYRICS_HEADER.match(text)) else text

    def _ask(self, ids: Sequence[int], is_allowed: bool, is_greedy: bool = False) -> Question:
        feed, self.unread = self.unread, []
        return Question(feed, ids, is_allowed, is_greedy)

    def _choice(self, tree: Tree, field: str) -> Writing[Any]:
        node, token = tree, None
        while token != self._rules.newline:
            token, *others = sorted(node)
            if others:
                token = yield self._ask([token, *others], True, is_greedy=field == "language")
            self.unread.append(token)
            node = node[token]
        return node

    def line(self, max_tokens: int) -> Writing[str]:
        """A line of YAML, which goes on for as long as the lines after it are indented."""
        decode, tokens = self._tokenizer.decode, list[int]()
        banned = [*self._rules.controls, *self._tokenizer.encode("`")]
        has_line_ended = False
        while len(tokens) < max_tokens:
            token = yield self._ask(banned, is_allowed=False)
            if has_line_ended and not decode([token]).startswith((" ", "\t")):
                break
            tokens.append(token)
            self.unread.append(token)
            has_line_ended = "\n" in decode([token])
        if not has_line_ended:
            self.unread.append(self._rules.newline)
        text = " ".join(decode(tokens).split())
        is_quoted = len(text) > 1 and text[0] == text[-1] == "'"
        return text[1:-1].replace("''", "'") if is_quoted else text
