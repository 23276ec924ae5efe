"""Whisper's front end, encoder and decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.audio.mel import mel_filters
from tonearm.kernels.ops import Linear, Ops
from tonearm.models.whisper.config import FFT, HOP, POSITIONS, RATE, TEXT_POSITIONS, Config
from tonearm.nn.conv import load_conv
from tonearm.nn.layers import load_norm, load_table
from tonearm.nn.transformer import Transformer
from tonearm.weights.tensors import Weights

RULED_OUT = -1e9  # Added to a logit.


class Encoder:
    def __init__(self, weights: Weights, config: Config) -> None:
        stack, width = config.encoder, config.encoder.width
        self.filters = torch.tensor(mel_filters(RATE, FFT, config.mels), device=weights.device)
        self.hann = torch.hann_window(FFT, device=weights.device)
        convs = [load_conv(weights / "conv1", config.mels, width, 3)]
        convs += [load_conv(weights / "conv2", width, width, 3)]
        self.convs = [Linear(conv.weight, conv.bias) for conv in convs]
        self.positions = weights("embed_positions.weight", POSITIONS, width)
        self.transformer = Transformer(weights, stack, POSITIONS)
        self.norm = load_norm(weights / "layer_norm", width, stack.eps, centred=True)

    def features(self, samples: Tensor, frames: int) -> Tensor:
        """The log-mel [frames, mels] of the samples, followed by silence."""
        padded = F.pad(samples, (0, frames * HOP - len(samples)))
        spectrum = torch.stft(padded, FFT, HOP, window=self.hann, return_complex=True).T[:frames]
        power = spectrum.real.square() + spectrum.imag.square()
        logs = (power @ self.filters.T).clamp(min=1e-10).log10()
        return (logs.maximum(logs.max() - 8) + 4) / 4

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        for stride, conv in enumerate(self.convs, 1):
            taps = F.pad(x, (0, 0, 1, 1)).unfold(1, 3, stride).transpose(2, 3).flatten(2)
            x = ops.linear(taps.contiguous(), conv, activation="gelu")
        return ops.norm(self.transformer(ops, x + self.positions[: x.shape[1]]), self.norm)


class Decoder:
    def __init__(self, weights: Weights, config: Config) -> None:
        stack, width = config.decoder, config.decoder.width
        self.table = load_table(weights / "embed_tokens", config.vocabulary, width)
        self.positions = weights("embed_positions.weight", TEXT_POSITIONS, width)
        self.transformer = Transformer(weights, stack, TEXT_POSITIONS)
        self.norm = load_norm(weights / "layer_norm", width, stack.eps, centred=True)
        self.head = Linear(self.table)

        def ruling_out(*ids: int) -> Tensor:
            bias = torch.zeros(config.vocabulary)
            bias[list(ids)] = RULED_OUT
            return bias.to(weights.device, weights.dtype)

        controls = range(config.ids.start, config.vocabulary)
        self.text_head = Linear(self.table, ruling_out(*config.suppressed, *controls))
        self.opening_bias = ruling_out(*config.suppressed_first, config.ids.end)


class Networks:
    def __init__(self, config: Config, weights: Weights) -> None:
        self.encoder = Encoder(weights / "model.encoder", config)
        self.decoder = Decoder(weights / "model.decoder", config)
        if weights.source.has("proj_out.weight"):  # A copy of the embedding.
            weights.skip("proj_out.weight", config.vocabulary, config.decoder.width)
        weights.source.finish()
