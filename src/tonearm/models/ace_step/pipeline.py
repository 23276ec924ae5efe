"""ACE-Step as a whole: what each checkpoint accepts, and running its parts in turn on a device."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from tonearm import kernels
from tonearm.audio.clip import Audio
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.music import STEM_TASKS, TASK_DEFAULTS, Progress, SongRequest
from tonearm.contracts.song_plan import MAX_SECONDS, Plan
from tonearm.errors import Error
from tonearm.models.ace_step import prompts
from tonearm.models.ace_step.canvas import Canvas
from tonearm.models.ace_step.parts import Parts
from tonearm.models.ace_step.planning import Planning
from tonearm.models.ace_step.rendering import Rendering, Slices, encode, quantise
from tonearm.options import refuse
from tonearm.runtime.device import choose_device
from tonearm.runtime.job_group import JobGroup
from tonearm.runtime.offload import Part, Residency
from tonearm.runtime.precision import choose_precision
from tonearm.runtime.stage import Pause
from tonearm.runtime.waits import Work

log = logging.getLogger(__name__)
P = TypeVar("P")
T = TypeVar("T")
TURBO_STEPS = 8


class Pipeline:
    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        self.name, self.device = checkpoint.name, choose_device(options.device)
        precision = choose_precision(
            self.device, options.weights, options.kv_cache, checkpoint.weights
        )
        self.precision = precision
        self.ops = kernels.best_for(self.device, precision.dtype)
        self.parts = Parts(checkpoint, options, self.ops, options.max_batch or 16, precision.cache)
        self._jobs, self._pause = JobGroup(self.device), Pause(self.device)
        self._residency = Residency(self.device, precision, self._jobs)
        self._is_announced = False

    def load(self) -> None:
        self._prepare(*self.parts.all)

    def close(self) -> None:
        self._jobs.close()
        self._residency.clear()

    def settle(self, request: SongRequest) -> SongRequest:
        """Refuse what this checkpoint cannot do, and fill in its defaults."""
        variant, is_turbo = self.parts.variant, self.parts.config.is_turbo
        if request.task in STEM_TASKS and (is_turbo or "sft" in variant):
            raise Error(f"{self.name} cannot do the {request.task} task; choose ace-step-base.")
        defaults: dict[str, Any] = {"sampler": "euler", "dcw": is_turbo}
        if is_turbo:
            refuse(request, "A turbo model", "guidance", "guidance_method", "guidance_interval")
            if (request.steps or 0) > TURBO_STEPS:
                raise Error(f"A turbo model takes at most {TURBO_STEPS} steps.")
            defaults |= dict(steps=TURBO_STEPS, shift=1.0 if variant.endswith("shift1") else 3.0)
        else:
            defaults |= dict(steps=50, shift=1.0, guidance=7.0)
            defaults |= dict(guidance_method="apg", guidance_interval=(0.0, 1.0))
        defaults |= TASK_DEFAULTS[request.task]
        if request.task == "lego" and request.span is None:
            refuse(request, "The lego task with no span", "repaint_strength")
            del defaults["repaint_strength"]
        return request.with_defaults(defaults)

    def check(
        self,
        plan: Plan,
        request: SongRequest,
        source: Audio | None,
        is_planned: bool,
        is_heard: bool = True,
    ) -> None:
        """Fail now, rather than after the long work, on words or a span that do not fit."""
        if source:
            Canvas.of(source, request)
        writer = self.parts.prompts
        # The planner's values, which are not known yet, must fit as well.
        longest = dict(bpm=300, key="A♭ minor", time_signature=4, language="yue")
        blanks: dict[str, Any] = {k: v for k, v in longest.items() if getattr(plan, k) is None}
        fullest = replace(plan, **blanks) if is_planned else plan
        if not request.rewrite_caption:
            for task in (prompts.instruction(request, True), prompts.FROM_NOTHING):
                writer.caption(task, fullest, plan.duration or MAX_SECONDS)
        writer.lyrics(fullest)
        if is_planned:
            Planning(self.parts.rules, request).check(plan)
        needed = self.parts.all[1:] if is_heard else ()
        self._prepare(*self.parts.all[:is_planned], *needed)

    def plan(self, plan: Plan, requests: Sequence[SongRequest], progress: Progress) -> list[Plan]:
        """The takes run in one batch."""
        takes = [Planning(self.parts.rules, request) for request in requests]
        works = [lambda planner, report, t=t: t.complete(planner, plan, report) for t in takes]
        return self.run("planning", self.parts.planner, works, progress)

    def describe(
        self,
        task: str,
        subject: Any,
        plan: Plan,
        request: SongRequest,
        has_lyrics: bool,
        progress: Progress,
    ) -> Plan:
        planning = Planning(self.parts.rules, request)
        prompt = planning.check_prompt(self.parts.prompts.chat(task, subject))
        self._prepare(self.parts.planner)
        works = [lambda planner, _: planning.describe(planner, prompt, plan, has_lyrics)]
        described: Plan = self.run("writing", self.parts.planner, works, progress)[0]
        return described

    def inspire(
        self, idea: str, plan: Plan, request: SongRequest, is_instrumental: bool, progress: Progress
    ) -> Plan:
        subject = f"{idea}\n\ninstrumental: {str(is_instrumental).lower()}"
        return self.describe(prompts.INSPIRE, subject, plan, request, not is_instrumental, progress)

    def format(self, plan: Plan, request: SongRequest, progress: Progress) -> Plan:
        return self.describe(prompts.FORMAT, prompts.described(plan), plan, request, True, progress)

    def understand(self, plan: Plan, request: SongRequest, progress: Progress) -> Plan:
        return self.describe(prompts.UNDERSTAND, plan.codes, plan, request, True, progress)

    def hear(self, audio: Audio, seed: int) -> list[int]:
        """A recording's audio codes."""
        parts, generator = self.parts, torch.Generator().manual_seed(seed)
        self._prepare(parts.vae, parts.conditioner)
        samples = Canvas(audio, []).model_samples()
        (latents,) = self.in_turn(
            "", parts.vae, [lambda vae: encode(self.ops, vae, samples, generator)]
        )

        def to_codes(model: Any) -> Slices[list[int]]:
            return list((yield from quantise(self.ops, model, latents, parts.silence)).tolist())

        return self.in_turn("", parts.conditioner, [to_codes])[0]

    def render(
        self,
        takes: Sequence[tuple[Plan, SongRequest]],
        source: Audio | None,
        reference: Audio | None,
        progress: Progress,
    ) -> list[Audio]:
        """Part by part, so that one that does not fit beside the others is read only once.

        Takes share no arithmetic here, so a take's record gives the same samples on its own.
        """
        parts, canvas = self.parts, Canvas.of(source, takes[0][1]) if source else None
        jobs = [Rendering(parts, self.ops, self.device, *take, canvas, reference) for take in takes]
        if canvas or reference:
            samples = canvas.model_samples() if canvas else None
            self.in_turn(
                "listening", parts.vae, [partial(j.listen, source=samples) for j in jobs], progress
            )
        self.in_turn("reading", parts.text, [job.read for job in jobs], progress)
        self.in_turn("conditioning", parts.conditioner, [job.condition for job in jobs], progress)
        self.in_turn("rendering", parts.dit, [job.diffuse for job in jobs], progress)
        results = self.in_turn("decoding", parts.vae, [job.decode for job in jobs], progress)
        return [job.finish(samples) for job, samples in zip(jobs, results, strict=True)]

    def in_turn(
        self,
        stage: str,
        part: Part[P],
        steps: Sequence[Callable[[P], Slices[T]]],
        progress: Progress = None,
    ) -> list[T]:
        """Run steps one after another, giving way to more urgent work between their slices."""

        def work(model: P, report: Callable[[float], None]) -> Work[list[T]]:
            results: list[T] = []
            for step in steps:
                slices = step(model)
                try:
                    while True:
                        report((len(results) + next(slices)) / len(steps))
                        yield self._pause()
                except StopIteration as stop:
                    results.append(stop.value)
            return results

        return self.run(stage, part, [work], progress)[0]

    def run(
        self, stage: str, part: Part[P], works: Sequence[Callable[..., Work[T]]], progress: Progress
    ) -> list[T]:
        shares, told = [0.0] * len(works), -1.0

        def tell(share: float) -> None:
            nonlocal told
            if progress and share > told:
                progress(stage, told := share)

        def run(model: P) -> list[T]:
            started = [work(model, partial(shares.__setitem__, n)) for n, work in enumerate(works)]
            return self._jobs.run(started, tick=lambda: tell(sum(shares) / len(shares)))

        tell(0)
        results = self._residency.use(part, run)
        tell(1)
        return results

    def _prepare(self, *parts: Part[Any]) -> None:
        self._jobs.check_open()
        self._residency.prepare(*parts)
        if self.parts.dit in parts:
            self.parts.silence  # noqa: B018 (read now, so that a damaged file fails early)
        if not self._is_announced:
            self._is_announced = True
            log.info("Using %s on %s.", self.name, self.device)
