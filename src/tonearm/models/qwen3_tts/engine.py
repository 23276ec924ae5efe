"""The jobs that drive the stages: speaking one piece of text, and hearing a voice's reference."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tonearm.audio.clip import Audio, Samples
from tonearm.contracts.speech import Take
from tonearm.errors import Error, ModelError
from tonearm.kernels.ops import LONG_CONTEXT, NO_TOKEN, Draw, Ops
from tonearm.models.qwen3_tts.config import Config
from tonearm.models.qwen3_tts.networks import MAX_POSITIONS, MAX_PROMPT, Networks
from tonearm.models.qwen3_tts.prompt import CODES, TEXT, Prompt
from tonearm.models.qwen3_tts.stages import (
    FRAME_COLUMNS,
    MAX_CHUNK,
    PREDICTOR_DRAW,
    TALKER_DRAW,
    TEXT_ID,
    Stages,
)
from tonearm.runtime.device import is_large
from tonearm.runtime.pool import Pool
from tonearm.runtime.sampling import Sampling
from tonearm.runtime.scheduler import CROWD
from tonearm.runtime.stage import (
    SPAN_COLUMNS,
    Stage,
    power_of_two,
    powers_of_two,
    runner_for,
    span_row,
)
from tonearm.runtime.waits import NEVER, Admit, Call, Ints, Loop, Reach, Steps, Work
from tonearm.text.pieces import Piece
from tonearm.text.tokenizer import Tokenizer

LEAST_SLICE, PREFILL_SLICE = 16, 256  # rows
MIN_FRAMES = 2  # The end is banned before this, as in Qwen's own code.
USUAL_POSITIONS = 320  # What a short sentence reserves.
STREAMS_A_FRAME, MAX_OPENING = 128, 4  # A first chunk gains a frame for so many, up to this.
LIVE_IDS = 160  # The length assumed for text that is still arriving: room for 160 s.


@dataclass(frozen=True)
class Script:
    """All that the pieces of one request share."""

    prompt: Prompt
    talker: Sampling
    predictor: Sampling
    codec_state: list[Tensor] | None = None  # After the reference's codes, if there are any.


class Engine:
    def __init__(
        self,
        config: Config,
        networks: Networks,
        tokenizer: Tokenizer,
        ops: Ops,
        max_batch: int,
        is_random: bool,
        cache: torch.dtype | None = None,
    ) -> None:
        self.config, self.networks, self.tokenizer = config, networks, tokenizer
        self._is_random = is_random  # Random weights must not choose when to end.
        device = networks.talker.code_table.device
        runner = runner_for(device, ops.context_bucket)
        self.pool = Pool(device, max_batch, MAX_POSITIONS, runner.forget, cache)
        self.stages = Stages(config, networks, ops, self.pool)
        is_cpu = device.type == "cpu"
        self._chunk = MAX_CHUNK // 2 if is_cpu else MAX_CHUNK  # More would only cost memory.
        self._prefill = Stage(self.stages.prefill, runner, PREFILL_SLICE * (1 if is_cpu else 8))
        self._first_frame = Stage(self.stages.first_frame, runner, min(max_batch, CROWD))
        # Each takes about 150 MB of scratch memory.
        chunks = 1 if is_cpu else 16 if is_large(device) else 8
        self._decode = Stage(self.stages.decode, runner, MAX_CHUNK * chunks)
        self._next_frame = Stage(self.stages.next_frame, runner, max_batch)
        self._frames = Loop(self._next_frame, self._frame_rows, max_batch + 1)
        # By slot: its row at step 0, and the text id that each step reads.
        self._rows = np.zeros((max_batch + 1, SPAN_COLUMNS + FRAME_COLUMNS), np.int32)
        self._text = np.zeros((max_batch + 1, MAX_PROMPT + 2), np.int32)

    def speak(self, take: Take, script: Script) -> Steps:
        while True:
            text, is_complete = self._read(take.piece)
            if built := script.prompt.build(text, is_complete):
                break
            yield None
        rows, room = (
            built[0],
            take.frame_limit(len(text) if is_complete else LIVE_IDS, self._is_random),
        )
        (slot,) = yield Admit(self.pool, [len(rows) + room])
        try:
            yield from self._begin(slot, take, script, rows)
            yield from self._deliver(slot, take, script, room)
        finally:
            self._frames.leave(slot)
            self.pool.release(slot)

    def hear(self, codes: Ints) -> Work[tuple[Samples, list[Tensor]]]:
        """Decode a reference's codes into its samples and the state that the codec ends in."""
        (slot,) = yield Admit(self.pool, [0])
        try:
            self.stages.codes[slot, : len(codes)] = torch.from_numpy(codes)
            chunks = []
            for start in range(0, len(codes), MAX_CHUNK):
                count = min(MAX_CHUNK, len(codes) - start)
                chunks.append((yield from self._decode_chunk(slot, start, start, count, MAX_CHUNK)))
            state = [tensor[slot].clone() for tensor in self.stages.codec_state]
            return Audio.join(chunks).samples, state
        finally:
            self.pool.release(slot)

    def capture(self) -> Steps:
        self.pool.make_ready(USUAL_POSITIONS)
        for length in powers_of_two(1, MAX_CHUNK):
            yield from self._decode.capture(1, length)
        for length in powers_of_two(LEAST_SLICE, PREFILL_SLICE):
            yield from self._prefill.capture(length * (CODES + self.config.codebooks), length)
        yield from self._first_frame.capture(FRAME_COLUMNS)
        for context in (0, LONG_CONTEXT):
            yield from self._next_frame.capture(FRAME_COLUMNS, context=context)

    def _read(self, piece: Piece) -> tuple[list[int], bool]:
        is_complete = piece.is_complete  # Before the text, which may be growing.
        # Punctuation at the end of unfinished text can still merge with what follows it.
        text = piece.text if is_complete else re.sub(r"\W+$", "", piece.text)
        return self.tokenizer.encode(text), is_complete

    def _begin(self, slot: int, take: Take, script: Script, rows: Ints) -> Steps:
        """Prefill the prompt. In a crowd, launches are shared as far as can be."""
        is_crowded = self.pool.in_use > CROWD
        if (embedding := script.prompt.speaker_prompt.embedding) is not None:
            self.stages.speakers[slot].copy_(torch.from_numpy(embedding), non_blocking=True)
        if script.codec_state:
            torch._foreach_copy_([t[slot] for t in self.stages.codec_state], script.codec_state)
        for start in range(0, len(rows), PREFILL_SLICE):
            part = rows[start : start + PREFILL_SLICE]
            length = max(4 * LEAST_SLICE if is_crowded else LEAST_SLICE, power_of_two(len(part)))
            row = span_row(slot, start, len(part), part, length * part.shape[1])
            yield Call(self._prefill, row, length)

        draws = (sampling.row(take.seed) for sampling in (script.talker, script.predictor))
        self._rows[slot] = np.concatenate([[slot, len(rows) - 1, 1, 0], *draws])
        self._text[slot] = self.config.ids.text_pad
        self._text[slot, 0] = rows[-1, TEXT]
        if not is_crowded:
            yield Call(self._first_frame, self._frame_rows(*np.array([[slot], [0]], np.int32))[0])
            self._frames.steps[slot] = 1

    def _frame_rows(self, slots: Ints, steps: Ints) -> Ints:
        rows = self._rows[slots]
        rows[:, 1] += steps
        data = rows[:, SPAN_COLUMNS:]
        data[:, TEXT_ID] = self._text[slots, np.minimum(steps, MAX_PROMPT + 1)]
        data[:, TALKER_DRAW + Draw.STEP] = data[:, PREDICTOR_DRAW + Draw.STEP] = steps
        may_end = steps >= (NEVER if self._is_random else MIN_FRAMES)
        data[:, TALKER_DRAW + Draw.BANNED] = np.where(may_end, NO_TOKEN, self.config.ids.eos)
        return rows

    def _deliver(self, slot: int, take: Take, script: Script, room: int) -> Steps:
        """Feed text to the frame loop as it comes, and decode and emit what the loop makes."""
        frames, reference = self._frames, len(script.prompt.speaker_prompt.codes)
        sent, is_complete = 0, False
        # With hundreds of streams a frame takes long, and a larger first chunk rides out a stall.
        opening = min(self.pool.in_use // STREAMS_A_FRAME, MAX_OPENING) * take.piece.is_complete
        while True:
            if not is_complete:
                text, is_complete = self._read(take.piece)
                built = script.prompt.build(text, is_complete)
                assert built
                queue = built[1]
                self._text[slot, 1 : 1 + len(queue)] = queue
                final = (
                    min(room, take.frame_limit(len(text), self._is_random)) if is_complete else room
                )
                # Padding may only follow the end of the text, so unfinished text holds frames back.
                limit = final if is_complete else min(final, 1 + len(queue))
            # A chunk of at most all that came before is ready in time at twice the pace of speech.
            growing = min(power_of_two(sent or opening), self._chunk)
            length = growing if take.is_streamed else self._chunk
            goal = min(sent + length, limit)
            if frames.steps[slot] < goal and not frames.has_ended[slot]:
                yield Reach(frames, slot, goal, limit)
            elif count := min(int(frames.steps[slot]), goal) - sent:
                chunk = yield from self._decode_chunk(slot, reference + sent, sent, count, length)
                if len(chunk.samples):
                    take.emit(chunk, chunk.duration)
                if len(chunk.samples) < count * self.config.frame_samples:
                    if not is_complete:
                        raise Error(
                            f"The model stopped while {take.piece.excerpt} was still arriving."
                        )
                    take.check_ending()
                    return
                sent += count
            elif sent < final:
                yield None
            elif take.max_frames or self._is_random:
                return
            else:
                raise take.runaway()

    def _decode_chunk(
        self, slot: int, position: int, first: int, count: int, length: int
    ) -> Work[Audio]:
        """The audio of `count` frames, cut short at the end code."""
        row = np.array([slot, position, count, first], np.int32)
        codes, samples = yield Call(self._decode, row, length)
        firsts, end = codes[:count, 0].tolist(), self.config.ids.eos
        count = firsts.index(end) if end in firsts else count
        if NO_TOKEN in firsts[:count]:
            raise ModelError("The model produced values that are not finite, so there is no audio.")
        samples = samples[: count * self.config.frame_samples]
        return Audio(_copied(samples), self.config.rate, _copied(codes[:count]))


def _copied(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy's own copy lets go of the GIL, and a busy server is slow to give it back."""
    return np.ndarray(array.shape, array.dtype, bytearray(array.data))
