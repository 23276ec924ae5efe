"""Listening to a take, to tell whether it says its text.

A recogniser misspells names and mishears words, but what it writes is then about as long as what
was said. A speech model's faults are those of length: words missing, or sound that the text does
not explain. So spellings count for little here, and lengths for much. The exceptions are negations
and numbers, which are short but decide what a sentence means.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.clip import Audio
from tonearm.audio.loudness import BLOCK_SECONDS, QUIET, amplitude, envelope, rms
from tonearm.contracts.transcription import BRIEF_SECONDS
from tonearm.errors import Error
from tonearm.tasks.checking.meaning import changes_negation, changes_number
from tonearm.text.normalize.pronunciations import ATOM
from tonearm.text.pieces import MAX_SIZE, Piece, split
from tonearm.transcripts.transcript import Transcript

if TYPE_CHECKING:
    from tonearm.tasks.transcription.transcriber import Transcriber

MISSING, MISSING_AT_END, EXTRA = 6, 4, 7  # letters in one place
RESPELLING = 0.2  # How much longer or shorter another spelling of the same sounds may be.
DIGIT = 6  # letters that one may take to say
UNLIKE, LONG_ENOUGH = 0.4, 40  # A share of the letters, and how many it takes for that to tell.
LONGEST_PAUSE, STRAY_SOUND = 1.5, 1.0  # seconds
SLOWEST = 0.07  # seconds a letter, counting two more for each word
SILENT, LOUD_ENDING = 0.003, 0.5  # of full scale, and of the take's RMS
DOUBTFUL = 0.7  # A brief hearing is not trusted from this badness. One good take in ten has it.
_SYLLABLE = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # kana and Han
_DOTTED_TIME = re.compile(r"(?<=\d)\.(?=[0-5]\d\b)")


@dataclass(frozen=True)
class Verdict:
    heard: str | None = None
    fault: str | None = None
    badness: float = 0  # From 1 up, there is a fault.


class Checker:
    def __init__(self, recogniser: "Transcriber", language: str) -> None:
        if language != "auto" and language not in recogniser.languages:
            raise Error(
                f"{recogniser.name} cannot check {language!r}, a language that it does not know; "
                "choose another Whisper, or turn the check off."
            )
        self._recogniser, self._language = recogniser, language

    def check(
        self, takes: Sequence[tuple[Piece, Audio]], progress: Callable[[float], None]
    ) -> list[Verdict]:
        """A short take is heard briefly, and then in full only if that leaves a doubt."""
        verdicts = list(self._hear(takes, progress, brief=True))
        again = {
            index: (piece, audio)
            for index, (piece, audio) in enumerate(takes)
            if verdicts[index].badness >= DOUBTFUL and audio.duration <= BRIEF_SECONDS
        }
        second = self._hear(list(again.values()), progress, brief=False)
        for index, verdict in zip(again, second, strict=True):
            verdicts[index] = verdict
        return verdicts

    def _hear(
        self, takes: Sequence[tuple[Piece, Audio]], progress: Callable[[float], None], brief: bool
    ) -> Iterator[Verdict]:
        # No second tries and no skipping: both would tidy away the faults that are looked for.
        transcripts = self._recogniser.transcribe_each(
            [audio for _, audio in takes],
            language=self._language,
            words=True,
            temperature=0,
            vad=False,
            brief=brief,
            progress=progress,
        )
        for (piece, audio), transcript in zip(takes, transcripts, strict=True):
            if isinstance(transcript, Error):
                raise transcript
            yield judge(piece, audio, transcript)


def judge(piece: Piece, audio: Audio, transcript: Transcript) -> Verdict:
    signs = measure(piece, audio, transcript)
    fault = max(signs, key=signs.__getitem__)
    badness = signs[fault]
    return Verdict(transcript.text, fault if badness >= 1 else None, badness)


def measure(piece: Piece, audio: Audio, transcript: Transcript) -> dict[str, float]:
    """The evidence for each fault, as a multiple of what it takes to be sure of it."""
    levels = envelope(audio.samples, audio.rate)
    if levels.max() < SILENT:
        return {"is silent": math.inf}
    is_sound = levels > levels.max() * amplitude(QUIET)
    signs = _compare(piece, transcript)
    pauses = np.diff(np.flatnonzero(np.r_[True, is_sound, True])) * BLOCK_SECONDS
    signs["falls silent"] = float(pauses.max()) / LONGEST_PAUSE
    signs["has sound that is not its text"] = (
        _unexplained(piece, is_sound, transcript) / STRAY_SOUND
    )
    ending = levels[-3:-1].mean() / rms(audio.samples) if len(levels) > 3 else 1
    signs["is cut off"] = float(ending) / LOUD_ENDING
    return signs


def _compare(piece: Piece, transcript: Transcript) -> dict[str, float]:
    """The signs in the words alone, by the kindest reading of each side."""
    language = transcript.language
    # A respelled name may well be heard as it was written, and Whisper writes 9:30 as 9.30.
    texts = dict.fromkeys((piece.readable, piece.written or piece.readable))
    hearings = dict.fromkeys((transcript.text, _DOTTED_TIME.sub(":", transcript.text)))
    pairs = list(product(*([said_words(t, language) for t in side] for side in (texts, hearings))))
    signs = min((_differences(*pair) for pair in pairs), key=lambda signs: sum(signs.values()))
    return signs | {
        "loses or adds a negation": min(float(changes_negation(a, b, language)) for a, b in pairs),
        "changes a number": min(float(changes_number(a, b)) for a, b in pairs),
    }


def said_words(text: str, language: str | None) -> list[str]:
    """Without case, accents or punctuation, and with English numbers written out."""
    with suppress(Error):
        text = " ".join(piece.text for piece in split(text, MAX_SIZE, language or "auto"))
    return _words(text)


def _words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", re.sub("['’]", "", text).casefold())
    letters = "".join(c for c in plain if not unicodedata.category(c).startswith("M"))
    return [atom for atom in ATOM.findall(letters) if atom.isalnum()]


def _size(words: Sequence[str]) -> int:
    """In letters, or as many as take as long to say."""
    text = "".join(words)
    return len(text) + 2 * len(_SYLLABLE.findall(text))


def _differences(expected: list[str], heard: list[str]) -> dict[str, float]:
    from rapidfuzz.distance import Indel

    signs = dict.fromkeys(("stops early", "skips words", "runs on", "repeats or adds words"), 0.0)
    for wanted, got, is_at_end in _mismatches(expected, heard):
        # Numbers that were left to the model may be written in digits on one side only.
        slack = DIGIT * sum(map(str.isdigit, "".join(wanted + got)))
        slack += round(RESPELLING * min(_size(wanted), _size(got)))
        missing, extra = _size(wanted) - _size(got) - slack, _size(got) - _size(wanted) - slack
        lacks, adds = list(signs)[0 if is_at_end else 1 :: 2]
        signs[lacks] = max(signs[lacks], missing / (MISSING_AT_END if is_at_end else MISSING))
        signs[adds] = max(signs[adds], extra / EXTRA)
    said, understood = "".join(expected), "".join(heard)
    unlike = 1 - Indel.normalized_similarity(said, understood)
    return signs | {"says something else": unlike / UNLIKE * min(1, _size(expected) / LONG_ENOUGH)}


def _mismatches(
    expected: list[str], heard: list[str]
) -> Iterator[tuple[list[str], list[str], bool]]:
    """The stretches that differ, and whether each is at the end. A short word does not part two."""
    blocks = SequenceMatcher(None, expected, heard, autojunk=False).get_matching_blocks()
    i = j = 0
    for a, b, count in blocks:
        is_at_edge = (a, b) == (0, 0) or (a + count, b + count) == (len(expected), len(heard))
        if is_at_edge or count > 1 or _size(expected[a : a + count]) > 4:
            yield expected[i:a], heard[j:b], not count
            i, j = a + count, b + count


def _unexplained(piece: Piece, is_sound: NDArray[np.bool_], transcript: Transcript) -> float:
    """Seconds of sound beyond what the words heard there would take.

    A recogniser passes over babble, and writes a repeated clause once, but their time remains.
    """
    words = transcript.words
    sizes = np.array([_spoken_size(word.text) for word in words] or [_spoken_size(piece.readable)])
    cuts = [0, *(round(word.start / BLOCK_SECONDS) for word in words[1:]), len(is_sound)]
    seconds = np.array([is_sound[a:b].sum() for a, b in pairwise(cuts)]) * BLOCK_SECONDS
    pace = min(float(np.median(seconds / sizes)), SLOWEST) if len(words) > 4 else SLOWEST
    excess = seconds - pace * sizes
    return float(np.convolve(excess, np.ones(3)).max())


def _spoken_size(text: str) -> int:
    words = _words(text)
    return 2 * max(1, len(text.split())) + _size(words) + DIGIT * sum(map(str.isdigit, text))
