"""Speech to text: whole clips in a batch, and audio that is still arriving."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.audio.pauses import is_silent
from tonearm.errors import RunawayError
from tonearm.models.lfm3_audio import prompts
from tonearm.models.lfm3_audio.context import Context
from tonearm.models.lfm3_audio.engine import Engine, Reply
from tonearm.models.lfm3_audio.features import HOP, RATE, STRIDE, Clip, LiveClips
from tonearm.models.lfm3_audio.synthesizer import Synthesizer
from tonearm.runtime.waits import Work

USUAL_TOKENS, MOST_TOKENS = 3, 18  # for a second of speech
RETRY_PENALTY = 1.3
CHUNK, CHUNKS_IN_CONTEXT = 12, 31  # tokens, which are 0.96 s; and chunks between restarts
CHUNK_TOKENS, LAST_CHUNK_TOKENS = 48, 96


def transcribe(model: Synthesizer, clips: Sequence[Samples], language: str) -> list[str]:
    engine = model.load()
    works = [_transcribe(engine, Clip.of(samples), language) for samples in clips]
    return model.jobs.run(works, size=sum(map(len, clips)) / RATE)


def _transcribe(engine: Engine, clip: Clip, language: str) -> Work[str]:
    writer, seconds = engine.prompts, clip.tokens * STRIDE * HOP / RATE
    opening = writer.opening(prompts.transcribing(language))
    turn = writer.turn(writer.clip(0, clip.tokens))
    limit = round(USUAL_TOKENS * seconds) if engine.is_random else round(32 + MOST_TOKENS * seconds)
    for penalty in (1, RETRY_PENALTY):  # A penalty breaks a loop, but would drop real repeats.
        reply = _text_reply(engine, limit, penalty=penalty)
        yield from engine.run(
            Context(len(opening) + len(turn) + limit), opening, turn, {0: clip}, reply
        )
        if not reply.was_cut or engine.is_random:
            return writer.tokenizer.decode(_tokens(reply)).strip()
    raise RunawayError("The model did not stop transcribing; try again with or without a language.")


def listen(model: Synthesizer, chunks: Iterable[Samples]) -> Generator[str, None, None]:
    """Text to append, for each 0.96 s of audio that adds any."""
    listener = _Listener(model)
    try:
        for samples in chunks:
            yield from listener.add(samples, is_last=False)
        yield from listener.add(np.zeros(0, np.float32), is_last=True)
    finally:
        listener.context.is_kept = False
        model.sweep()


class _Listener:
    def __init__(self, model: Synthesizer) -> None:
        self._model, self._clips, self._count = model, LiveClips(CHUNK), 0
        writer = model.load().prompts
        self._history = self._opening = writer.entries(
            writer.opening(prompts.LIVE), writer.assistant()
        )
        room = (
            len(self._opening) + CHUNKS_IN_CONTEXT * (CHUNK + CHUNK_TOKENS + 1) + LAST_CHUNK_TOKENS
        )
        self.context = Context(room, is_kept=True, is_pinned=True)
        self._tokens, self._told, self._has_spoken = list[int](), "", False
        self._samples, self._has_sound = np.zeros(0, np.float32), False
        self._heard: dict[int, Clip] = {}

    def add(self, samples: Samples, is_last: bool) -> Generator[str, None, None]:
        self._samples = np.concatenate([self._samples, samples])
        clips = self._clips.add(samples, is_last)
        for clip in clips:
            if text := self._hear(clip, is_last and clip is clips[-1]):
                yield text

    def _hear(self, clip: Clip, is_last: bool) -> str:
        engine = self._model.load()
        writer, marks = engine.prompts, engine.prompts.markers
        if self._count == CHUNKS_IN_CONTEXT:  # The backbone starts afresh; the encoder goes on.
            self._history, self._count, self._has_sound = self._opening, 0, False
            self._tokens, self._told, self._heard = [], "", {}
        own, self._samples = np.split(self._samples, [CHUNK * STRIDE * HOP])
        self._has_sound |= not is_silent(own)
        self._heard[self._count], new = clip, writer.clip(self._count, clip.tokens)
        self._count += 1

        limit = LAST_CHUNK_TOKENS if is_last else USUAL_TOKENS if engine.is_random else CHUNK_TOKENS
        # In silence the model would invent a word, so there it only listens.
        reply = _text_reply(engine, limit * self._has_sound)
        if is_last:
            reply.stops = marks.end_of_text, marks.im_start
        else:
            reply.bans += marks.mixed_end, marks.im_end, marks.end_of_text
        work = engine.run(self.context, self._history, new, self._heard, reply)
        self._model.jobs.run([work], size=len(own) / RATE)
        said = [token for token in _tokens(reply) if token != marks.text_end]
        self._history = writer.entries(self._history, new, *said, marks.text_end)

        self._tokens += said
        text = writer.tokenizer.decode(self._tokens)
        added, is_fresh, self._told = text[len(self._told) :], not self._told.strip(), text
        if is_fresh and (added := added.lstrip()):
            added, self._has_spoken = " " * self._has_spoken + added, True
        return added


def _text_reply(engine: Engine, limit: int, penalty: float = 1) -> Reply:
    config, marks = engine.config, engine.prompts.markers
    greedy = replace(config.text_sampling, temperature=0, repetition_penalty=penalty)
    return Reply(
        greedy, config.audio_sampling, 0, limit, 0, bans=(marks.audio_start, marks.mixed_start)
    )


def _tokens(reply: Reply) -> list[int]:
    return [int(token) for entries in reply.entries for token in entries[:, 0]]
