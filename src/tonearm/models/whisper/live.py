"""Whisper on audio that is still arriving.

The recent audio is heard again and again, each time after the text that has been given out, so
text is only ever appended. A phrase is given out soon after it ends. Words within one wait
longer, because what follows them often changes how they are heard.
"""

import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from tonearm.audio.clip import Samples
from tonearm.contracts.transcription import FALLBACK, TranscriptionRequest
from tonearm.models.whisper.engine import MAX_TOKENS, Hearing
from tonearm.models.whisper.recognizer import Recognizer
from tonearm.models.whisper.retries import SURE, is_invented, order_for
from tonearm.models.whisper.word_times import Spoken, timed_words
from tonearm.runtime.job import SHORT_SECONDS
from tonearm.transcripts.cues import join
from tonearm.vad.windows import FRAME_SECONDS, PADDING, SHORTEST, Window, scored

SENTENCE, FORGET = 28, 90  # Frames of quiet that end a sentence, and what is worth remembering.
BEAMS = 4  # A pass adds few tokens, so a search costs little, and a mistake cannot be taken back.
HOP = 1.0  # Seconds between passes.
PHRASE_MARGIN, WORD_MARGIN = 0.4, 3.0  # Seconds that must follow a phrase, and any other word.
PHRASE_PAUSE = 0.25
FIRST_LOOK, SURE_LOOK = 2.0, 5.0  # Seconds of audio that a language is told from, and fixed by.
PATIENCE = 1.5  # The least audio between passes, as a multiple of the time that one takes.
LONGEST, KEPT, FULL = 22, 12, 29  # Seconds held: when to drop some, down to what, and the most.
MOST_SAID = MAX_TOKENS * 3 // 4  # The tokens held, which leave room for a prompt and for more.


def listen(
    model: Recognizer, chunks: Iterable[Samples], request: TranscriptionRequest
) -> Generator[str, None, None]:
    listener = _Listener(model, request)
    for block in scored(chunks, request.vad, block=2):
        for index in range(len(block)):
            if text := listener.add(block[index : index + 1]):
                yield text
    if text := listener.finish():
        yield text


class _Listener:
    def __init__(self, model: Recognizer, request: TranscriptionRequest) -> None:
        self._model, self._request = model, request
        self._held, self._said = Window(), list[int]()
        self._last = ""  # The last text given out.
        self._quiet, self._voiced = FORGET, 0  # The frames in a row of each kind.
        self._is_owing = False  # Whether speech has come since the last sentence was given out.
        self._waited, self._hop = 0.0, HOP

    def add(self, frame: Window) -> str:
        self._voiced = self._voiced + 1 if frame.is_voiced[0] else 0
        has_paused = self._is_owing and self._quiet * FRAME_SECONDS > PHRASE_PAUSE
        if has_paused and self._voiced == SHORTEST:
            self._waited = HOP - PHRASE_MARGIN  # A phrase has ended, and the next word shows how.
        self._quiet = 0 if self._voiced >= SHORTEST else self._quiet + 1
        self._is_owing |= not self._quiet
        self._held = Window.join(self._held, frame)
        if self._quiet >= FORGET:
            self._held, self._said, self._waited = self._held[-PADDING:], [], 0
            return ""
        self._waited += FRAME_SECONDS
        if self._seconds > FULL:
            text = self.finish()
            self._held, self._said = Window(), []
            return text
        if self._quiet == SENTENCE:
            return self.finish()
        is_due = self._waited >= self._hop and self._seconds >= FIRST_LOOK
        # In a pause, it is not yet known whether the sentence goes on.
        return self._hear(is_final=False) if is_due and self._quiet < SHORTEST * 2 else ""

    def finish(self) -> str:
        was_owing, self._is_owing = self._is_owing, False
        return self._hear(is_final=True) if was_owing and len(self._held) else ""

    @property
    def _seconds(self) -> float:
        return len(self._held) * FRAME_SECONDS

    def _hear(self, is_final: bool) -> str:
        model, started = self._model, time.monotonic()
        order = order_for(self._held, self._request, said=self._said)
        size = min(self._seconds, SHORT_SECONDS)  # Someone is waiting, however much is held.
        (hearing,) = model.jobs.run([model.hear(order)], size=size)
        if is_final and hearing.draft.is_looping:
            warmer = replace(order, request=replace(self._request, temperatures=FALLBACK[1:]))
            (hearing,) = model.jobs.run([model.hear(warmer)], size=size)
        # A slow machine makes fewer passes, or it would fall ever further behind.
        self._waited, self._hop = 0, max(HOP, PATIENCE * (time.monotonic() - started))
        if self._seconds >= SURE_LOOK and hearing.languages[hearing.language] >= SURE:
            self._request = replace(self._request, language=hearing.language)
        words, count = timed_words(hearing, self._held, model.tokenizer), len(hearing.tokens)
        if not is_final:
            count = max(self._ripe(words, count), default=0) if hearing.draft.is_good else 0
        text = self._give(hearing, count) if words and not is_invented(hearing) else ""
        self._drop_old(words)
        return text

    def _ripe(self, words: list[Spoken], count: int) -> Iterator[int]:
        """The counts of tokens that may be given out."""
        end = Spoken("", self._seconds, self._seconds, 0, count)
        for word, following in pairwise([*words, end]):
            ends_phrase = word.is_punctuated or following.start - word.end > PHRASE_PAUSE
            margin = PHRASE_MARGIN if ends_phrase else WORD_MARGIN
            # The model ends any text with a full stop, even where its audio was cut off.
            if self._seconds - word.end >= margin * (2 if following is end else 1):
                yield following.first

    def _give(self, hearing: Hearing, count: int) -> str:
        if count <= len(self._said):
            return ""
        decode = self._model.tokenizer.decode
        before, self._said = decode(self._said), hearing.tokens[:count]
        text = decode(self._said)[len(before) :]
        if not before:
            text = join([self._last, text])[len(self._last) :]
        self._last = text.strip() or self._last
        return text

    def _drop_old(self, words: list[Spoken]) -> None:
        """Up to the longest pause between words that have been given out."""
        if self._seconds <= LONGEST and len(self._said) <= MOST_SAID:
            return
        given = [word for word in words if word.first < len(self._said)]
        joints = [
            (abs(self._seconds - KEPT - after.start) < KEPT / 2, after.start - before.end, after)
            for before, after in pairwise(given)
        ]
        if joints:
            _, gap, after = max(joints, key=lambda joint: joint[:2])
            self._held = self._held[round((after.start - gap / 2) / FRAME_SECONDS) :]
            self._said = self._said[after.first :]
        if len(self._said) > MOST_SAID:
            end = given[-1].end if given else self._seconds
            self._held, self._said = self._held[round(end / FRAME_SECONDS) :], []
