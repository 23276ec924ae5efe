"""The planner on the device: answering questions a token at a time, and writing audio codes."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tonearm.contracts.music import MAX_CODES, MAX_PROMPT_TOKENS, MAX_WRITTEN_TOKENS
from tonearm.contracts.song_plan import CODE_COUNT
from tonearm.errors import Error, ModelError
from tonearm.kernels.ops import NO_TOKEN, Draw, Linear, Ops, Span
from tonearm.models.ace_step.config import LanguageConfig
from tonearm.models.ace_step.constraints import Question, Writing
from tonearm.models.ace_step.encoders import LanguageModel
from tonearm.runtime.pool import PAGE, Pool
from tonearm.runtime.sampling import Sampling
from tonearm.runtime.stage import SPAN_COLUMNS, Outputs, Stage, power_of_two, runner_for, span_row
from tonearm.runtime.waits import Admit, Call, Ints, Loop, Reach, Steps, Work
from tonearm.weights.tensors import Weights

T = TypeVar("T")
MAX_POSITIONS = MAX_PROMPT_TOKENS + 2 * MAX_WRITTEN_TOKENS + 2 * PAGE
SLICE = 512  # tokens of a prompt that are read at once
MAX_IDS = 64  # in a question
REPORT_EVERY = 25  # codes
TEXT_SALT, CODE_SALT = 0, 1
# A row's data starts with its draw. A question goes on with its ids and the tokens to read.
IS_ALLOWED, IDS, TOKENS = len(Draw), len(Draw) + 1, len(Draw) + 1 + MAX_IDS
# A code's goes on with the span of its other guidance row, and the first row's weight.
OTHER_SPAN, WEIGHT = len(Draw), len(Draw) + SPAN_COLUMNS


class Planner:
    def __init__(
        self,
        weights: Weights,
        config: LanguageConfig,
        first_code: int,
        ops: Ops,
        max_songs: int,
        cache: torch.dtype | None = None,
    ) -> None:
        if config.vocabulary < first_code + CODE_COUNT:
            raise Error("This language model has no audio codes, so it is not an ACE-Step planner.")
        self._ops, self._first_code = ops, first_code
        self._model = model = LanguageModel(weights, config, MAX_POSITIONS)
        # The head is tied to the table, and each phase reads only its own part of it.
        self._text_head = Linear(model.table[:first_code])
        self._code_head = Linear(model.table[first_code : first_code + CODE_COUNT])

        runner, slots = runner_for(weights.device, ops.context_bucket), 2 * max_songs
        self.pool = pool = Pool(weights.device, slots, MAX_POSITIONS, runner.forget, cache)
        self._caches = pool.paged_state(config.transformer, weights.dtype)
        self._tokens = pool.slots.add((1 + MAX_CODES,), torch.int32)  # the input of each step
        self._read = Stage(self._read_stage, runner, 2 * SLICE)
        self._answer = Stage(self._answer_stage, runner, 2 * SLICE)
        self._loop = Loop(Stage(self._code_stage, runner, max_songs), self._code_rows, slots + 1)
        self._rows = np.zeros((slots + 1, SPAN_COLUMNS + WEIGHT + 1), np.int32)

    def write(self, writing: Writing[T], room: int, sampling: Sampling, seed: int) -> Work[T]:
        """Answer a writer's questions, which come to at most `room` tokens with its prompt."""
        (slot,) = yield Admit(self.pool, [room])
        position = 0
        try:
            question = next(writing)
            while True:
                position += len(question.feed)
                answer = yield from self._ask(slot, position, question, sampling, seed)
                question = writing.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            self.pool.release(slot)

    def codes(
        self,
        prompts: tuple[list[int], list[int]],
        count: int,
        sampling: Sampling,
        guidance: float,
        seed: int,
        report: Callable[[float], None],
    ) -> Work[list[int]]:
        """Draw from `unguided + guidance * (guided - unguided)`, given those two prompts."""
        # A stage takes its context from a row's first span, so the longer prompt goes first.
        if len(prompts[0]) < len(prompts[1]):
            prompts, guidance = (prompts[1], prompts[0]), 1 - guidance
        slots = yield Admit(self.pool, [len(prompt) + count for prompt in prompts])
        slot = slots[0]
        try:
            spans = []
            for own, prompt in zip(slots, prompts, strict=True):
                yield from self._read_all(own, 0, prompt[:-1])
                spans.append([own, len(prompt) - 1, 1])
            self._tokens[slot, 0] = prompts[0][-1]  # Both end in the same token.
            weight = np.array([guidance], np.float32).view(np.int32)
            self._rows[slot] = np.concatenate([spans[0], sampling.row(seed), spans[1], weight])
            while (done := int(self._loop.steps[slot])) < count:
                if self._loop.has_ended[slot]:
                    raise _broken()
                report(done / count)
                yield Reach(self._loop, slot, min(done + REPORT_EVERY, count), count)
            codes = self._tokens[slot, 1 : 1 + count].cpu() - self._first_code
            if (codes == NO_TOKEN).any():
                raise _broken()
            return [int(code) for code in codes.tolist()]
        finally:
            self._loop.leave(slot)
            for own in slots:
                self.pool.release(own)

    def _read_all(self, slot: int, start: int, tokens: list[int]) -> Steps:
        for offset in range(0, len(tokens), SLICE):
            part = np.array(tokens[offset : offset + SLICE], np.int32)
            length = max(64, power_of_two(len(part)))
            yield Call(self._read, span_row(slot, start + offset, len(part), part, length), length)

    def _ask(
        self, slot: int, end: int, question: Question, sampling: Sampling, seed: int
    ) -> Work[int]:
        feed = question.feed
        length = 1 if len(feed) == 1 else 16
        yield from self._read_all(slot, end - len(feed), feed[:-length])
        last = feed[-length:]
        draw = (replace(sampling, temperature=0) if question.is_greedy else sampling).row(seed)
        draw[Draw.STEP] = end
        data = np.concatenate([draw, [question.is_allowed], np.resize(question.ids, MAX_IDS), last])
        row = span_row(slot, end - len(last), len(last), data, TOKENS + length)
        (token,) = yield Call(self._answer, row, length)
        if token == NO_TOKEN:
            raise _broken()
        return int(token)

    def _code_rows(self, slots: Ints, steps: Ints) -> Ints:
        rows = self._rows[slots]
        for column in (1, SPAN_COLUMNS + Draw.STEP, SPAN_COLUMNS + OTHER_SPAN + 1):
            rows[:, column] += steps
        return rows

    def _forward(self, tokens: Tensor, span: Span) -> Tensor:
        return self._model.transformer(self._ops, self._model.look_up(tokens), span, self._caches)

    def _read_stage(self, span: Span, data: Tensor) -> Outputs:
        self._forward(data[:, : span.length], span)
        return []

    def _answer_stage(self, span: Span, data: Tensor) -> Outputs:
        x = self._forward(data[:, TOKENS : TOKENS + span.length], span)
        last = x[torch.arange(len(x), device=x.device), span.counts - 1]
        logits = self._ops.linear(last, self._text_head, norm=self._model.norm)
        is_listed = torch.zeros_like(logits, dtype=torch.bool)
        is_listed.scatter_(1, data[:, IDS:TOKENS].long(), True)
        ruled = logits.masked_fill(is_listed != data[:, IS_ALLOWED, None].bool(), -torch.inf)
        tokens = data.new_empty(len(data))
        self._ops.sample(ruled, data, TEXT_SALT, tokens)
        return [tokens]

    def _code_stage(self, span: Span, data: Tensor) -> Outputs:
        """Both guidance rows of each song read its last code. Flags the songs that broke."""
        steps = data[:, Draw.STEP]
        both = Span(torch.cat([span.rows, data[:, OTHER_SPAN:WEIGHT]]), 1, span.context)
        x = self._forward(self._tokens[span.slots, steps].repeat(2)[:, None], both)
        logits = self._ops.linear(x[:, 0], self._code_head, norm=self._model.norm)
        first, other = logits.float().chunk(2)
        guided = other.lerp(first, data[:, WEIGHT:].view(torch.float32))
        codes = data.new_empty(len(data))
        self._ops.sample(guided, data, CODE_SALT, codes)
        self._tokens[span.slots, steps + 1] = codes + self._first_code
        return [codes == NO_TOKEN]


def _broken() -> Error:
    return ModelError("The planner produced values that are not finite, so there is no song.")
