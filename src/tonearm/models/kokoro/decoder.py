"""From the features of each frame, by way of its pitch and energy, to samples."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import Ops, Packing
from tonearm.models.kokoro.encoder import WIDTH
from tonearm.models.kokoro.generator import Generator
from tonearm.models.kokoro.source import STEP, HarmonicSource
from tonearm.models.kokoro.stft import Stft
from tonearm.nn.conv import load_conv
from tonearm.nn.recurrent import BiLstm
from tonearm.nn.styled import STYLE_WIDTH, StyledBlock, padded_width
from tonearm.runtime.packed_stage import Sliced
from tonearm.weights.tensors import Weights

FRAME = 2 * STEP  # samples
CURVES = "F0", "N"  # pitch and energy
TRUNK_WIDTH, TEXT_WIDTH = 1024, 64


class CurvePredictor:
    def __init__(self, weights: Weights) -> None:
        self._lstm, half = BiLstm(weights / "shared", WIDTH + STYLE_WIDTH, WIDTH // 2), WIDTH // 2
        self._branches = [
            (
                StyledBlock(weights / name / 0, WIDTH, WIDTH),
                StyledBlock(weights / name / 1, WIDTH, half, doubles=True),
                StyledBlock(weights / name / 2, half, half),
                load_conv(weights / f"{name}_proj", half, 1, 1),
            )
            for name in CURVES
        ]

    def __call__(self, ops: Ops, features: Tensor, prosody: Tensor, packing: Packing) -> Tensor:
        """fp32 [2 * frames, 2], with zeros in the gaps."""
        owners, _, is_inside = packing.places(features.shape[1])
        shared = self._lstm(ops, torch.cat([features, prosody[:, owners]], 2), packing)
        curves = []
        for first, doubling, last, head in self._branches:
            x = doubling(ops, first(ops, shared, prosody, packing), prosody, packing)
            x = last(ops, x, prosody, packing.upsampled(2))
            curves.append(ops.conv(x, head, dtype=torch.float32)[0].view(-1, 2))
        return torch.stack(curves, 2).where(is_inside[:, None, None], 0).flatten(0, 1)


class Trunk:
    """Five blocks, each of which reads the text and the curves again. The last doubles the rate."""

    def __init__(self, weights: Weights) -> None:
        halvings = [weights.exact() / f"{name}_conv" for name in CURVES]
        self._taps = torch.stack([own("weight", 1, 1, 3).flatten() for own in halvings], 1)
        self._biases = torch.cat([own("bias", 1) for own in halvings])
        self._text = load_conv(weights / "asr_res.0", WIDTH, TEXT_WIDTH, 1)
        self._first = StyledBlock(weights / "encode", WIDTH + len(CURVES), TRUNK_WIDTH)
        inputs = TRUNK_WIDTH + TEXT_WIDTH + len(CURVES)
        self._blocks = [StyledBlock(weights / "decode" / n, inputs, TRUNK_WIDTH) for n in range(3)]
        self._blocks.append(StyledBlock(weights / "decode" / 3, inputs, WIDTH, doubles=True))

    def __call__(
        self, ops: Ops, text: Tensor, curves: Tensor, timbre: Tensor, packing: Packing
    ) -> Sliced[Tensor]:
        earlier, even, odd = self._taps
        halved = self._biases.addcmul(curves[1::2].roll(1, 0), earlier)
        halved = halved.addcmul_(curves[::2], even).addcmul_(curves[1::2], odd).to(text.dtype)
        halved = F.pad(halved, (0, padded_width(len(CURVES)) - len(CURVES)))[None]
        x = self._first(ops, torch.cat([text, halved], 2), timbre, packing)
        narrow, _ = ops.conv(text, self._text)
        for block in self._blocks:
            yield
            x = block(ops, torch.cat([x, narrow, halved], 2), timbre, packing)
        return x


class Decoder:
    def __init__(self, weights: Weights) -> None:
        self.curves = CurvePredictor((weights / "predictor").unquantised())
        self.trunk, self.stft = Trunk(weights / "decoder"), Stft(weights.device)
        self.source = HarmonicSource(weights / "decoder.generator.m_source")
        self.generator = Generator(weights / "decoder.generator", self.stft)

    def __call__(
        self, ops: Ops, features: Tensor, styles: Tensor, seeds: Tensor | None, packing: Packing
    ) -> Sliced[Tensor]:
        """`features` are the encoder's two kinds, side by side. A frame gives `FRAME` samples."""
        (for_pitch, text), (timbre, prosody) = features.chunk(2, 2), styles.chunk(2, 2)
        curves, doubled = self.curves(ops, for_pitch, prosody, packing), packing.upsampled(2)
        yield
        x = yield from self.trunk(ops, text, curves, timbre, packing)
        work = self.generator(ops, x, self._spectrum(curves[:, 0], seeds, doubled), timbre, doubled)
        return (yield from work)

    def _spectrum(self, pitch: Tensor, seeds: Tensor | None, packing: Packing) -> Tensor:
        return self.stft.analyse(self.source(pitch, seeds, packing), packing.upsampled(STEP))
