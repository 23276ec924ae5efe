"""The VAE between 48 kHz stereo and 25 latents a second, in tiles that equal one pass."""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from tonearm.kernels.ops import Ops, ResidualUnit
from tonearm.models.ace_step.config import FRAME_SAMPLES, LATENT, VaeConfig
from tonearm.nn.conv import (
    Block,
    SnakeStack,
    load_conv,
    load_snake,
    load_strided,
    load_transposed,
)
from tonearm.weights.tensors import WeightNormFolded, Weights

CONTEXT = 9  # Frames to each side of a tile; the decoder reaches 8.34, and the encoder fewer.
_conv = partial(load_conv, centred=True)


class Vae:
    def __init__(self, weights: Weights, config: VaeConfig) -> None:
        weights = replace(weights, source=WeightNormFolded(weights.source))
        self.encoder = _load_encoder(weights / "encoder", config)
        self.decoder = _load_decoder(weights / "decoder", config)
        self.dtype = weights.dtype
        self.tile = 64 if weights.device.type == "cpu" else 96  # frames, at 9 MB each on a GPU

    def encode(self, ops: Ops, samples: Tensor) -> Generator[float, None, Tensor]:
        """Whole frames of [samples, 2] to each frame's mean and scale, side by side."""
        frames = samples.view(-1, FRAME_SAMPLES, 2)
        moments = yield from self._in_tiles(
            partial(self.encoder.encode, ops), frames, (1, 2 * LATENT)
        )
        return moments[:, 0]

    def decode(self, ops: Ops, latents: Tensor) -> Generator[float, None, Tensor]:
        run = partial(self.decoder.decode, ops)
        return (yield from self._in_tiles(run, latents[:, None], (FRAME_SAMPLES, 2))).flatten(0, 1)

    def _in_tiles(
        self, run: Callable[[Tensor], Tensor], frames: Tensor, shape: tuple[int, int]
    ) -> Generator[float, None, Tensor]:
        """Map [frames, steps, channels] to frames of `shape`, yielding the share that is done."""
        out = frames.new_empty(len(frames), *shape, dtype=torch.float32)
        for start in range(0, len(frames), self.tile):
            before, end = min(start, CONTEXT), start + self.tile
            tile = frames[start - before : end + CONTEXT].flatten(0, 1)[None].to(self.dtype)
            out[start:end] = run(tile).view(-1, *shape)[before : before + self.tile]
            yield min(1, end / len(frames))
        return out


def _load_units(weights: Weights, width: int) -> list[ResidualUnit]:
    return [
        ResidualUnit(
            snake=load_snake(weights / f"res_unit{n}.snake1", 1, width, 1),
            wide=_conv(weights / f"res_unit{n}.conv1", width, width, 7, dilation=dilation),
            inner_snake=load_snake(weights / f"res_unit{n}.snake2", 1, width, 1),
            narrow=_conv(weights / f"res_unit{n}.conv2", width, width, 1),
        )
        for n, dilation in enumerate((1, 3, 9), start=1)
    ]


def _load_encoder(weights: Weights, config: VaeConfig) -> SnakeStack:
    widths, blocks = [config.encoder_width * n for n in (1, *config.multiples)], []
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        own, stride = weights / "block" / index, config.strides[index]
        down = load_strided(own / "conv1", inputs, outputs, stride, centred=True)
        blocks.append(
            Block(load_snake(own / "snake1", 1, inputs, 1), down, _load_units(own, inputs))
        )
    first = _conv(weights / "conv1", 2, widths[0], 7)
    last = _conv(weights / "conv2", widths[-1], 2 * LATENT, 3)
    return SnakeStack(first, blocks, load_snake(weights / "snake1", 1, widths[-1], 1), last)


def _load_decoder(weights: Weights, config: VaeConfig) -> SnakeStack:
    widths, blocks = [config.decoder_width * n for n in (1, *config.multiples)][::-1], []
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        own, stride = weights / "block" / index, config.strides[-1 - index]
        up = load_transposed(own / "conv_t1", inputs, outputs, stride, 2, centred=True)
        blocks.append(
            Block(load_snake(own / "snake1", 1, inputs, 1), up, _load_units(own, outputs))
        )
    first = _conv(weights / "conv1", LATENT, widths[0], 7)
    last = _conv(weights / "conv2", widths[-1], 2, 7, bias=False)
    return SnakeStack(first, blocks, load_snake(weights / "snake1", 1, widths[-1], 1), last)
