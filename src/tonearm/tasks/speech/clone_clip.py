"""Choosing the stretch of a recording that a clone continues, and the words that go with it."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.fuzz import partial_ratio_alignment

from tonearm import notices
from tonearm.audio.clip import Audio, Samples
from tonearm.audio.decode import Encoded, name_of, read_chunks
from tonearm.audio.pauses import BLOCK, loudness
from tonearm.contracts.voice import MIN_SECONDS, checked_transcript
from tonearm.errors import Error
from tonearm.tasks.transcription.transcriber import Transcriber
from tonearm.transcripts.cues import WORD, ends_sentence
from tonearm.transcripts.recording import MAX_SECONDS
from tonearm.transcripts.transcript import Word
from tonearm.vad.silero import FRAME, RATE, Scorer

STEP = BLOCK / RATE
# In seconds: how much is read, and heard; and a stretch that is long enough, and too long.
SEARCHED, HEARD, ENOUGH, LONGEST = 600, 28, 12, 20
MAX_TEXT = 200_000  # characters
PAUSE, CLOSING = 0.12, 0.25  # The shortest pause, and the silence that a stretch is given.
QUIET = 10 ** (-22 / 20)  # of the loud parts of speech
LEAST_MATCH, MOST_MISSING = 0.5, 12  # a share of the letters, and a run of them


class Cut(NamedTuple):
    seconds: float
    harm: float  # of ending a stretch here, where a whole stretch is worth 1


class ClipChooser:
    """Reads and checks a recording as far as it can without a recogniser."""

    def __init__(self, source: Encoded | Audio, text: str | None) -> None:
        self._name = name_of(source)
        self._text = None if text is None else checked_transcript(text, MAX_TEXT)
        self._audio = _opening(source)
        if self._audio.duration < MIN_SECONDS:
            raise Error(f"{self._name} is too short to clone; it needs {MIN_SECONDS} seconds.")
        samples = self._audio.resample(RATE).samples
        is_speech = Scorer().add(samples, is_last=True) >= 0.5
        if is_speech.sum() * FRAME < MIN_SECONDS * RATE / 2:
            raise self._no_speech()
        self._first = _cleanest(samples, is_speech)
        self._samples = samples[self._first :][: HEARD * RATE]
        self._is_all = len(self._samples) == len(samples)

    def choose(self, listener: Transcriber, language: str | None) -> tuple[Audio, str]:
        transcript = listener.transcribe(self._samples, language=language, words=True)
        if not transcript.words:
            raise self._no_speech()
        levels = loudness(self._samples[: len(self._samples) // BLOCK * BLOCK])
        is_quiet = levels < max(QUIET * np.quantile(levels, 0.9), 2 * np.quantile(levels, 0.03))
        cuts = _cuts(transcript.words, levels, is_quiet, is_opening=not self._first)
        first, last = max(combinations(range(len(cuts)), 2), key=lambda pair: _worth(cuts, *pair))
        start, end, heard = cuts[first].seconds, cuts[last].seconds, transcript.text
        is_whole = self._is_all and (first, last) == (0, len(cuts) - 1)
        if not is_whole:
            offset = self._first / RATE
            span = f"from {offset + start:.1f} s to {offset + end:.1f} s"
            notices.tell(f"{self._name} is used only {span}, where it suits cloning best.")
        # A whole recording keeps its last samples too, which fill no block.
        first, last = (round((self._first / RATE + t) * self._audio.rate) for t in (start, end))
        last = len(self._audio.samples) if is_whole and end == len(levels) * STEP else last
        audio = Audio(self._audio.samples[first:last].copy(), self._audio.rate)
        if not is_quiet[round((end - PAUSE) / STEP) : round(end / STEP)].all():
            audio = _closed(audio)
        if not is_whole:  # Word times are rough, so only hearing it again is sure of its words.
            heard = listener.transcribe(audio, language=transcript.language).text
        if not heard or audio.duration < MIN_SECONDS:
            raise self._no_speech()
        return audio, self._words(heard, is_whole)

    def _words(self, heard: str, is_whole: bool) -> str:
        if self._text is None:
            notices.tell(f"{self._name} has no transcript, so it was transcribed.")
            return heard
        if is_whole and _agree(self._text, heard):
            return self._text
        if not _agree(passage := _passage(self._text, heard), heard):
            notices.tell("The transcript is not what was heard, so it was replaced.")
            return heard
        if passage != self._text:
            notices.tell("Only the part of the transcript that was heard is used.")
        return passage

    def _no_speech(self) -> Error:
        return Error(f"{self._name} holds no speech, so there is no voice to clone.")


def _opening(source: Encoded | Audio) -> Audio:
    if isinstance(source, Audio):
        audio = source.mono()
        return Audio(audio.samples[: SEARCHED * audio.rate], audio.rate)
    chunks, seconds = [], 0.0
    for chunk in read_chunks(source, MAX_SECONDS):
        chunks.append(chunk.mono())
        # Less is read of a recording above 48 kHz, so that memory is bounded.
        if (seconds := seconds + chunk.duration * max(chunk.rate / 48_000, 1)) >= SEARCHED:
            break
    if not chunks:
        raise Error(f"{name_of(source)} holds no sound.")
    return Audio.join(chunks)


def _cleanest(samples: Samples, is_speech: NDArray[np.bool_]) -> int:
    """Where the part begins that has the most speech, furthest above its noise and unclipped."""
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    levels, is_clipped = frames.std(1) + 1e-5, np.abs(frames).max(1) > 0.98
    size = HEARD * RATE // FRAME

    def worth(first: int) -> float:
        part = slice(first, first + size)
        noise, loud = np.quantile(levels[part], [0.05, 0.9])
        clarity = min(20 * np.log10(loud / noise), 45) / 15
        amount = min(float(is_speech[part].mean()), 0.7) / 0.7
        return float(amount * (1 + clarity) - 10 * is_clipped[part].mean())

    return max(range(0, max(len(frames) - size, 0) + 1, 16), key=worth) * FRAME


def _cuts(
    words: Sequence[Word], levels: Samples, is_quiet: NDArray[np.bool_], is_opening: bool
) -> list[Cut]:
    """The best place before each word, and after the last."""
    pause, margin = round(PAUSE / STEP), round(2 * CLOSING / STEP)
    sums = np.convolve(np.pad(levels, pause // 2, "edge"), np.ones(pause), "valid")
    cuts = []
    for before, after in pairwise(words):
        low = round(max(before.end - PAUSE, (before.start + before.end) / 2) / STEP)
        high = round(min(after.start + PAUSE, (after.start + after.end) / 2) / STEP)
        place = low + int(sums[low : max(high, low) + 1].argmin()) if low < len(sums) else low
        is_pause = is_quiet[max(place - pause // 2, 0) : place + pause // 2].all()
        harm = 0.6 * (not is_pause) + 0.2 * (not ends_sentence(before.text))
        harm += 0.2 * before.text[-1:].isalnum()  # Within a phrase, quiet may be a soft consonant.
        cuts.append(Cut(place * STEP, harm))
    start, end = round(words[0].start / STEP) - margin, round(words[-1].end / STEP) + margin
    # A recording that is still loud at its end was cut off, perhaps in the middle of a word.
    is_cut_off = end >= len(levels) and not is_quiet[-1]
    return [
        Cut(max(start, 0) * STEP, 0 if is_opening or start > 0 else 2),
        *cuts,
        Cut(min(end, len(levels)) * STEP, 2 if is_cut_off else 0.001),
    ]


def _worth(cuts: Sequence[Cut], first: int, last: int) -> float:
    seconds = cuts[last].seconds - cuts[first].seconds
    available = min(cuts[-1].seconds - cuts[0].seconds, ENOUGH)
    size = min(seconds / max(available, STEP), 1) + seconds / 500
    return (
        size - cuts[first].harm / 2 - cuts[last].harm - 9 * (not MIN_SECONDS <= seconds <= LONGEST)
    )


def _closed(audio: Audio) -> Audio:
    samples, fade = audio.samples.copy(), min(audio.rate // 100, len(audio.samples))
    samples[len(samples) - fade :] *= np.linspace(1, 0, fade, dtype=np.float32)
    return Audio(np.pad(samples, (0, round(CLOSING * audio.rate))), audio.rate)


def _letters(text: str) -> str:
    """About as many as it takes to say: a digit or a Chinese character stands for several."""
    letters = re.findall(r"[^\W_]", unicodedata.normalize("NFKD", text.casefold()))
    return "".join(c * (5 if c.isdigit() else 3 if c >= "\u3400" else 1) for c in letters)


def _agree(text: str, heard: str) -> bool:
    """Letters survive a recogniser's slips far better than words do."""
    written, said = _letters(text), _letters(heard)
    if len(written) > 2 * len(said) + MOST_MISSING:
        return False
    blocks = SequenceMatcher(None, written, said, autojunk=False).get_matching_blocks()
    runs = [(0, 0, 0), *(block for block in blocks[:-1] if block.size > 2), blocks[-1]]
    missing = max(abs((b[0] - a[0]) - (b[1] - a[1])) for a, b in pairwise(runs))
    # A number that only one side spells out has no letters to match.
    spelt = abs(sum(map(str.isdigit, written)) - sum(map(str.isdigit, said)))
    matched = sum(run[2] for run in runs)
    return matched >= LEAST_MATCH * (len(said) - spelt) and missing <= MOST_MISSING


def _passage(text: str, heard: str) -> str:
    """The words of `text` that lie where the heard ones do."""
    words = [match[0] for match in WORD.finditer(text)]
    spellings, said = [_letters(word) for word in words], _letters(heard)
    written, edges = "".join(spellings), np.array([0, *accumulate(map(len, spellings))])
    found = partial_ratio_alignment(said, written)
    start = found.dest_start if found else 0
    near = max(start - 3 * MOST_MISSING, 0)
    nearby = written[near : start + len(said) + 3 * MOST_MISSING]
    blocks = SequenceMatcher(None, nearby, said, autojunk=False).get_matching_blocks()
    if not (shifts := [near + block.a - block.b for block in blocks if block.size > 3]):
        return ""
    first, last = (np.abs(edges - place).argmin() for place in (shifts[0], shifts[-1] + len(said)))
    return "".join(words[first:last]).strip()
