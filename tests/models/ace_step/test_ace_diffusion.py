"""The samplers that diffusers lacks, against figures from ACE-Step's own loops (commit 6d467e4).

Both sides ran `velocity` below in the network's place, on the inputs below.
"""

import pytest
import torch

from tonearm.contracts.music import SongRequest
from tonearm.models.ace_step.diffusion import Conditions, Scene, diffuse

FRAMES = 71
GRID = torch.arange(FRAMES * 64.0).view(FRAMES, 64)
SOURCE, PROBE = (GRID * 0.37).sin(), (GRID * 1.3).cos()
KEEP = (torch.arange(FRAMES) < 30) | (torch.arange(FRAMES) >= 40)
GUIDED = dict(steps=6, shift=1.0, guidance=7.0, guidance_method="apg")
TURBO = dict(steps=8, shift=3.0)
CASES = {
    "dcw": TURBO | dict(dcw=True),
    "turbo heun": TURBO | dict(sampler="heun", dcw=True),
    "sde": TURBO | dict(sampler="sde"),
    "retake": TURBO | dict(retake=0.3, retake_seed=9),
    "loose cover": TURBO | dict(cover_strength=0.5, cover_noise=0.3),
    "turbo repaint": TURBO | dict(repaint_strength=0.0),
    "repaint": GUIDED | dict(repaint_strength=0.5),
    "guided heun": GUIDED | dict(sampler="heun"),
    "interval": GUIDED | dict(guidance_interval=(0.3, 0.7)),
    "adg": GUIDED | dict(guidance_method="adg"),
    "adg heun": GUIDED | dict(guidance_method="adg", guidance=1.5, sampler="heun"),
}
# The latents' norm, and their product with the probe.
RECORDED = {
    "dcw": (63.804, 56.4812),
    "turbo heun": (62.216, 56.5936),
    "sde": (43.5246, -0.1269),
    "retake": (66.4898, 38.5083),
    "loose cover": (45.2421, 37.2787),
    "turbo repaint": (44.636, 21.7723),
    "repaint": (60.3286, 36.0105),
    "guided heun": (131.631, 48.7564),
    "interval": (83.2847, 59.7573),
    "adg": (67.8192, 22.873),
    "adg heun": (66.1809, 48.662),
}


def velocity(x, time, condition):
    return torch.tanh(x.roll(1, -1) + condition) * (1 + time) + 0.5 * x


class Network:
    def remember(self, ops, tokens, is_guided):
        return [tokens, 0] if is_guided else [tokens]

    def __call__(self, ops, x, context, time, conditions):
        return torch.stack([velocity(x, time, condition) for condition in conditions])


@pytest.mark.parametrize("name", CASES)
def test_the_loop_gives_the_recorded_figures(name):
    request = SongRequest(seed=3, **CASES[name])
    loosened = Conditions(-0.4, None) if request.cover_strength else None
    keep = None if request.repaint_strength is None else KEEP
    scene = Scene(Conditions(0.7, None), loosened, SOURCE, keep)
    steps = diffuse(None, Network(), scene, request, is_turbo=request.guidance is None)
    with pytest.raises(StopIteration) as stop:
        while True:
            next(steps)
    latents = stop.value.value
    assert (latents.norm(), (latents * PROBE).sum()) == pytest.approx(RECORDED[name], abs=2e-3)
