"""What runs on the device: prefill, a frame, and a chunk of the codec, with the state they keep."""

import torch
from torch import Tensor

from tonearm.contracts.speech import MAX_FRAMES
from tonearm.kernels.ops import NO_TOKEN, Draw, Ops, Span
from tonearm.models.qwen3_tts.config import Config
from tonearm.models.qwen3_tts.networks import Networks
from tonearm.models.qwen3_tts.prompt import CODES, SPEAKER, TEXT
from tonearm.models.qwen3_tts.talker import code_offsets
from tonearm.nn.conv import Tails
from tonearm.runtime.pool import Pool, slot_tensors
from tonearm.runtime.stage import Outputs

MAX_CHUNK = 32  # frames
# The data of a frame's row: the text id to feed, then the talker's draw and the predictor's.
TEXT_ID, TALKER_DRAW, PREDICTOR_DRAW, FRAME_COLUMNS = 0, 1, 1 + len(Draw), 1 + 2 * len(Draw)


class Stages:
    def __init__(self, config: Config, networks: Networks, ops: Ops, pool: Pool) -> None:
        self.config, self.networks, self.ops = config, networks, ops
        talker, codec = config.talker, config.decoder.transformer
        table, per_slot = networks.talker.code_table, pool.slots.add
        self.offsets = torch.tensor(code_offsets(config)[:-1], device=table.device)
        self.talker_caches = pool.paged_state(talker, table.dtype)
        self.speakers = per_slot((talker.width,), table.dtype)
        self.hidden = per_slot((talker.width,), table.dtype)
        self.seen = per_slot((config.talker_vocabulary,), torch.int32)
        self.codes = per_slot((MAX_FRAMES + MAX_CHUNK, config.codebooks), torch.int32)

        self.codec_caches = pool.windowed_state(codec, table.dtype, MAX_CHUNK)
        shapes = networks.decoder.tail_shapes()
        self.tails = {conv: per_slot(shape, table.dtype) for conv, shape in shapes.items()}
        self.codec_state = [*slot_tensors(self.codec_caches), *self.tails.values()]

    def prefill(self, span: Span, data: Tensor) -> Outputs:
        """Read a slice of the prompt.

        Either stage can draw the first frame: `first_frame` from the last row's hidden state, or
        `next_frame` by reading that row again, as the frame before the first.
        """
        talker, slots = self.networks.talker, span.slots.long()
        rows = data.unflatten(1, (-1, CODES + self.config.codebooks))[:, : span.length]
        x = talker.embed(self.ops, rows[..., TEXT], rows[..., CODES:])
        x += self.speakers[slots, None].where(rows[..., SPEAKER, None] > 0, 0)
        x = talker.transformer(self.ops, x, span, self.talker_caches)
        last = torch.arange(len(x), device=x.device), (span.counts - 1).long()
        self.hidden[slots] = x[last]
        self.codes[slots, -1] = (rows[last][:, CODES:] - self.offsets).int()
        self.seen.index_fill_(0, slots, 0)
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
        return [self._draw_frame(x[:, 0], span, data) == self.config.ids.eos]

    def decode(self, span: Span, data: Tensor) -> Outputs:
        """The codes and samples of the frames that start at the one that `data` names.

        A frame that is not sound has NO_TOKEN for its first code, so the host reads only those.
        """
        frames = data + torch.arange(span.length, device=data.device)
        codes = self.codes[span.slots[:, None], frames]
        tails = Tails(self.ops, self.tails, span)
        samples = self.networks.decoder(self.ops, codes, self.codec_caches, tails)
        is_broken = samples.unflatten(1, (span.length, -1)).sum(2).isnan()
        is_broken |= (codes == NO_TOKEN).any(2)
        codes[..., 0].masked_fill_(is_broken & (codes[..., 0] != self.config.ids.eos), NO_TOKEN)
        return [codes, samples]

    def _draw_frame(self, x: Tensor, span: Span, data: Tensor) -> Tensor:
        """Returns the frame's first code."""
        ops, talker, predictor = self.ops, self.networks.talker, self.networks.predictor
        draws = data[:, TALKER_DRAW:PREDICTOR_DRAW]
        codes = data.new_empty(len(data), self.config.codebooks)
        hidden = ops.norm(x, talker.norm)
        logits = ops.linear(hidden, talker.head)
        table = predictor.tables[0]
        first = ops.sample(logits, draws, 0, codes[:, 0], table, seen=self.seen, owners=span.slots)
        predictor(ops, hidden, first, data[:, PREDICTOR_DRAW:], codes)
        self.codes[span.slots, draws[:, Draw.STEP]] = codes
        self.seen[span.slots, codes[:, 0]] = draws[:, Draw.STEP] + 1
        return codes[:, 0]
