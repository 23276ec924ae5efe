"""One take on its way from a plan to samples. Each step needs one part of the model, in slices."""

from collections.abc import Callable, Generator
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.audio.clip import Audio, Samples
from tonearm.contracts.music import SongRequest
from tonearm.contracts.song_plan import Plan
from tonearm.errors import ModelError
from tonearm.kernels.ops import Ops
from tonearm.models.ace_step import prompts
from tonearm.models.ace_step.canvas import Canvas, reference_samples
from tonearm.models.ace_step.config import FRAME_SAMPLES, FRAMES_PER_SECOND, LATENT, RATE
from tonearm.models.ace_step.diffusion import Conditions, Scene, diffuse
from tonearm.models.ace_step.dit import DiT
from tonearm.models.ace_step.encoders import CODE_FRAMES, Conditioner, LanguageModel
from tonearm.models.ace_step.parts import Parts
from tonearm.models.ace_step.vae import Vae

T = TypeVar("T")
Slices = Generator[float, None, T]  # Yields the share that is done, between slices.
MIN_FRAMES = 128
TIMBRE_FRAMES = 30 * FRAMES_PER_SECOND
CODES_AT_ONCE = 1000
PEAK = 10 ** (-1 / 20)
SILENCE = 1e-3  # A render that stays below -60 dB has failed, and must not be amplified.


class Rendering:
    def __init__(
        self,
        parts: Parts,
        ops: Ops,
        device: torch.device,
        plan: Plan,
        request: SongRequest,
        canvas: Canvas | None,
        reference: Audio | None,
    ) -> None:
        assert request.seed is not None
        self._parts, self._ops, self._device = parts, ops, device
        self._plan, self._request, self._canvas, self._seed = plan, request, canvas, request.seed
        self._reference = reference_samples(reference, self._seed) if reference else None
        self._seconds = canvas.audio.duration if canvas else plan.duration or 0
        self._frames = canvas.frames if canvas else int(FRAMES_PER_SECOND * self._seconds + 1e-6)
        if plan.codes:
            self._frames = CODE_FRAMES * len(plan.codes)
        self._source: Tensor | None = None
        self._timbre: Tensor | None = None

    def listen(self, vae: Vae, source: Samples | None) -> Slices[None]:
        """Encode the source and the reference."""
        generator = torch.Generator().manual_seed(self._seed ^ 0x5EED)  # not the diffusion's
        if source is not None:
            self._source = yield from encode(self._ops, vae, source, generator)
        if self._reference is not None:
            self._timbre = yield from encode(self._ops, vae, self._reference, generator)

    def read(self, model: LanguageModel) -> Slices[None]:
        plan, request, writer = self._plan, self._request, self._parts.prompts
        tasks = [prompts.instruction(request, bool(plan.codes))]
        if request.cover_strength is not None and request.cover_strength < 1:
            tasks.append(prompts.FROM_NOTHING)
        captions = [writer.caption(task, plan, self._seconds) for task in tasks]
        self._captions = [model.encode(self._ops, caption) for caption in captions]
        self._lyrics = model.embed(writer.lyrics(plan))
        yield 1

    def condition(self, model: Conditioner) -> Slices[None]:
        ops, request, frames = self._ops, self._request, max(MIN_FRAMES, self._frames)
        silence = self._parts.silence[: max(frames, TIMBRE_FRAMES)].to(self._device)
        timbre = silence[:TIMBRE_FRAMES] if self._timbre is None else self._timbre
        voice, silence = model.voice(ops, self._lyrics, timbre), silence[:frames]
        yield 0.5

        source = hints = silence if self._source is None else _padded(self._source, silence, frames)
        codes = torch.tensor(self._plan.codes, device=self._device) if self._plan.codes else None
        if request.quantise:
            codes = yield from quantise(ops, model, source, silence)
        if codes is not None:
            hints = yield from _in_slices(lambda part: model.codes.decode(ops, part), codes)
            hints = hints[:frames]
        mask, keep = torch.ones(frames, 1, device=self._device), None
        if self._canvas and self._canvas.spans:
            keep = ~torch.from_numpy(self._canvas.mask(frames)).to(self._device)
            mask = (~keep[:, None]).float()
            if request.task != "lego":  # A new track must hear the others within its span too.
                hints = torch.where(keep[:, None], source, silence)

        conditions = [
            Conditions(model(ops, voice, caption), torch.cat([context, mask.expand(-1, LATENT)], 1))
            for caption, context in zip(self._captions, (hints, silence), strict=False)
        ]
        self._scene = Scene(conditions[0], next(iter(conditions[1:]), None), source, keep)

    def diffuse(self, dit: DiT) -> Slices[None]:
        is_turbo = self._parts.config.is_turbo
        self.latents = yield from diffuse(self._ops, dit, self._scene, self._request, is_turbo)

    def decode(self, vae: Vae) -> Slices[Samples]:
        samples = (yield from vae.decode(self._ops, self.latents))[: self._frames * FRAME_SAMPLES]
        peaks = samples.view(self._frames, -1).abs().amax(1).cpu()
        new = peaks if self._scene.keep is None else peaks[~self._scene.keep[: self._frames].cpu()]
        if not peaks.isfinite().all():
            raise ModelError("The model produced values that are not finite, so there is no song.")
        if new.max() < SILENCE:
            raise ModelError("The model produced silence, so there is no song; try another seed.")
        if self._request.task in ("song", "cover"):
            samples *= PEAK / float(peaks.max())
        elif self._scene.keep is None:  # A stem keeps its level, but the VAE can pass full scale.
            samples *= min(1, PEAK / float(peaks.max()))
        return samples.cpu().numpy()

    def finish(self, samples: Samples) -> Audio:
        return self._canvas.finish(samples, self._request) if self._canvas else Audio(samples, RATE)


def encode(ops: Ops, vae: Vae, samples: Samples, generator: torch.Generator) -> Slices[Tensor]:
    device = vae.encoder.last_snake.gain.device
    mean, scale = (yield from vae.encode(ops, torch.from_numpy(samples).to(device))).chunk(2, 1)
    noise = torch.randn(mean.shape, generator=generator).to(device)
    return mean + (F.softplus(scale) + 1e-4) * noise


def quantise(ops: Ops, model: Conditioner, latents: Tensor, silence: Tensor) -> Slices[Tensor]:
    groups = _padded(latents, silence, len(latents) + -len(latents) % CODE_FRAMES)
    groups = groups.view(-1, CODE_FRAMES, LATENT)
    return (yield from _in_slices(lambda part: model.codes.encode(ops, part), groups))


def _padded(latents: Tensor, silence: Tensor, frames: int) -> Tensor:
    return torch.cat([latents, silence[: frames - len(latents)].to(latents)])


def _in_slices(function: Callable[[Tensor], Tensor], items: Tensor) -> Slices[Tensor]:
    results = []
    for part in items.split(CODES_AT_ONCE):
        results.append(function(part))
        yield 0.5
    return torch.cat(results)
