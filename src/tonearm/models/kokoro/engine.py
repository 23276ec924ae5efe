"""The job that says one sentence. Durations set the second stage's shapes, so the host reads them
between the two, while the encoder's features wait in a slot.
"""

import numpy as np
import torch
from torch import Tensor

from tonearm import kernels
from tonearm.audio.clip import Samples
from tonearm.kernels.ops import Ops, Packing
from tonearm.models.fixed_voices import finite
from tonearm.models.kokoro.decoder import FRAME
from tonearm.models.kokoro.encoder import MAX_TOKENS, WIDTH
from tonearm.models.kokoro.network import Network
from tonearm.models.kokoro.voices import STYLE_WIDTH
from tonearm.runtime.device import is_large, memory_errors
from tonearm.runtime.packed_stage import PackedStage, Sliced
from tonearm.runtime.pool import Pool
from tonearm.runtime.stage import GraphRunner, Pause, Runner
from tonearm.runtime.waits import Admit, Ints, Steps, Work

# A header is the style's bits, and then the slot or the two halves of the seed.
HEADER_WIDTH = STYLE_WIDTH + 2
TOKENS_A_ROW, FRAMES_A_ROW = 32, 64  # about those of the shortest sentences


class Engine:
    def __init__(self, network: Network, ops: Ops, max_batch: int) -> None:
        self.network, self.ops, device = network, ops, network.device
        # A CPU gains nothing from a batch, and PyTorch's own ops take a sentence at a time.
        self.is_batched = device.type == "cuda" and kernels.is_all_triton(ops)
        runner = (GraphRunner if self.is_batched else Runner)(device, ops.context_bucket)
        self.pool = Pool(device, max_batch, 1, runner.forget)
        self._features = self.pool.slots.add((MAX_TOKENS, 2 * WIDTH), network.dtype)
        most = 8192 if is_large(device) else 2048  # A frame takes about 0.2 MB.
        self._encode = PackedStage(self._encoded, runner, HEADER_WIDTH, TOKENS_A_ROW, most)
        self._decode = PackedStage(self._decoded, runner, HEADER_WIDTH, FRAMES_A_ROW, most, FRAME)

    def say(self, ids: list[int], style: Samples, seed: int) -> Work[tuple[Samples, Ints]]:
        """The samples, and the frames of each token, which are `ids` between two zeros."""
        device = self.network.device
        if not self.is_batched:
            yield Pause(device)()  # It takes memory only when its turn comes.
        run = PackedStage.run if self.is_batched else PackedStage.run_alone
        (slot,) = yield Admit(self.pool, [0])
        try:
            with memory_errors(device):
                tokens = np.array([0, *ids, 0], np.int32)
                unrounded = yield from run(self._encode, _header(style, slot), tokens)
                durations = np.maximum(finite(unrounded).round(), 1).astype(np.int32)
                places = np.arange(len(tokens), dtype=np.int32) + slot * MAX_TOKENS
                frames = places.repeat(durations)
                return (yield from run(self._decode, _header(style, seed), frames)), durations
        finally:
            self.pool.release(slot)

    def capture(self) -> Steps:
        self.pool.make_ready(0)
        yield from self._decode.capture()
        yield from self._encode.capture()
        yield from self.say([1], np.ones(STYLE_WIDTH, np.float32), 0)

    def _encoded(self, packing: Packing, headers: Tensor, ids: Tensor) -> Sliced[Tensor]:
        (styles, slots), encoder = self._read(headers), self.network.encoder
        *features, durations = yield from encoder(self.ops, ids, styles.chunk(2, 2)[1], packing)
        owners, positions, is_inside = packing.places(len(ids))
        places = (slots[owners] * MAX_TOKENS + positions) * is_inside  # Gaps go to scratch.
        self._features.flatten(0, 1)[places] = torch.cat(features, 2)[0]
        return durations

    def _decoded(self, packing: Packing, headers: Tensor, places: Tensor) -> Sliced[Tensor]:
        features = self._features.flatten(0, 1)[places][None]
        return self.network.decoder(self.ops, features, *self._read(headers), packing)

    def _read(self, headers: Tensor) -> tuple[Tensor, Tensor]:
        styles, number = headers.split(STYLE_WIDTH, 1)
        styles = styles.view(torch.float32).to(self.network.dtype)
        return styles[None], number.view(torch.int64)[:, 0]


def _header(style: Samples, number: int) -> Ints:
    return np.concatenate([style.view(np.int32), np.array([number], np.uint64).view(np.int32)])
