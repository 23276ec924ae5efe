"""Word times for a known text, from Whisper's attention.

A first pass tells how much of the text each window holds, and a second reads that text.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from tonearm.errors import Error
from tonearm.models.transcription import TranscriptionRequest
from tonearm.models.whisper.engine import MAX_KNOWN_TOKENS
from tonearm.models.whisper.recognizer import Recognizer
from tonearm.tasks.cues import one_line
from tonearm.tasks.passages import order_for, segments
from tonearm.tasks.transcript import Segment
from tonearm.tasks.windows import FRAME_SECONDS, Sound, Window, pack, scored
from tonearm.tasks.word_times import WORD

WINDOW_SECONDS = 20  # Some scripts take too many tokens for the whole 30.
MAX_LETTERS = 40  # in a second, which is over twice the pace of brisk speech


def align(
    model: Recognizer,
    sound: Sound,
    text: str,
    request: TranscriptionRequest,
    progress: Callable[[float], None],
) -> Iterator[Segment]:
    if not _letters(text):
        raise Error("The text has no words to align.")
    script = _Script(model, sound, text)
    windows = pack(scored(sound.samples(), request.vad), WINDOW_SECONDS)
    if not (held := list(islice(windows, 1))):
        raise Error(f"{sound.name} holds no speech to align the text with.")
    if sound.length:
        script.check_fit(sound.length + 1)
    while held:
        held += islice(windows, model.max_batch)
        batch, held = held[: model.max_batch], held[model.max_batch :]
        inner = batch if held else batch[:-1]  # The last window takes all that is left.
        drafts = model.jobs.run([model.hear(order_for(w, request)) for w in inner])
        shares = [script.take(model.tokenizer.decode(draft.tokens)) for draft in drafts]
        shares += [] if held else [script.take_rest(batch[-1])]
        read = [(window, tokens) for window, tokens in zip(batch, shares, strict=True) if tokens]
        orders = (order_for(w, request, said=tokens, is_known=True) for w, tokens in read)
        hearings = model.jobs.run([model.hear(order) for order in orders])
        for (window, _), hearing in zip(read, hearings, strict=True):
            yield from segments(window, hearing, model.tokenizer)
        progress(min(batch[-1].time(0) / max(sound.length, sound.duration), 1) if held else 1)


class _Script:
    """The words that no window has taken yet."""

    def __init__(self, model: Recognizer, sound: Sound, text: str) -> None:
        self._encode, self._name = model.tokenizer.encode, sound.name
        self._words, self._place = WORD.findall(f" {one_line(text)}"), 0

    def take(self, heard: str) -> list[int]:
        """The tokens of as many words as best match what was heard."""
        target = _letters(heard)
        words = self._words[self._place : self._place + min(2 * len(target), MAX_KNOWN_TOKENS)]
        ends = np.cumsum([0, *(len(_letters(word)) for word in words)])
        count = int(_distances(target, _letters("".join(words)))[ends].argmin())
        while len(tokens := self._encode("".join(words[:count]))) > MAX_KNOWN_TOKENS:
            count -= 1
        self._place += count
        return tokens

    def take_rest(self, window: Window) -> list[int]:
        self.check_fit(len(window) * FRAME_SECONDS)
        tokens = self._encode("".join(self._words[self._place :]))
        if len(tokens) > MAX_KNOWN_TOKENS:
            self.check_fit(0)
        return tokens

    def check_fit(self, seconds: float) -> None:
        if len(_letters("".join(self._words[self._place :]))) > MAX_LETTERS * seconds:
            raise Error(f"{self._name} is too short for its text of {len(self._words):,} words.")


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _distances(heard: str, written: str) -> np.ndarray:
    """The edit distance from `heard` to each start of `written`."""
    letters, steps = np.fromiter(map(ord, written), int), np.arange(len(written) + 1.0)
    row = steps
    for letter in heard:
        # A swap costs a little less, so that a text in another spelling still moves on.
        swapped = np.append(np.inf, row[:-1] + 0.9 * (letters != ord(letter)))
        row = np.minimum.accumulate(np.minimum(row + 1, swapped) - steps) + steps
    return row
