"""The diffusion transformer, which predicts the velocity of noisy latents."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.contracts.song_plan import MAX_SECONDS
from tonearm.kernels.ops import Linear, Ops
from tonearm.models.ace_step.config import FRAMES_PER_SECOND, LATENT, RendererConfig
from tonearm.nn.layers import load_linear, load_norm
from tonearm.nn.transformer import Memory, Transformer
from tonearm.weights.tensors import Weights

PATCH = 2  # frames in a token
TIME_FEATURES = 256


class TimeEmbedding:
    def __init__(self, weights: Weights, width: int) -> None:
        self.first = load_linear(weights / "linear_1", TIME_FEATURES, width, bias=True)
        self.second = load_linear(weights / "linear_2", width, width, bias=True)
        self.spread = load_linear(weights / "time_proj", width, 6 * width, bias=True)

    def __call__(self, ops: Ops, time: float) -> tuple[Tensor, Tensor]:
        half = TIME_FEATURES // 2
        angles = 1000 * time * 10_000 ** (-torch.arange(half, dtype=torch.float64) / half)
        features = torch.cat([angles.cos(), angles.sin()])[None].to(self.first.bias)
        embedding = ops.linear(ops.linear(features, self.first, activation="silu"), self.second)
        return embedding.float(), ops.linear(F.silu(embedding), self.spread).view(6, -1).float()


class DiT:
    def __init__(self, weights: Weights, config: RendererConfig) -> None:
        own, width, layers = weights / "decoder", config.dit.width, range(config.dit.layers)
        self.null = weights("null_condition_emb", 1, 1, config.lyrics.width)
        self.condition = load_linear(
            own / "condition_embedder", config.lyrics.width, width, bias=True
        )
        self.times = [
            TimeEmbedding(own.at_least(8) / name, width) for name in ("time_embed", "time_embed_r")
        ]
        self.transformer = Transformer(own, config.dit, FRAMES_PER_SECOND * MAX_SECONDS // PATCH)
        self.norm = load_norm(own / "norm_out", width, config.dit.eps)

        # Both convs have their stride for a kernel, so they are linear layers over patches.
        inward = own("proj_in.1.weight", width, 3 * LATENT, PATCH).transpose(1, 2).flatten(1)
        outward = own("proj_out.1.weight", width, LATENT, PATCH).permute(2, 1, 0).flatten(0, 1)
        self.inward = Linear(inward.contiguous(), own("proj_in.1.bias", width))
        self.outward = Linear(outward.contiguous(), own("proj_out.1.bias", LATENT).repeat(PATCH))

        # Adding one to each scale makes it the factor that the transformer takes.
        tables = [own.exact()(f"layers.{n}.scale_shift_table", 1, 6, width) for n in layers]
        is_scale = torch.tensor([0, 1, 0, 0, 1, 0], device=weights.device)[:, None]
        self.tables = torch.cat(tables) + is_scale
        self.last_table = own.exact()("scale_shift_table", 1, 2, width)[0] + is_scale[:2]

    def time(self, ops: Ops, time: float) -> tuple[Tensor, Tensor]:
        """The second embedding is of a step's own length, which is always given as zero."""
        (first, spread), (second, more) = self.times[0](ops, time), self.times[1](ops, 0)
        return first + second, spread + more

    def remember(self, ops: Ops, condition: Tensor, is_guided: bool) -> list[Memory]:
        if is_guided:
            condition = torch.cat([condition, self.null.expand_as(condition)])
        return self.transformer.remember(ops, ops.linear(condition, self.condition))

    def __call__(
        self, ops: Ops, x: Tensor, context: Tensor, time: float, memories: Sequence[Memory]
    ) -> Tensor:
        """The velocity of [frames, channels] under each remembered condition, in fp32."""
        rows, frames, dtype = len(memories[0][0]), len(x), self.null.dtype
        embedding, spread = self.time(ops, time)
        patches = F.pad(torch.cat([context, x], 1), (0, 0, 0, -frames % PATCH)).to(dtype)
        hidden = ops.linear(patches.view(1, -1, 3 * LATENT * PATCH).repeat(rows, 1, 1), self.inward)
        modulations = (self.tables + spread).to(dtype)
        hidden = self.transformer(ops, hidden, memories=memories, modulations=modulations)
        shift, factor = (self.last_table + embedding).to(dtype)
        norm = replace(self.norm, weight=self.norm.weight * factor, bias=shift)
        return (
            ops.linear(hidden, self.outward, norm=norm).view(rows, -1, LATENT)[:, :frames].float()
        )
