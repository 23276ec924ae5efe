"""From noise to latents: the schedule, the samplers, guidance, and repainting."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.contracts.music import SongRequest
from tonearm.kernels.ops import Ops
from tonearm.models.ace_step.config import FRAMES_PER_SECOND
from tonearm.models.ace_step.dit import DiT

APG_MOMENTUM, APG_NORM = -0.75, 2.5
ADG_ANGLE = 3.14 / 6
DCW_LOW, DCW_HIGH = 0.05, 0.02


@dataclass(frozen=True)
class Conditions:
    tokens: Tensor  # what cross-attention reads
    context: Tensor  # [frames, channels]: hints or source, then the mask


@dataclass(frozen=True)
class Scene:
    conditions: Conditions
    loosened: Conditions | None  # For the steps in which a cover lets go of its source.
    source: Tensor  # latents
    keep: Tensor | None  # by frame, whether it lies outside the span


def diffuse(
    ops: Ops, dit: DiT, scene: Scene, request: SongRequest, is_turbo: bool
) -> Generator[float, None, Tensor]:
    """Yields the share that is done after each pass of the network."""
    assert request.seed is not None
    random = _noise_source(request.seed, scene.source)
    noise, times = random(), schedule(request)
    if request.retake and request.retake_seed is not None:
        angle, other = request.retake * math.pi / 2, _noise_source(request.retake_seed, noise)()
        noise = math.cos(angle) * noise + math.sin(angle) * other
    x = scene.source.lerp(noise, times[0]) if request.cover_noise else noise

    steps, guide = len(times) - 1, Guide(request)
    loose_from = int(steps * (request.cover_strength or 0)) if scene.loosened else steps
    conditions = scene.conditions
    hold = 0 if request.repaint_strength is None else 1 - request.repaint_strength
    for step in range(steps):
        now, then = times[step : step + 2]
        if scene.loosened and step == loose_from:
            conditions = scene.loosened
        if step in (0, loose_from):
            memories = dit.remember(ops, conditions.tokens, guide.is_on)
        velocity = guide(dit(ops, x, conditions.context, now, memories), x, now)
        clean = x - now * velocity
        is_final = is_turbo and step == steps - 1  # Turbo ends on its estimate, with any sampler.
        if request.sampler == "sde":
            x = clean.lerp(random(), then)
        elif request.sampler == "heun" and not is_final:
            yield (step + 0.5) / steps
            guess = x - (now - then) * velocity
            velocities = dit(ops, guess, conditions.context, then, memories)
            x = x - (now - then) * (velocity + guide(velocities, guess, then, is_second=True)) / 2
        else:
            x = x - (now - then) * velocity
        if request.dcw:
            x = x + _wavelet_correction(x - clean, now)
        if scene.keep is not None and step < round(hold * steps) and not is_final:
            x = torch.where(scene.keep[:, None], scene.source.lerp(noise, then), x)
        yield (step + 1) / steps
    if scene.keep is not None and (fade := round(hold * FRAMES_PER_SECOND)):
        x = scene.source.lerp(x, _soften(~scene.keep, fade)[:, None])
    return x


def schedule(request: SongRequest) -> list[float]:
    assert request.steps and request.shift
    even = [1 - step / request.steps for step in range(request.steps + 1)]
    times = [request.shift * time / (1 + (request.shift - 1) * time) for time in even]
    start = 1 - (request.cover_noise or 0)
    return times[times.index(min(times[:-1], key=lambda time: abs(time - start))) :]


def _noise_source(seed: int, like: Tensor) -> Callable[[], Tensor]:
    """Drawn on the CPU, so that a seed means the same noise on every device."""
    generator = torch.Generator().manual_seed(seed)
    return lambda: torch.randn(like.shape, generator=generator).to(like.device)


class Guide:
    """Makes one velocity of the conditioned and the unconditioned."""

    def __init__(self, request: SongRequest) -> None:
        self._scale, self._method = request.guidance or 1, request.guidance_method
        self._start, self._end = request.guidance_interval or (0.0, 1.0)
        self._momentum: Tensor | float = 0
        self.is_on = self._scale > 1

    def __call__(self, both: Tensor, x: Tensor, time: float, is_second: bool = False) -> Tensor:
        if not self.is_on or not self._start <= time <= self._end:
            return both[0]
        wanted, free = both[0], both[1]
        if self._method == "adg" and time > 0:
            return (x - self._turn(x - time * wanted, x - time * free)) / time
        if is_second:  # Heun's second pass must not move the momentum, so it is guided plainly.
            return free.lerp(wanted, self._scale)
        self._momentum = push = wanted - free + APG_MOMENTUM * self._momentum
        push = push * (APG_NORM / push.norm(dim=0)).clamp(max=1)
        return wanted.add(_across(push, wanted, dim=0), alpha=self._scale - 1)

    def _turn(self, wanted: Tensor, free: Tensor) -> Tensor:
        """Rotate each frame's clean estimate away from the unconditioned one."""
        weight = self._scale - 1 + 1e-3
        # acos of a cosine near one would lose most of fp32's digits.
        a, b = F.normalize(wanted, dim=1), F.normalize(free, dim=1)
        angle = 2 * torch.atan2((a - b).norm(dim=1), (a + b).norm(dim=1))[:, None]
        angle = angle.clamp(math.acos(1 - 1e-6), math.acos(-1 + 1e-6))
        turned = (weight * angle).clamp(max=ADG_ANGLE)
        return turned.cos() * wanted + _across(wanted, free, dim=1) * turned.sin() / angle.sin()


def _across(x: Tensor, direction: Tensor, dim: int) -> Tensor:
    """The part of x that is orthogonal to a direction."""
    unit = F.normalize(direction, dim=dim)
    return x - (x * unit).sum(dim, keepdim=True) * unit


def _wavelet_correction(gap: Tensor, time: float) -> Tensor:
    """A Haar transform's low band is the mean of each pair of frames; its high band is the rest."""
    pairs = F.pad(gap, (0, 0, 0, len(gap) % 2)).view(-1, 2, gap.shape[1])
    low = pairs.mean(1, keepdim=True)
    return (DCW_LOW * time * low + DCW_HIGH * (1 - time) * (pairs - low)).flatten(0, 1)[: len(gap)]


def _soften(mask: Tensor, frames: int) -> Tensor:
    """One inside the mask, falling to zero over so many frames outside it."""
    ramp = 1 - torch.arange(-frames, frames + 1, device=mask.device).abs() / (frames + 1)
    return (F.pad(mask.float(), (frames, frames)).unfold(0, len(ramp), 1) * ramp).amax(1)
