"""A conversation: its history as entries, and one reply at a time, which can be interrupted."""

import itertools
import secrets
import threading
import weakref
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.contracts.chat import ChatRequest, Event
from tonearm.errors import Error
from tonearm.models.lfm3_audio.config import FRAME_SAMPLES, RATE
from tonearm.models.lfm3_audio.context import Context
from tonearm.models.lfm3_audio.engine import Reply
from tonearm.models.lfm3_audio.features import Clip
from tonearm.models.lfm3_audio.prompts import INTERLEAVE, Prompts
from tonearm.models.lfm3_audio.synthesizer import Synthesizer
from tonearm.runtime.job import Job
from tonearm.runtime.waits import Ints

MAX_TOKENS, MAX_FRAMES = 512, 2048  # In a reply. A token takes about 3.4 frames to say.
USUAL_TOKENS, USUAL_FRAMES = 86, 290  # For random weights, which never end: a real reply's sizes.
CLOSING = 4  # Entries that can be added to end a reply.
Replying = Job[tuple[Ints, Audio | None]]


@dataclass(eq=False)
class Turn:
    prompt: Ints
    clips: dict[int, Clip]
    marks: int  # How many of the prompt's last entries open the reply.
    reply: list[Ints] = field(default_factory=list)  # as far as the caller has received it
    is_interrupted: bool = False

    def entries(self, writer: Prompts) -> Ints:
        """Exactly as they were generated, and closed if the reply was cut off."""
        entries, marks = np.concatenate([self.prompt, *self.reply]), writer.markers
        if entries[-1, 0] == marks.im_end:
            return writer.entries(entries, "\n")
        sounds = entries[np.isin(entries[:, 0], [marks.frame, marks.mixed_start]), :]
        is_open = len(sounds) > 0 and not np.array_equal(sounds[-1:], writer.end_of_audio)
        return writer.entries(entries, *[writer.end_of_audio] * is_open, marks.im_end, "\n")


class Conversation:
    def __init__(self, model: Synthesizer, request: ChatRequest) -> None:
        self._model, self._request, engine = model, request, model.load()
        self._writer = engine.prompts
        system = "\n\n".join(filter(None, [INTERLEAVE * request.speech, request.system]))
        self._opening = self._writer.opening(system)
        usual = (USUAL_TOKENS, USUAL_FRAMES) if engine.is_random else (MAX_TOKENS, MAX_FRAMES)
        self._max_tokens = request.max_tokens or min(usual[0], request.context // 8)
        self._max_frames = request.speech * (
            request.max_frames or min(usual[1], request.context // 4)
        )
        self._room = (
            request.context - len(self._opening) - self._max_tokens - self._max_frames - 2 * CLOSING
        )
        if self._room <= 0:
            raise Error(
                f"A context of {request.context} has no room for the system prompt and a reply."
            )
        self._seed = secrets.randbits(64) if request.seed is None else request.seed
        self._turns: list[Turn] = []
        self._count, self._clip_numbers = 0, itertools.count()
        self._job: Replying | None = None
        self._lock = threading.RLock()
        self.context = Context(request.context, is_kept=True)
        self._let_go = weakref.finalize(self, setattr, self.context, "is_kept", False)

    def end(self) -> None:
        with self._lock:
            self.interrupt(None)
            self._let_go()
        self._model.sweep()

    def send(self, said: Sequence[str | Samples]) -> Generator[Event, None, None]:
        """The reply starts now, so that an interruption or a later turn always finds it."""
        marks = self._writer.markers
        start = [marks.mixed_start] if self._request.speech else [marks.think, marks.end_think]
        events = self._reply(self._turn(said, start))
        next(events)
        return events

    def add(self, said: Sequence[str | Samples], reply: str | Ints) -> None:
        turn = self._turn(said, [])
        turn.reply = [self._writer.entries(reply)]
        with self._lock:
            self._check_open()
            self.interrupt(None)
            self._turns = [*self._turns, turn]

    def last_reply(self) -> Ints:
        with self._lock:
            if not self._turns:
                raise Error("The conversation has no reply yet.")
            turn = self._turns[-1]
            return np.concatenate([turn.prompt, *turn.reply])[len(turn.prompt) - turn.marks :]

    def length(self) -> int:
        with self._lock:
            return len(self._opening) + sum(len(turn.entries(self._writer)) for turn in self._turns)

    def _turn(self, said: Sequence[str | Samples], start: list[int]) -> Turn:
        writer, clips, parts = self._writer, {}, list[str | Ints]()
        for part in said:
            if not isinstance(part, str):  # Nothing stands between a clip and its neighbours.
                number = next(self._clip_numbers)
                clips[number] = Clip.of(part)
                parts.append(writer.clip(number, clips[number].tokens))
            elif parts and isinstance(parts[-1], str):
                parts[-1] += f"\n{part}"
            else:
                parts.append(part)
        prompt = writer.turn(writer.entries("", *parts), *start)
        if len(prompt) > self._room:
            raise Error(
                f"The turn takes {len(prompt)} entries, but the context has room for {self._room}."
            )
        return Turn(prompt, clips, len(start))

    def interrupt(self, heard: float | None) -> None:
        with self._lock:
            if self._job:
                self._job.cancel()
            if not self._turns:
                return
            turn = self._turns[-1]
            turn.is_interrupted = True
            if heard is not None and turn.reply:
                entries = np.concatenate(turn.reply)
                is_sound = entries[:, 0] == self._writer.markers.frame
                is_sound &= (entries != self._writer.end_of_audio).any(1)
                places, frames = np.flatnonzero(is_sound), int(heard * RATE / FRAME_SAMPLES + 1e-6)
                if frames < len(places):
                    turn.reply = [entries[: places[frames - 1] + 1 if frames else 0]]

    def _reply(self, turn: Turn) -> Generator[Event, None, None]:
        changed = threading.Event()
        job: Replying = Job(changed.set, is_urgent=True)
        with self._lock:
            self.interrupt(None)  # A new turn ends the reply before it.
            before, kept = self._turns, self._fitting(turn)
            reply = self._start(job, kept, turn)
            self._turns, self._job = [*kept, turn], job
        try:
            yield Event()  # `send` takes this one, so that closing the generator reaches `finally`.
            if dropped := len(before) - len(kept):
                yield Event(notice=f"To make room, the oldest turns were forgotten ({dropped}).")
            yield from self._events(job, turn, changed)
            if reply.was_cut and not turn.is_interrupted:
                yield Event(notice="The reply was cut off at its limit.", is_cut=True)
        except Exception:
            with self._lock:
                if self._job is job:
                    self._turns, self._count = before, self._count - 1
            raise
        finally:
            job.cancel()

    def _check_open(self) -> None:
        if not self.context.is_kept:
            raise Error("The conversation is closed.")

    def _fitting(self, turn: Turn) -> list[Turn]:
        """The turns to keep. Dropping any means reading the rest again, so half must go."""
        sizes = [len(other.entries(self._writer)) for other in self._turns]
        room = self._room - len(turn.prompt)
        if sum(sizes) <= room:
            return self._turns
        return [other for n, other in enumerate(self._turns) if sum(sizes[n:]) <= room // 2]

    def _start(self, job: Replying, turns: list[Turn], turn: Turn) -> Reply:
        self._check_open()
        engine, request, marks = self._model.load(), self._request, self._writer.markers
        reply = Reply(
            engine.config.text_sampling.changed(vars(request), "text_"),
            engine.config.audio_sampling.changed(vars(request)),
            (self._seed + (self._count << 32)) % 2**64,
            self._max_tokens,
            self._max_frames,
            lambda entries, sound: job.emit((entries, sound), sound.duration if sound else 0),
            is_streamed=True,
            bans=() if request.speech else (marks.audio_start, marks.mixed_start),
        )
        history = self._writer.entries(
            self._opening, *(other.entries(self._writer) for other in turns)
        )
        clips = {number: clip for other in (*turns, turn) for number, clip in other.clips.items()}
        work = engine.run(self.context, history, turn.prompt, clips, reply)
        self._model.jobs.submit([(job, work)])
        self._count += 1
        return reply

    def _events(
        self, job: Replying, turn: Turn, changed: threading.Event
    ) -> Generator[Event, None, None]:
        tokens, told = list[int](), ""
        while True:
            is_finished = job.is_finished  # Before the outputs, which may still be growing.
            with self._lock:
                if turn.is_interrupted:
                    return
                if job.error:
                    raise job.error
                output = job.outputs.popleft() if job.outputs else None
                turn.reply += output[:1] if output else ()
            if output is None and is_finished:
                return
            if output is None:
                changed.wait()
                changed.clear()
            elif output[1]:
                yield Event(audio=output[1])
            else:
                # Decoding all of it again holds back a character that is not whole yet.
                tokens += output[0][output[0][:, 0] != self._writer.markers.frame, 0].tolist()
                text = self._writer.tokenizer.decode(tokens).lstrip()
                if added := text[len(told) :]:
                    told = text
                    yield Event(text=added)
