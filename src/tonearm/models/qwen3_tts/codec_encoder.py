"""The codec's encoder (Mimi), which turns a voice's reference clip into codes.

It runs in fp32 on the reference ops, because rounding flips nearest-neighbour picks.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.ops import Conv
from tonearm.models.qwen3_tts.codec import load_codebook
from tonearm.models.qwen3_tts.config import Config
from tonearm.nn.conv import load_conv, load_strided
from tonearm.nn.transformer import Transformer, whole_span
from tonearm.weights.tensors import Weights

WINDOW = 250  # Latents that the convs make at once, which bounds their memory.
CONTEXT = 8  # Latents before a window that its convs read; they reach back fewer than 5.


class Encoder:
    def __init__(self, weights: Weights, config: Config, max_frames: int) -> None:
        weights, encoder = weights.exact(), config.encoder
        layers, width = weights / "encoder.layers", encoder.filters
        self.first = load_conv(layers / "0.conv", 1, width, 7)
        self.blocks = []
        for index, stride in enumerate(encoder.strides):
            unit = layers / (3 * index + 1) / "block"
            narrow = load_conv(unit / "1.conv", width, width // 2, 3)
            widen = load_conv(unit / "3.conv", width // 2, width, 1)
            down = load_strided(layers / (3 * index + 3) / "conv", width, 2 * width, stride)
            self.blocks.append((narrow, widen, down, stride))
            width *= 2
        self.hop, latent = math.prod(encoder.strides), encoder.transformer.width
        self.last = load_conv(layers / (3 * len(self.blocks) + 2) / "conv", width, latent, 3)
        self.transformer = Transformer(
            weights / "encoder_transformer", encoder.transformer, 2 * max_frames
        )
        self.downsample = load_strided(weights / "downsample.conv", latent, latent, 2, bias=False)
        self.quantizers = [
            _load_quantizer(weights, "semantic", 1, 1, config),
            _load_quantizer(
                weights, "acoustic", config.codebooks - 1, encoder.stored_codebooks - 1, config
            ),
        ]

    def __call__(self, samples: Tensor) -> Tensor:
        """Codes as [frames, codebooks]."""
        latents, codes = self.latents(samples), []
        for projection, codebooks in self.quantizers:
            rest = latents @ projection.T
            for codebook in codebooks:
                codes.append(torch.cdist(rest, codebook).argmin(1))
                rest = rest - codebook[codes[-1]]
        return torch.stack(codes, 1)

    def latents(self, samples: Tensor) -> Tensor:
        windows = []
        for start in range(0, math.ceil(len(samples) / self.hop), WINDOW):
            context = min(start, CONTEXT)
            window = samples[(start - context) * self.hop : (start + WINDOW) * self.hop]
            windows.append(self._convolve(window[None, :, None])[:, context:])
        x = torch.cat(windows, 1)
        x = self.transformer(reference, x, whole_span(x))
        # This conv alone pads with copies of its edges.
        x = torch.cat([x, x[:, -1:]], 1) if x.shape[1] % 2 else x
        past = x[:, :1].repeat(1, 1, 2)
        return reference.conv(x.reshape(1, -1, past.shape[2]), self.downsample, past)[0][0]

    def _convolve(self, x: Tensor) -> Tensor:
        def run(conv: Conv, inputs: Tensor) -> Tensor:
            return reference.conv(inputs, conv)[0]

        x = run(self.first, x)
        for narrow, widen, down, stride in self.blocks:
            x = F.elu(x + run(widen, F.elu(run(narrow, F.elu(x)))))
            x = F.pad(x, (0, 0, 0, -x.shape[1] % stride))
            x = run(down, x.view(1, -1, stride * x.shape[2]))
        return run(self.last, F.elu(x))


def _load_quantizer(
    weights: Weights, name: str, used: int, stored: int, config: Config
) -> tuple[Tensor, list[Tensor]]:
    weights = weights / f"quantizer.{name}_residual_vector_quantizer"
    size, width = config.codebook_size, config.encoder.codebook_width
    latent = config.encoder.transformer.width
    weights.skip("output_proj.weight", latent, width, 1)
    layers = [weights / f"layers.{index}.codebook" for index in range(stored)]
    for layer in layers:
        layer.skip("initialized", 1)
    for layer in layers[used:]:
        layer.skip("cluster_usage", size)
        layer.skip("embed_sum", size, width)
    codebooks = [load_codebook(layer, "embed_sum", size, width) for layer in layers[:used]]
    return weights("input_proj.weight", width, latent, 1)[..., 0], codebooks
