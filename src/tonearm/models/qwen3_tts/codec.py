"""The codec's decoder: frames of codes to samples, exactly the same in chunks of any size."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import Conv, Ops, ResidualUnit
from tonearm.models.qwen3_tts.config import Config, DecoderConfig
from tonearm.nn.conv import (
    Block,
    ConvNeXt,
    SnakeStack,
    Tails,
    load_conv,
    load_snake,
    load_transposed,
)
from tonearm.nn.layers import load_linear, load_norm
from tonearm.nn.transformer import State, Transformer
from tonearm.weights.tensors import Weights


def load_codebook(weights: Weights, sums: str, size: int, width: int) -> Tensor:
    """A codebook is stored as running sums and their counts."""
    usage = weights.exact()("cluster_usage", size).clamp(min=1e-5)
    return weights.exact()(sums, size, width) / usage[:, None]


class Decoder:
    def __init__(self, weights: Weights, config: Config, positions: int) -> None:
        decoder, inner = config.decoder, config.decoder.transformer
        latent, stack = decoder.latent_width, weights / "pre_transformer"
        self.table = _load_table(weights / "quantizer", config)
        self.codebook_size = config.codebook_size
        self.offsets = (torch.arange(config.codebooks) * config.codebook_size).to(weights.device)
        self.pre_conv = load_conv(weights / "pre_conv.conv", decoder.codebook_width, latent, 3)
        self.narrow = load_linear(stack / "input_proj", latent, inner.width, bias=True)
        self.transformer = Transformer(stack, inner, positions)
        self.norm = load_norm(stack / "norm", inner.width, inner.eps)
        self.widen = load_linear(stack / "output_proj", inner.width, latent, bias=True)
        self.upsamplers = [
            (
                load_transposed(weights / f"upsample.{index}.0.conv", latent, latent, stride, 1),
                ConvNeXt(weights / f"upsample.{index}.1", latent),
            )
            for index, stride in enumerate(decoder.latent_strides)
        ]
        self.waveform = _load_waveform(weights / "decoder", decoder)

    def tail_shapes(self) -> dict[Conv, tuple[int, int]]:
        convs = [self.pre_conv, *self.waveform.convs()]
        shapes = {conv: (conv.reach, conv.inputs) for conv in convs}
        depthwise = [block.depthwise for _, block in self.upsamplers]
        return shapes | {conv: (conv.reach, len(conv.weight)) for conv in depthwise}

    def __call__(self, ops: Ops, codes: Tensor, caches: Sequence[State], tails: Tails) -> Tensor:
        # The end code and the frames that follow it are decoded too, and cut off afterwards.
        x = self.table[codes.clamp(0, self.codebook_size - 1) + self.offsets].sum(2)
        x = ops.conv(x, self.pre_conv, tails.swap(self.pre_conv, x))[0]
        x = self.transformer(ops, ops.linear(x, self.narrow), tails.span, caches)
        x = ops.linear(x, self.widen, norm=self.norm)
        for upsample, block in self.upsamplers:
            x = block(ops, ops.conv(x, upsample)[0].view(len(x), -1, x.shape[2]), tails)
        return self.waveform.decode(ops, x, tails)[..., 0].clamp(-1, 1)


def _load_table(weights: Weights, config: Config) -> Tensor:
    """Every codebook, with its output projection folded in."""
    width, tables = config.decoder.codebook_width, []
    for name, count in (("rvq_first", 1), ("rvq_rest", config.codebooks - 1)):
        group = weights / name
        group.skip("input_proj.weight", width // 2, width, 1)
        projection = group.exact()("output_proj.weight", width, width // 2, 1)[..., 0]
        for index in range(count):
            layer = group / f"vq.layers.{index}._codebook"
            codebook = load_codebook(layer, "embedding_sum", config.codebook_size, width // 2)
            tables.append(F.linear(codebook, projection).to(weights.dtype))
    return torch.cat(tables)


def _load_waveform(weights: Weights, config: DecoderConfig) -> SnakeStack:
    width, blocks = config.conv_width, []
    first = load_conv(weights / "0.conv", config.latent_width, width, 7)
    for index, stride in enumerate(config.strides, start=1):
        block = weights / index / "block"
        snake = load_snake(block / 0, width)
        upsample = load_transposed(block / "1.conv", width, width // 2, stride, 2)
        width //= 2
        units = [
            ResidualUnit(
                snake=load_snake(block / unit / "act1", width),
                wide=load_conv(block / unit / "conv1.conv", width, width, 7, dilation=dilation),
                inner_snake=load_snake(block / unit / "act2", width),
                narrow=load_conv(block / unit / "conv2.conv", width, width, 1),
            )
            for unit, dilation in enumerate((1, 3, 9), start=2)
        ]
        blocks.append(Block(snake, upsample, units))
    last_snake = load_snake(weights / (len(blocks) + 1), width)
    last = load_conv(weights / (len(blocks) + 2) / "conv", width, 1, 7)
    return SnakeStack(first, blocks, last_snake, last)
