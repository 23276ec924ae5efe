"""The speaker encoder (ECAPA-TDNN): a reference clip to one embedding, in fp32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.audio.mel import mel_filters
from tonearm.kernels import reference
from tonearm.kernels.ops import Conv
from tonearm.models.qwen3_tts.config import SpeakerConfig
from tonearm.nn.conv import load_conv
from tonearm.weights.tensors import Weights

FFT, HOP = 1024, 256


class SpeakerEncoder:
    def __init__(self, weights: Weights, config: SpeakerConfig, width: int, rate: int) -> None:
        weights, channels, wide = weights.exact(), config.channels, config.channels[-1]
        self.filters = torch.from_numpy(mel_filters(rate, FFT, config.mels)).to(weights.device)
        self.first = load_conv(weights / "blocks.0.conv", config.mels, channels[0], config.taps[0])
        self.blocks = [
            Block(weights / "blocks" / index, config, index)
            for index in range(1, len(channels) - 1)
        ]
        self.merge = load_conv(weights / "mfa.conv", wide, wide, config.taps[-1])
        self.score_in = load_conv(weights / "asp.tdnn.conv", 3 * wide, config.attention_width, 1)
        self.score_out = load_conv(weights / "asp.conv", config.attention_width, wide, 1)
        self.out = load_conv(weights / "fc", 2 * wide, width, 1)

    def __call__(self, samples: Tensor) -> Tensor:
        x, outputs = _centred(self.first, self._log_mel(samples)).relu(), []
        for block in self.blocks:
            x = block(x)
            outputs.append(x)
        x = _centred(self.merge, torch.cat(outputs, 1)).relu()
        overall = _mean_and_spread(x, torch.full_like(x, 1 / len(x))).expand(len(x), -1)
        hidden = _centred(self.score_in, torch.cat([x, overall], 1)).relu().tanh()
        attention = _centred(self.score_out, hidden).softmax(0)
        return _centred(self.out, _mean_and_spread(x, attention))[0]

    def _log_mel(self, samples: Tensor) -> Tensor:
        edge = (FFT - HOP) // 2
        frames = F.pad(samples[None], (edge, edge), mode="reflect")[0].unfold(0, FFT, HOP)
        spectrum = torch.fft.rfft(frames * torch.hann_window(FFT, device=samples.device))
        magnitude: Tensor = (spectrum.abs().square() + 1e-9).sqrt()
        return (magnitude @ self.filters.T).clamp(min=1e-5).log()


class Block:
    """Res2Net convs between two pointwise ones, gated by the clip's mean, around a residual."""

    def __init__(self, weights: Weights, config: SpeakerConfig, index: int) -> None:
        width, taps, dilation = config.channels[index], config.taps[index], config.dilations[index]
        part, groups = width // config.groups, weights / "res2net_block.blocks"
        self.before = load_conv(weights / "tdnn1.conv", config.channels[index - 1], width, 1)
        self.groups = [
            load_conv(groups / group / "conv", part, part, taps, dilation=dilation)
            for group in range(config.groups - 1)
        ]
        self.after = load_conv(weights / "tdnn2.conv", width, width, 1)
        self.squeeze = load_conv(weights / "se_block.conv1", width, config.squeeze_width, 1)
        self.excite = load_conv(weights / "se_block.conv2", config.squeeze_width, width, 1)

    def __call__(self, x: Tensor) -> Tensor:
        parts = list(_centred(self.before, x).relu().chunk(len(self.groups) + 1, 1))
        for index, conv in enumerate(self.groups, start=1):
            carried = parts[index - 1] if index > 1 else 0
            parts[index] = _centred(conv, parts[index] + carried).relu()
        y = _centred(self.after, torch.cat(parts, 1)).relu()
        squeezed = _centred(self.squeeze, y.mean(0, keepdim=True)).relu()
        return x + y * _centred(self.excite, squeezed).sigmoid()


def _centred(conv: Conv, x: Tensor) -> Tensor:
    """Convolve [time, channels], reflected at both ends."""
    edge = conv.reach // 2
    padded = F.pad(x.T, (edge, edge), mode="reflect").T[None]
    return reference.conv(padded[:, conv.reach :], conv, padded[:, : conv.reach])[0][0]


def _mean_and_spread(x: Tensor, weights: Tensor) -> Tensor:
    mean = (weights * x).sum(0)
    spread = (weights * (x - mean).square()).sum(0).clamp(min=1e-12).sqrt()
    return torch.cat([mean, spread])[None]
