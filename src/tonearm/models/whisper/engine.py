"""The job that drives the stages: hearing one window of audio."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tonearm.audio.clip import Samples
from tonearm.contracts.transcription import MAX_BEAMS, TranscriptionRequest
from tonearm.errors import ModelError
from tonearm.kernels.ops import Draw, Ops
from tonearm.models.whisper.beams import Beams
from tonearm.models.whisper.config import POSITION_SAMPLES, RATE, TEXT_POSITIONS, Config
from tonearm.models.whisper.networks import Networks
from tonearm.models.whisper.stages import DRAW, IS_OPENING, Stages
from tonearm.runtime.pool import Pool
from tonearm.runtime.sampling import Sampling
from tonearm.runtime.stage import SPAN_COLUMNS, Stage, power_of_two, runner_for, span_row
from tonearm.runtime.waits import Admit, Call, Ints, Loop, Reach, Steps, Work
from tonearm.text.tokenizer import Tokenizer

MAX_TOKENS = TEXT_POSITIONS // 2  # Of a window's text, and of the prompt before it.
MAX_KNOWN_TOKENS = TEXT_POSITIONS - 4
SCRIPTED_TOKENS = 4  # For each second, with random weights. Brisk English has as many.
# OpenAI's signs of a failed attempt, and of silence.
MAX_COMPRESSION, MIN_LOGPROB, MAX_NO_SPEECH = 2.4, -1.0, 0.6

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Order:
    """What to do with a window."""

    samples: Samples
    request: TranscriptionRequest
    said: Sequence[int] = ()  # What its text is known to start with.
    is_known: bool = False  # Whether that is all of its text, which then only needs times.


@dataclass(frozen=True)
class Draft:
    tokens: list[int]  # The last is the end, unless the text was cut short.
    logprob: float = 0  # The mean.
    compression: float = 0
    temperature: float = 0

    @property
    def is_looping(self) -> bool:
        return self.compression > MAX_COMPRESSION

    @property
    def is_good(self) -> bool:
        return not self.is_looping and self.logprob >= MIN_LOGPROB


@dataclass(frozen=True)
class Hearing:
    tokens: list[int]
    logprobs: Floats
    attention: Floats  # [tokens + 1, positions]: high where each is said, and then the end
    peaks: NDArray[np.int64]  # The position that each attended to most.
    language: str
    languages: dict[str, float]  # How likely each is.
    no_speech: float
    draft: Draft
    is_cut: bool


class Engine:
    def __init__(
        self,
        config: Config,
        networks: Networks,
        tokenizer: Tokenizer,
        ops: Ops,
        cache: torch.dtype,
        max_batch: int,
        is_random: bool,
        positions: int,
    ) -> None:
        self.config, self.tokenizer, self._is_random = config, tokenizer, is_random
        self.positions = positions  # of its encoder, which every window is padded to
        self._device = device = networks.decoder.positions.device
        runner, texts = runner_for(device, ops.context_bucket), max(2 * max_batch, MAX_BEAMS)
        self.windows = Pool(device, max_batch, 1, runner.forget)
        self.texts = Pool(device, texts, TEXT_POSITIONS, runner.forget, cache)
        pools = self.windows, self.texts
        self.stages = stages = Stages(config, networks, ops, *pools, cache, positions)
        at_once = 1 if device.type == "cpu" else 8
        self._encode = Stage(stages.encode, runner, positions * at_once)
        self._detect = Stage(stages.detect, runner, max_batch)
        self._read = Stage(stages.read, runner, 256 * at_once)
        self._score = Stage(stages.score, runner, 128 * at_once)
        self._branch = Stage(stages.branch, runner, texts)
        self._steps = Loop(Stage(stages.step, runner, texts), self._step_rows, texts + 1)
        self._rows = np.zeros((texts + 1, SPAN_COLUMNS + DRAW + len(Draw)), np.int32)  # at step 0

    def hear(self, order: Order) -> Work[Hearing]:
        (window,) = yield Admit(self.windows, [0])
        slots: list[int] = []
        try:
            samples = torch.from_numpy(order.samples).to(self._device, non_blocking=True)
            length = self.positions
            self.stages.features[window] = self.stages.encoder.features(samples, 2 * length)
            yield Call(self._encode, np.array([window, 0, length], np.int32), length)
            room = len(self._opening(order, "en")) + len(order.said) + MAX_TOKENS
            width = 1 if order.is_known else order.request.beam_size
            slots = yield Admit(self.texts, [min(room, TEXT_POSITIONS)] * width)
            return (yield from self._write(order, window, slots))
        finally:
            for slot in slots:
                self._steps.leave(slot)
                self.texts.release(slot)
            self.windows.release(window)

    def _write(self, order: Order, window: int, slots: list[int]) -> Work[Hearing]:
        slot, end = slots[0], self.config.ids.end
        odds, no_speech = yield Call(self._detect, np.array([slot, 0, 1, window], np.int32))
        languages = dict(zip(self.config.languages, odds.tolist(), strict=True))
        language = order.request.language or self.config.languages[odds.argmax()]
        opening = self._opening(order, language)
        given = [*opening, *order.said]
        if order.is_known:
            draft = Draft([end])
            yield from self._feed(self._score, slot, window, [*given, end])
        else:
            may_be_silent = no_speech > MAX_NO_SPEECH and not self._is_random
            draft = yield from self._best_draft(order, window, slots, given, may_be_silent)
        tokens = [*order.said, *draft.tokens[:-1]]
        steps = slice(len(opening) - 1, len(opening) + len(tokens))
        positions = -(-len(order.samples) // POSITION_SAMPLES)
        attention, peaks = self.stages.attention(window, slot, steps, positions)
        return Hearing(
            tokens,
            self.stages.logprobs[slot, steps].to("cpu", copy=True).numpy(),
            attention.cpu().numpy(),
            peaks[:-1].cpu().numpy(),
            language,
            languages,
            float(no_speech),
            draft,
            is_cut=draft.tokens[-1] != end and not self._is_random,
        )

    def _opening(self, order: Order, language: str) -> list[int]:
        ids, request = self.config.ids, order.request
        prompt = self.tokenizer.encode(f" {request.prompt}") if request.prompt else []
        task = ids.translate if request.translate else ids.transcribe
        marks = [ids.start + 1 + self.config.languages.index(language), task]
        return [
            *([ids.previous, *prompt[1 - MAX_TOKENS :]] if prompt else []),
            ids.start,
            *(marks if self.config.is_multilingual else []),
            ids.no_times,
        ]

    def _best_draft(
        self, order: Order, window: int, slots: list[int], given: list[int], may_be_silent: bool
    ) -> Work[Draft]:
        """Try each temperature until one gives a good text, which is left in the first slot."""
        slot, request, drafts = slots[0], order.request, list[Draft]()
        limit = min(MAX_TOKENS, TEXT_POSITIONS - len(given))
        if self._is_random:
            scripted = round(SCRIPTED_TOKENS * len(order.samples) / RATE) - len(order.said)
            limit = min(limit, max(scripted, 0) + 1)
        for temperature in request.temperatures:
            yield from self._feed(self._read, slot, window, given)
            if len(slots) > 1 and not temperature:
                tokens = yield from self._search(slots, window, given, limit, not order.said)
                yield from self._feed(self._score, slot, window, given + tokens)
            else:
                draw = Sampling(temperature).row((request.seed + len(drafts)) % 2**64)
                self._rows[slot] = [slot, len(given) - 1, 1, window, not order.said, *draw]
                tokens = yield from self._sample(slot, len(given), limit)
            drafts.append(draft := self._judge(slot, len(given), tokens, temperature))
            if draft.is_good or self._is_random:
                return draft
            if may_be_silent and draft.logprob < MIN_LOGPROB:
                return Draft([self.config.ids.end], draft.logprob)
        best = max(drafts, key=lambda draft: (not draft.is_looping, draft.logprob))
        if best is not drafts[-1]:
            yield from self._feed(self._score, slot, window, given + best.tokens)
        return best

    def _feed(self, stage: Stage, slot: int, window: int, tokens: list[int]) -> Steps:
        length = max(4, power_of_two(len(tokens) - 1))
        data = np.array([window, *tokens], np.int32)
        yield Call(stage, span_row(slot, 0, len(tokens) - 1, data, length + 2), length)

    def _sample(self, slot: int, first: int, limit: int) -> Work[list[int]]:
        loop = self._steps
        while loop.steps[slot] < limit and not loop.has_ended[slot]:
            yield Reach(loop, slot, limit, limit)
        tokens: list[int] = self.stages.tokens[slot, first : first + loop.steps[slot]].tolist()
        loop.leave(slot)
        end = self.config.ids.end
        return tokens[: tokens.index(end) + 1] if end in tokens else tokens

    def _step_rows(self, slots: Ints, steps: Ints) -> Ints:
        rows = self._rows[slots]
        rows[:, 1] += steps
        data = rows[:, SPAN_COLUMNS:]
        data[:, DRAW + Draw.STEP] = steps
        data[:, IS_OPENING] = True if self._is_random else data[:, IS_OPENING] * (steps == 0)
        return rows

    def _search(
        self, slots: list[int], window: int, given: list[int], limit: int, is_opening: bool
    ) -> Work[list[int]]:
        beams = Beams(len(slots), self.config.ids.end)
        for step in range(limit):
            shared = len(given) - 1 + step, 1, window, (is_opening and not step) or self._is_random
            rows = [
                [slot, *shared, slots[parent], (text or given)[-1]]
                for slot, parent, text in zip(slots, beams.parents, beams.texts, strict=True)
            ]
            beams.extend(*(yield Call(self._branch, np.array(rows, np.int32).ravel(), len(slots))))
            if beams.is_done:
                break
        return beams.best()

    def _judge(self, slot: int, first: int, tokens: list[int], temperature: float) -> Draft:
        logprob = float(self.stages.logprobs[slot, first - 1 :][: len(tokens)].mean())
        if not np.isfinite(logprob):
            raise ModelError("The model produced values that are not finite, so there is no text.")
        text = self.tokenizer.decode(tokens).encode()
        return Draft(tokens, logprob, len(text) / len(zlib.compress(text)), temperature)
