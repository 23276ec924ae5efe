"""The job that drives the stages: read a prompt, then generate a reply block by block."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from tonearm.audio.clip import Audio
from tonearm.contracts.chat import MAX_CONTEXT, ChatRequest
from tonearm.errors import Error, ModelError
from tonearm.kernels.ops import LONG_CONTEXT, NO_TOKEN, Draw, Ops
from tonearm.models.lfm3_audio import modes
from tonearm.models.lfm3_audio.config import FRAME_SAMPLES, RATE, Config
from tonearm.models.lfm3_audio.context import Context, Places
from tonearm.models.lfm3_audio.features import MELS, STRIDE, Clip
from tonearm.models.lfm3_audio.modes import Machine, Mode
from tonearm.models.lfm3_audio.networks import Networks
from tonearm.models.lfm3_audio.prompts import Prompts
from tonearm.models.lfm3_audio.stages import (
    HEAR_SLICE,
    IS_FIRST,
    LOG,
    MAX_CHUNK,
    MAX_IDS,
    ORDER,
    READ_SLICE,
    TEXT_DRAW,
    Stages,
)
from tonearm.runtime.pool import Pool
from tonearm.runtime.sampling import Sampling
from tonearm.runtime.stage import (
    SPAN_COLUMNS,
    Stage,
    power_of_two,
    powers_of_two,
    runner_for,
    span_row,
)
from tonearm.runtime.waits import Admit, Call, Ints, Loop, Reach, Steps, Work

LEAST_SLICE = 16  # entries
TOKENS_AT_ONCE = 8  # in a streamed reply
OVERSHOOT = 2  # Positions that a step after the end of a run may name.


@dataclass(eq=False)
class Reply:
    """What to generate, and how far that has got. `emit` gets new entries and their audio."""

    text: Sampling
    audio: Sampling
    seed: int
    max_tokens: int
    max_frames: int
    emit: Callable[[Ints, Audio | None], None] = lambda entries, audio: None
    is_streamed: bool = False
    bans: tuple[int, ...] = ()
    stops: tuple[int, ...] = ()  # Tokens that end it, besides those of the modes.
    ends_with_audio: bool = False
    entries: list[Ints] = field(default_factory=list)
    tokens: int = 0
    frames: int = 0  # that are sound
    ends: int = 0  # frames that are the end of audio
    decoded: int = 0  # frames since the codec started
    rest: Audio | None = None  # What follows the last frame, if it turns out to be the last.
    was_cut: bool = False


class Engine:
    def __init__(
        self,
        config: Config,
        networks: Networks,
        prompts: Prompts,
        ops: Ops,
        max_batch: int,
        is_random: bool,
        cache: torch.dtype | None = None,
    ) -> None:
        self.config, self.networks, self.prompts = config, networks, prompts
        self.is_random = is_random
        self._markers, device = prompts.markers, networks.backbone.frames.device
        runner = runner_for(device, ops.context_bucket)
        self.pool = Pool(device, max_batch, MAX_CONTEXT, runner.forget, cache)
        self.stages = stages = Stages(config, networks, self._markers, ops, self.pool)
        self.places = Places(self.pool, stages.backbone_tails)
        rows = 1 if device.type == "cpu" else 8
        self._hear = Stage(stages.hear, runner, HEAR_SLICE * rows)
        self._read = Stage(stages.read, runner, READ_SLICE * rows)
        self._report = Stage(stages.report, runner, MAX_CHUNK * max_batch)
        self._decode = Stage(stages.decode, runner, MAX_CHUNK * 4 * rows)
        self._token, self._frame = (
            Stage(f, runner, max_batch) for f in (stages.token, stages.frame)
        )
        self._tokens = Loop(self._token, self._token_rows, max_batch + 1)
        self._frames = Loop(self._frame, self._frame_rows, max_batch + 1)
        # By slot: the row of its run's first step, and the seed and number of that frame's order.
        self._per_pass = config.codebooks // config.passes
        frame_columns = ORDER + config.codebooks + self._per_pass * len(Draw)
        self._token_row = np.zeros((max_batch + 1, SPAN_COLUMNS + TEXT_DRAW + len(Draw)), np.int32)
        self._frame_row = np.zeros((max_batch + 1, SPAN_COLUMNS + frame_columns), np.int32)
        self._seeds = np.zeros(max_batch + 1, np.uint64)
        self._orders = np.zeros(max_batch + 1, np.int32)

    def run(
        self, context: Context, history: Ints, new: Ints, clips: Mapping[int, Clip], reply: Reply
    ) -> Work[Reply]:
        """Reply to `history` and then `new`, reading only what the context has not read yet."""
        self.places.idle.pop(context, None)
        if context.slot is None:
            (context.slot,) = yield Admit(self.places, [min(context.size + OVERSHOOT, MAX_CONTEXT)])
        slot, prompt = context.slot, np.concatenate([history, new])
        try:
            start = self.places.resume(context, prompt[:-1])
            if context.is_kept and not context.is_pinned:
                # Were this turn taken back, it would be undone by going back to here.
                if len(history) - start > MAX_CHUNK:
                    yield from self._feed(slot, prompt, start, len(history), clips)
                    start = len(history)
                self.places.save(context, prompt[:start])
            yield from self._feed(slot, prompt, start, len(prompt) - 1, clips)
            yield from self._place(slot, prompt[-1:], clips)
            self._put(slot, len(prompt) - 1, prompt[-1])
            yield from self._generate(slot, len(prompt), int(prompt[-1, 0]), reply)
            context.fed = np.concatenate([prompt, *reply.entries])[:-1]
            return reply
        finally:
            self._tokens.leave(slot)
            self._frames.leave(slot)
            self.places.leave(context)

    def capture(self) -> Steps:
        self.pool.make_ready(ChatRequest.context)
        for length in sorted({_padded(count, HEAR_SLICE) for count in range(HEAR_SLICE)}):
            yield from self._hear.capture(_hearing_columns(length), length)
        for context in (0, LONG_CONTEXT):
            for length in powers_of_two(LEAST_SLICE, READ_SLICE):
                yield from self._read.capture(length * self.stages.log.shape[2], length, context)
            for stage, rows in ((self._token, self._token_row), (self._frame, self._frame_row)):
                yield from stage.capture(rows.shape[1] - SPAN_COLUMNS, context=context)
        for length in powers_of_two(1, MAX_CHUNK):
            yield from self._decode.capture(1, length)
        yield from self._report.capture(1, TOKENS_AT_ONCE)

    def _feed(
        self, slot: int, prompt: Ints, start: int, end: int, clips: Mapping[int, Clip]
    ) -> Steps:
        for first in range(start, end, READ_SLICE):
            part = prompt[first : min(first + READ_SLICE, end)]
            yield from self._place(slot, part, clips)
            length = _padded(len(part), READ_SLICE)
            yield Call(
                self._read, span_row(slot, first, len(part), part, length * part.shape[1]), length
            )

    def _place(self, slot: int, part: Ints, clips: Mapping[int, Clip]) -> Steps:
        """Put the embeddings of these entries' audio where the next stage looks for them."""
        is_audio = part[:, 0] == self._markers.audio
        numbers = [int(number) for number in np.unique(part[is_audio, 1])]
        for number in numbers:
            yield from self._encode(slot, clips[number])
        for number in numbers:
            places = np.flatnonzero(is_audio & (part[:, 1] == number))
            embeddings, first = clips[number].embeddings, part[places[0], 2]
            assert embeddings is not None
            self.stages.heard[slot, places[0] : places[-1] + 1] = embeddings[first:][: len(places)]

    def _encode(self, slot: int, clip: Clip) -> Steps:
        if clip.embeddings is not None:
            return
        parts, total = [], clip.warm_up + clip.tokens
        for first in range(0, total, HEAR_SLICE):
            count = min(HEAR_SLICE, total - first)
            features = clip.features[first * STRIDE :][: (count + 1) * STRIDE]
            data = np.concatenate(
                [[len(features)], features.view(np.int32).ravel()], dtype=np.int32
            )
            length = _padded(count, HEAR_SLICE)
            row = span_row(slot, clip.start + first, count, data, _hearing_columns(length))
            yield Call(self._hear, row, length)
            parts.append(self.stages.heard[slot, :count].clone())
        clip.embeddings = torch.cat(parts)[clip.warm_up :]

    def _put(self, slot: int, position: int, row: Ints) -> None:
        self.stages.log[slot, position % LOG].copy_(torch.from_numpy(row), non_blocking=True)

    def _generate(self, slot: int, start: int, last_token: int, reply: Reply) -> Steps:
        """`start` is the position of the reply's first entry."""
        machine = Machine(self.config, self._markers, last_token)
        self.stages.seen_tokens[slot].zero_()
        self.stages.seen_codes[slot].zero_()
        while machine.mode != Mode.DONE and not (reply.ends and reply.ends_with_audio):
            position = start + sum(map(len, reply.entries))
            frames, tokens = reply.max_frames - reply.frames, reply.max_tokens - reply.tokens
            left = frames if machine.is_audio else tokens
            if count := int(min(left, machine.left)):
                yield from self._run(slot, position, count, machine, reply)
            elif machine.mode == Mode.MIX_TEXT:  # The text is over, but its speech is not.
                reply.was_cut, ending = True, self.prompts.entries(self._markers.text_end)
                yield Call(self._read, self._again(slot, position, reply), LEAST_SLICE)
                self._put(slot, position, ending[0])
                self._accept(ending, None, machine, reply)
                reply.max_tokens = reply.tokens
            else:
                reply.was_cut = True
                break
        self._flush(reply)

    def _again(self, slot: int, position: int, reply: Reply) -> Ints:
        """A row that feeds the reply's last entry, which would otherwise be a step's input."""
        last = reply.entries[-1][-1:]
        return span_row(slot, position - 1, 1, last, LEAST_SLICE * last.size)

    def _run(self, slot: int, position: int, count: int, machine: Machine, reply: Reply) -> Steps:
        """Up to `count` entries of one mode. The loop runs on while finished ones are fetched."""
        mode, is_audio, done = machine.mode, machine.is_audio, 0
        loop = self._frames if is_audio else self._tokens
        (self._begin_frames if is_audio else self._begin_tokens)(slot, position, machine, reply)
        while done < count and machine.mode == mode:
            length = MAX_CHUNK
            if reply.is_streamed:
                length = min(power_of_two(reply.frames), MAX_CHUNK) if is_audio else TOKENS_AT_ONCE
            goal = min(done + length, count)
            while loop.steps[slot] < goal and not loop.has_ended[slot]:
                yield Reach(loop, slot, goal, min(count, done + LOG // 2))
            ready = min(int(loop.steps[slot]), goal) - done
            row = np.array([slot, reply.decoded * is_audio, ready, position + done], np.int32)
            entries, *samples = yield Call(self._decode if is_audio else self._report, row, length)
            entries = self._up_to_exit(entries[:ready], machine, reply)
            self._accept(
                entries, self._cut(entries, samples[0], reply) if is_audio else None, machine, reply
            )
            done += len(entries)
        loop.leave(slot)

    def _up_to_exit(self, entries: Ints, machine: Machine, reply: Reply) -> Ints:
        is_exit = np.isin(entries[:, 0], [*machine.exits, *reply.stops])
        is_exit |= entries[:, 1] == self.config.end_code
        entries = entries[: is_exit.argmax() + 1 if is_exit.any() else None].copy()
        if (entries[:, 0] == NO_TOKEN).any():
            raise _broken()
        return entries

    def _cut(self, entries: Ints, samples: np.ndarray, reply: Reply) -> Audio | None:
        codes, edge = entries[entries[:, 1] != self.config.end_code, 1:], self.networks.decoder.edge
        if not len(codes):
            return None
        end = len(codes) * FRAME_SAMPLES
        if not np.isfinite(samples[: end + edge]).all():
            raise _broken()
        audio = Audio(samples[0 if reply.decoded else edge : end].copy(), RATE, codes)
        reply.rest = Audio(samples[end : end + edge].copy(), RATE)
        reply.decoded += len(codes)
        return audio

    def _accept(self, entries: Ints, audio: Audio | None, machine: Machine, reply: Reply) -> None:
        is_end = entries[-1, 1] == self.config.end_code
        if machine.is_audio:
            reply.frames += len(entries) - int(is_end)
            reply.ends += int(is_end)
        else:
            reply.tokens += len(entries)
        for token, code in entries[:, :2].tolist():
            machine.advance(token, code == self.config.end_code)
        if entries[-1, 0] in reply.stops:
            machine.mode = Mode.DONE
        reply.entries.append(entries)
        reply.emit(entries, audio)
        if is_end:
            self._flush(reply)

    def _flush(self, reply: Reply) -> None:
        if reply.rest:
            reply.emit(reply.entries[-1][:0], reply.rest)
        reply.rest, reply.decoded = None, 0

    def _begin_tokens(self, slot: int, position: int, machine: Machine, reply: Reply) -> None:
        exits = [*machine.exits, *reply.stops]
        # Random weights must not choose when to end, or which mode comes next.
        bans = {self._markers.audio, self._markers.frame, *reply.bans, *exits * self.is_random}
        assert max(len(exits), len(bans)) <= MAX_IDS
        draw = reply.text.row(reply.seed)
        draw[Draw.STEP] = reply.tokens
        ids = (np.resize(list(group), MAX_IDS) for group in (exits, bans))
        self._token_row[slot] = np.concatenate([[slot, position - 1, 1, 0], *ids, draw])

    def _begin_frames(self, slot: int, position: int, machine: Machine, reply: Reply) -> None:
        draws = np.stack(
            [reply.audio.row((reply.seed + 1 + n) % 2**64) for n in range(self._per_pass)]
        )
        draws[:, Draw.STEP] = reply.frames
        draws[:, Draw.BANNED] = self.config.end_code if self.is_random else NO_TOKEN
        order = np.zeros(self.config.codebooks, np.int32)
        self._frame_row[slot] = np.concatenate([[slot, position - 1, 1, 0], order, draws.ravel()])
        self._seeds[slot], self._orders[slot] = reply.seed, reply.frames + reply.ends

    def _token_rows(self, slots: Ints, steps: Ints) -> Ints:
        return _stepped(self._token_row[slots], steps, TEXT_DRAW)

    def _frame_rows(self, slots: Ints, steps: Ints) -> Ints:
        books = self.config.codebooks
        rows = _stepped(self._frame_row[slots], steps, ORDER + books)
        order = modes.shuffle(self._seeds[slots], self._orders[slots] + steps, books)
        rows[:, SPAN_COLUMNS + ORDER :][:, :books] = order
        return rows


def _padded(count: int, most: int) -> int:
    return min(max(LEAST_SLICE, power_of_two(count)), most)


def _hearing_columns(length: int) -> int:
    return 1 + (length + 1) * STRIDE * MELS


def _stepped(rows: Ints, steps: Ints, first_draw: int) -> Ints:
    rows[:, 1] += steps
    rows[:, SPAN_COLUMNS + IS_FIRST] = steps == 0
    rows[:, SPAN_COLUMNS + first_draw + Draw.STEP :: len(Draw)] += steps[:, None]
    return rows


def _broken() -> Error:
    return ModelError("The model produced values that are not finite, so there is no reply.")
