"""Cutting text into pieces that a model can say in one go, at sentence ends where there are any."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from tonearm.errors import Error
from tonearm.text.ipa import FENCE, TOKEN
from tonearm.text.normalize.sayer import USUAL, Diction, Said, Sayer
from tonearm.text.script import NARRATOR, Script
from tonearm.text.spans import Span, share
from tonearm.text.ssml import Marked, Part, SsmlReader
from tonearm.text.words import Gap, WordReader, has_words

# Sizes are in UTF-8 bytes, which follow speaking time across scripts better than characters do.
CLAUSE_SIZE = 400  # A sentence longer than this is cut at its next comma.
MAX_SIZE = 550  # One with no comma is cut here, between words.
SENTENCE_SIZE = 12  # Shorter "sentences" are mostly abbreviations, so they join the next one.
MAX_CHARACTERS = 5_000_000  # in a whole text
SENTENCE_PAUSE, TURN_PAUSE, PARAGRAPH_PAUSE = 0.2, 0.4, 0.6  # seconds

SENTENCE_END = re.compile(r"[.!?…。！？؟।]\W*$")
CLAUSE_END = re.compile(r"[,;:—–，；：、،]\W*$")
# The end of a sentence, and not that of a short abbreviation.
_PLAIN_END = re.compile(rf"""(?:\b[a-z]+|\w{{3}}|{FENCE})[.!?]["”’]?$""")
# A longer word is cut, so that it fits in a piece, but never within its phonemes.
_LETTER, _LONGEST_WORD = f"[^ {FENCE}]", 130
_WORD = re.compile(
    rf"( ?)({_LETTER}{{0,20}}+{FENCE}{_LETTER}+{FENCE}{_LETTER}{{0,20}}"
    rf"|{_LETTER}{{1,{_LONGEST_WORD}}})"
)


@dataclass(eq=False)
class Piece:
    index: int
    pause: float  # seconds of silence before it
    text: str
    is_complete: bool = False
    on_change: Callable[[], None] = lambda: None
    written: str = ""  # The same words before they were rewritten to be said.
    speaker: str = NARRATOR
    is_pause_given: bool = False  # by the text
    rest: float = 0  # seconds of silence that the text asks for after its last piece
    # Each written word or expression, and where in `text` its said words begin.
    sources: list[tuple[str, int]] = field(default_factory=list, repr=False)

    @property
    def spans(self) -> list[Span]:
        """Each written word with its said ones, which together are `text.split()`.

        Written words that are said as fewer share a span, as in "J. R. R.". The first span has
        nothing written if it goes on with an expression that began in the piece before.
        """
        if not self.sources:
            return [Span(word, [word]) for word in self.text.split()]
        bounds = pairwise([*self.sources, ("", len(self.text))])
        runs = ((written, self.text[start:stop].split()) for (written, start), (_, stop) in bounds)
        return [span for written, said in runs for span in share(written, said)]

    @property
    def readable(self) -> str:
        """The text, with the words that were written in the place of any phonemes."""
        if FENCE not in self.text:
            return self.text
        forms = ((span.written, " ".join(span.said)) for span in self.spans)
        return " ".join(written if FENCE in said else said for written, said in forms).strip()

    @property
    def excerpt(self) -> str:
        text = self.readable
        return repr(text if len(text) <= 40 else f"{text[:40]}…")


class Splitter:
    """Takes text in fragments. A piece ends at the first sentence end after `size` bytes.

    `pieces` gains a piece as soon as it has something to say, and the piece grows from there.
    """

    def __init__(self, size: int, language: str, diction: Diction = USUAL) -> None:
        self.pieces: list[Piece] = []
        self._size, self._language = size, language
        self._languages = defaultdict(lambda: language, diction.languages)
        self._words, self._sayer = WordReader(diction.keeps_markers), Sayer(language, diction)
        self._ssml = SsmlReader()
        self._piece = Piece(0, 0, "")
        self._bytes = self._characters = 0
        self._is_listed = False
        # A voice that says a sentence at a time runs over these, unless they end its piece.
        is_sentence_wise = diction.normalize and size <= SENTENCE_SIZE
        self._stops = ("…", "...", "。", "！", "？") if is_sentence_wise else ()

    def add(self, fragment: str, is_last: bool = False) -> None:
        self._characters = checked_length(fragment, self._characters)
        self._read(self._ssml.read(fragment))
        if is_last:
            self._finish(self._ssml.end())
        if is_last and self.pieces and not self._is_listed and self._piece.is_pause_given:
            self.pieces[-1].rest = self._piece.pause
        self._piece.is_complete = is_last
        self._piece.on_change()
        if is_last and self._words.is_blank:
            raise Error("There is no text to speak.")

    @property
    def may_rest(self) -> bool:
        """Whether the text so far looks as if it ends a sentence or a paragraph."""
        waiting = "".join(word for _, word in self._sayer.held[-1:])
        ending = self._piece.text[-8:] + waiting + self._words.held
        has_ended = bool(SENTENCE_END.search(ending)) or ending.count("\n") > 1
        return has_ended and not self._ssml.held

    def rest(self) -> None:
        """End the piece here, without waiting for the word that would confirm it."""
        self._finish(self._ssml.release())
        self._begin_piece(SENTENCE_PAUSE)

    def begin(self, speaker: str, pause: float) -> None:
        """Start a new piece, after this pause unless the text has asked for another."""
        self.rest()
        self._piece.speaker = speaker
        if self._languages[speaker] != self._language:
            self._language = self._languages[speaker]
            self._sayer.use(self._language)
        if self.pieces and not self._piece.is_pause_given:
            self._piece.pause = pause

    def _read(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if isinstance(part, str):
                self._take(self._words.read(part))
                continue
            self._take(self._words.flush())
            if isinstance(part, Gap):
                self._words.widen_gap(part)
            elif part.text or part.tag != "say-as":
                self._take([(self._words.take_gap(), part)])

    def _finish(self, parts: Iterable[Part]) -> None:
        """Read them, and say all that is held."""
        self._read(parts)
        self._take(self._words.flush())
        for said in self._sayer.flush():
            self._say(said)

    def _take(self, words: Iterable[tuple[Gap, str | Marked]]) -> None:
        for gap, word in words:
            for said in self._sayer.add(gap, word):
                self._say(said)

    def _say(self, said: Said) -> None:
        if said.pause is not None:
            self._begin_piece(0)
            earlier = self._piece.pause if self._piece.is_pause_given else 0
            self._piece.pause, self._piece.is_pause_given = earlier + said.pause, True
            return
        words = said.words
        if words.isalpha() and words == said.written and len(words) <= _LONGEST_WORD:
            self._append(said.gap, words, words)
            return
        if words != said.written and _PLAIN_END.search(self._piece.text[-20:]):
            words = words[0].upper() + words[1:]  # Or the sentence would seem to go on.
        (_, first), *others = _WORD.findall(words)
        self._append(said.gap, first, said.written)
        for space, word in others:
            self._append(Gap(len(space)), word, "")

    def _append(self, gap: Gap, word: str, written: str) -> None:
        """What was written comes with the first of the words that it is said as."""
        spaced = f" {word}" if gap else word
        if self._piece.text and (pause := self._pause_before(gap, spaced)) is not None:
            self._begin_piece(pause)
        piece = self._piece
        if not piece.text or (gap and written):
            piece.sources.append((written, len(piece.text)))
        elif written:
            piece.sources[-1] = piece.sources[-1][0] + written, piece.sources[-1][1]
        piece.written += f" {written}" if gap and written and piece.written else written
        piece.text += spaced if piece.text else word
        self._bytes += len(spaced.encode())
        if not self._is_listed and has_words(word):
            self.pieces.append(self._piece)
            self._is_listed = True

    def _pause_before(self, gap: Gap, word: str) -> float | None:
        """None if the word belongs to the current piece."""
        if gap == Gap.PARAGRAPH:
            return PARAGRAPH_PAUSE
        text = self._piece.text
        if gap == Gap.LINE:
            return SENTENCE_PAUSE
        is_full = self._bytes + len(word.encode()) > MAX_SIZE
        if text[-1].isalnum():  # as most words end, and no clause does
            return 0.0 if is_full else None
        if text.endswith(self._stops):
            return SENTENCE_PAUSE
        if self._bytes >= self._size and _ends_sentence(text[-80:], word, self._language):
            return SENTENCE_PAUSE
        is_clause_end = self._bytes >= CLAUSE_SIZE and CLAUSE_END.search(text[-8:])
        return 0.0 if is_clause_end or is_full else None

    def _begin_piece(self, pause: float) -> None:
        done = self._piece
        done.is_complete = True
        done.on_change()
        self._piece = Piece(len(self.pieces), pause, "", speaker=done.speaker)
        if not self._is_listed:
            self._piece.pause, self._piece.is_pause_given = done.pause, done.is_pause_given
        self._bytes, self._is_listed = 0, False


def checked_length(text: object, earlier: int = 0) -> int:
    if not isinstance(text, str):
        raise Error(f"The text must be a string, not {type(text).__name__}.")
    if earlier + len(text) > MAX_CHARACTERS:
        raise Error(f"The text is longer than the limit of {MAX_CHARACTERS:,} characters.")
    return earlier + len(text)


def _ends_sentence(text: str, word: str, language: str) -> bool:
    """Whether it does so before the word, which has any space before it."""
    is_tag = text[-1] in "\"'”’»" and word.lstrip()[:1].islower()  # "Who is it?" she said.
    if is_tag or not SENTENCE_END.search(text[-8:]):
        return False
    import sentencex

    word = TOKEN.sub("Word", word)
    word = re.sub(r"""^ ["'“‘]+(?=\w)""", " ", word)  # It would take these for closing quotes.
    return bool(sentencex.segment(language, text + word)[-1].strip() == word.strip())


def split(
    text: str, size: int, language: str, diction: Diction = USUAL, script: Script | None = None
) -> list[Piece]:
    """No pieces means that the text has only symbols."""
    splitter = Splitter(size, language, diction)
    if script and checked_length(text):
        for speaker, turn in script.turns(text):
            splitter.begin(speaker, TURN_PAUSE)
            splitter.add(turn)
        text = ""
    splitter.add(text, is_last=True)
    return splitter.pieces
