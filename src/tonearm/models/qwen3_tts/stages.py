"""What runs on the device: prefill, a frame, and a chunk of the codec, with the state they keep."""

import torch
from torch import Tensor

from tonearm.kernels.ops import Cache, Draw, Ops, Span
from tonearm.models.qwen3_tts.config import Config
from tonearm.models.qwen3_tts.networks import MAX_POSITIONS, Networks
from tonearm.models.qwen3_tts.prompt import CODES, SPEAKER, TEXT
from tonearm.models.qwen3_tts.talker import code_offsets
from tonearm.models.speech import MAX_FRAMES
from tonearm.nn.conv import Tails
from tonearm.runtime.pool import PAGE, Pool
from tonearm.runtime.stage import Outputs, power_of_two

MAX_CHUNK = 32  # frames
# The data of a frame's row: the text id to feed, then the talker's draw and the predictor's.
TEXT_ID, TALKER_DRAW, PREDICTOR_DRAW, FRAME_COLUMNS = 0, 1, 1 + len(Draw), 1 + 2 * len(Draw)


class Stages:
    def __init__(self, config: Config, networks: Networks, ops: Ops, pool: Pool) -> None:
        self.config, self.networks, self.ops = config, networks, ops
        talker, codec = config.talker, config.decoder.transformer
        table, per_slot = networks.talker.code_table, pool.slots.add
        self.offsets = torch.tensor(code_offsets(config)[:-1], device=table.device)
        self.talker_caches = [
            Cache(pool.pages.add(talker.page_shape(PAGE), table.dtype), pool.table)
            for _ in range(talker.layers)
        ]
        self.speakers = per_slot((talker.width,), table.dtype)
        self.hidden = per_slot((talker.width,), table.dtype)
        self.seen = per_slot((config.talker_vocabulary,), torch.bool)
        self.codes = per_slot((MAX_FRAMES + MAX_CHUNK, config.codebooks), torch.int32)

        # A chunk must not overwrite the part of the ring that its own first frames still see.
        ring = power_of_two((codec.window or MAX_POSITIONS) + MAX_CHUNK)
        self.codec_caches = [
            Cache(per_slot(codec.page_shape(ring), table.dtype)) for _ in range(codec.layers)
        ]
        shapes = networks.decoder.tail_shapes()
        self.tails = {conv: per_slot(shape, table.dtype) for conv, shape in shapes.items()}
        self.codec_state = [*(cache.pages for cache in self.codec_caches), *self.tails.values()]

    def prefill(self, span: Span, data: Tensor) -> Outputs:
        """Read a slice of the prompt, and keep the last row's hidden state for `first_frame`."""
        talker = self.networks.talker
        rows = data.unflatten(1, (-1, CODES + self.config.codebooks))[:, : span.length]
        x = talker.embed(self.ops, rows[..., TEXT], rows[..., CODES:])
        x += self.speakers[span.slots, None].where(rows[..., SPEAKER, None] > 0, 0)
        x = talker.transformer(self.ops, x, span, self.talker_caches)
        self.hidden[span.slots] = x[torch.arange(len(x), device=x.device), span.counts - 1]
        return []

    def first_frame(self, span: Span, data: Tensor) -> Outputs:
        self._draw_frame(self.hidden[span.slots], span, data)
        return []

    def next_frame(self, span: Span, data: Tensor) -> Outputs:
        """Feed the last frame back and draw another. Flags the rows that ended."""
        talker = self.networks.talker
        last = self.codes[span.slots, data[:, TALKER_DRAW + Draw.STEP] - 1]
        x = talker.embed(self.ops, data[:, TEXT_ID], last.clamp(min=0) + self.offsets)
        x = talker.transformer(self.ops, x[:, None], span, self.talker_caches)
        first = self._draw_frame(x[:, 0], span, data)[:, 0]
        return [first == self.config.ids.eos]

    def decode(self, span: Span, data: Tensor) -> Outputs:
        """The codes and samples of the frames that start at the one that `data` names."""
        frames = data + torch.arange(span.length, device=data.device)
        codes = self.codes[span.slots[:, None], frames]
        tails = Tails(self.ops, self.tails, span)
        return [codes, self.networks.decoder(self.ops, codes, self.codec_caches, tails)]

    def _draw_frame(self, x: Tensor, span: Span, data: Tensor) -> Tensor:
        ops, talker, predictor = self.ops, self.networks.talker, self.networks.predictor
        draws = data[:, TALKER_DRAW:PREDICTOR_DRAW]
        codes = data.new_empty(len(data), self.config.codebooks)
        hidden = ops.norm(x, talker.norm)
        logits = ops.linear(hidden, talker.head)
        table = predictor.tables[0]
        first = ops.sample(logits, draws, 0, codes[:, 0], table, seen=self.seen, span=span)
        predictor(ops, hidden, first, data[:, PREDICTOR_DRAW:], codes)
        self.codes[span.slots, draws[:, Draw.STEP]] = codes
        return codes
