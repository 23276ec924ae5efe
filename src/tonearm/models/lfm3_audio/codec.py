"""LiquidCodec: between 12 codes a frame and a spectrum, which is 24 kHz audio."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.contracts.speech import MAX_FRAMES
from tonearm.kernels import reference
from tonearm.kernels.ops import Ops, Span
from tonearm.models.lfm3_audio.config import FRAME_SAMPLES, Config
from tonearm.nn.conv import load_conv
from tonearm.nn.layers import load_linear, load_norm
from tonearm.nn.transformer import State, Transformer, whole_span
from tonearm.weights.tensors import Weights

MAX_ENCODED_FRAMES = 750  # a minute; the encoder attends to all of it


def _digits(config: Config, device: torch.device) -> tuple[Tensor, Tensor]:
    """The levels of a code's digits, and their place values."""
    levels = config.codec.levels
    places = [math.prod(levels[:digit]) for digit in range(len(levels))]
    return torch.tensor(levels, device=device), torch.tensor(places, device=device)


def _either(weights: Weights, usual: str, other: str, tensor: str) -> Weights:
    """Two of the codec's modules are published under two names."""
    return weights / (other if weights.source.has(f"{other}.{tensor}") else usual)


def _quantiser(weights: Weights) -> Weights:
    return _either(weights, "quantizer", "quantizer.fsq", "project_out.weight")


class Decoder:
    def __init__(self, weights: Weights, config: Config) -> None:
        codec, own = config.codec, weights / "decoder"
        self.codec, (self.levels, self.places) = codec, _digits(config, weights.device)
        values = config.codebooks * len(codec.levels)
        self.project = load_linear(
            _quantiser(weights) / "project_out", values, codec.quantiser_width, bias=True
        )
        self.widen = load_linear(
            weights / "from_quantizer", codec.quantiser_width, codec.width, bias=True
        )
        self.transformer = Transformer(own / "lfm", codec.transformer, MAX_FRAMES * codec.steps)
        self.norm = load_norm(own / "lfm.embedding_norm", codec.width, codec.transformer.eps)
        self.spectrum = load_linear(own.exact() / "lin", codec.width, codec.fft + 2, bias=True)
        self.window = own.exact()("istft.window", codec.fft)
        # The inverse FFT as a product, with a row for each real part and then each imaginary one.
        bins = torch.eye(codec.fft // 2 + 1, dtype=torch.complex128)
        self.waves = (
            torch.fft.irfft(torch.cat([bins, 1j * bins])).float().to(weights.device) * self.window
        )
        self.overlap = codec.fft // codec.hop - 1
        self.edge = (codec.fft - codec.hop) // 2  # samples cut from each end

    def __call__(
        self, ops: Ops, codes: Tensor, span: Span, states: Sequence[State], tails: Tensor
    ) -> Tensor:
        """The samples of each row's frames, uncut, and then those that would follow a last one.

        `span` counts the transformer's steps. `tails` holds the windows that are not finished.
        """
        half = self.levels // 2
        values = ((codes[..., None] // self.places % self.levels - half) / half).flatten(2)
        x = ops.linear(ops.linear(values.to(self.norm.weight.dtype), self.project), self.widen)
        x = x[:, :, None].expand(-1, -1, self.codec.steps, -1).flatten(1, 2).contiguous()
        x = ops.norm(self.transformer(ops, x, span, states), self.norm)
        size, phase = reference.linear(x.float(), self.spectrum).chunk(2, 2)
        waves = torch.cat([size.exp() * phase.cos(), size.exp() * phase.sin()], 2) @ self.waves

        # The squared window is added up beside the waves, which makes both ends come out right.
        is_real = torch.arange(span.length, device=x.device) < span.counts[:, None]
        both = torch.cat([waves, self.window.square().expand_as(waves)], 2).where(
            is_real[..., None], 0
        )
        both = F.pad(
            torch.cat([ops.swap_tail(both, tails, span), both], 1), (0, 0, 0, self.overlap)
        )
        hops = both.unflatten(2, (2, -1, self.codec.hop)).flip(3).unfold(1, self.overlap + 1, 1)
        sums = hops.diagonal(dim1=3, dim2=5).sum(-1)
        return torch.clamp(sums[:, :, 0] / sums[:, :, 1].clamp(min=1e-11), -1, 1).flatten(1)


class Encoder:
    """It runs in fp32 on the reference ops, because rounding flips digits."""

    def __init__(self, weights: Weights, config: Config) -> None:
        codec, width = config.codec, config.codec.conv_width
        front = _either(weights, "frontend", "_frontend", "conv.weight")
        self.codec, (self.levels, self.places) = codec, _digits(config, weights.device)
        self.convs = [
            load_conv(front / "in_proj", 3 * (codec.fft // 2 + 1), width, 1),
            load_conv(front / "conv", width, width, 3),
        ]
        self.gather = load_conv(front / "out", width, codec.width, codec.steps)
        stack = replace(codec.transformer, window=None)
        self.transformer = Transformer(weights / "encoder.lfm", stack, MAX_ENCODED_FRAMES)
        self.norm = load_norm(weights / "encoder.lfm.embedding_norm", codec.width, stack.eps)
        values = config.codebooks * len(codec.levels)
        self.narrow = load_linear(
            weights / "to_quantizer", codec.width, codec.quantiser_width, bias=True
        )
        self.project = load_linear(
            _quantiser(weights) / "project_in", codec.quantiser_width, values, bias=True
        )

    def __call__(self, samples: Tensor) -> Tensor:
        """Codes as [frames, codebooks]."""
        fft, edge = self.codec.fft, (self.codec.fft - self.codec.hop) // 2
        padded = F.pad(
            F.pad(samples, (0, -len(samples) % FRAME_SAMPLES))[None], (edge, edge), "reflect"
        )
        window = torch.hann_window(fft, device=samples.device)
        spectrum = torch.fft.rfft(padded.unfold(1, fft, self.codec.hop) * window)
        direction = spectrum / spectrum.abs().clamp(min=1e-5)
        x = torch.cat([spectrum.abs().log1p(), direction.real, direction.imag], 2)
        for conv in self.convs:
            x = F.silu(reference.conv(x, conv)[0])
        gather = self.gather.weight.to(x.dtype)
        x = F.linear(x.reshape(1, -1, gather.shape[1]), gather, self.gather.bias)
        x = reference.linear(
            self.transformer(reference, x, whole_span(x)), self.narrow, norm=self.norm
        )
        z = reference.linear(x[0], self.project).unflatten(1, (-1, len(self.levels)))
        radius, offset = 1.001 * (self.levels - 1) / 2, 0.5 * (self.levels % 2 == 0)
        digits = (radius * torch.tanh(z + torch.atanh(offset / radius)) - offset).round().long()
        return torch.sum((digits + self.levels // 2) * self.places, 2)
