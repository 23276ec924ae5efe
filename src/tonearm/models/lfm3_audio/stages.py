"""What runs on the device: hearing, reading, a token, a frame and the codec, with their state.

Each stream has a log: a ring of entries by position. A step reads its input there and writes what
it draws after it. Results reach the host a step late, and conv layers cannot take a step back,
so a step whose input ended the run changes no state and only copies that input onward.
"""

import torch
from torch import Tensor

from tonearm.kernels.ops import NO_TOKEN, Draw, Ops, Span
from tonearm.models.lfm3_audio.config import Config
from tonearm.models.lfm3_audio.features import MELS, STRIDE
from tonearm.models.lfm3_audio.networks import Networks
from tonearm.models.lfm3_audio.prompts import Markers
from tonearm.runtime.pool import Pool, slot_tensors
from tonearm.runtime.stage import Outputs

LOG = 256  # entries
READ_SLICE, HEAR_SLICE = 256, 96  # entries
MAX_CHUNK = 16  # frames or tokens that go to the host at once
MAX_IDS = 8
# A step's data starts with whether it is the first of its run. A token's goes on with the ids
# that end the run, those that are banned, and its draw; a frame's with its order and its draws.
IS_FIRST, EXITS, BANS, TEXT_DRAW = 0, 1, 1 + MAX_IDS, 1 + 2 * MAX_IDS
ORDER = 1
TEXT_SALT = 255  # Frames use their pass's number, so the two have random streams of their own.


class Stages:
    def __init__(
        self, config: Config, networks: Networks, markers: Markers, ops: Ops, pool: Pool
    ) -> None:
        self.config, self.networks, self.markers, self.ops = config, networks, markers, ops
        dtype, per_slot, codec = networks.backbone.frames.dtype, pool.slots.add, config.codec
        self.backbone = pool.paged_state(config.backbone, dtype)
        self.backbone_tails = slot_tensors(self.backbone)
        self.ear = pool.windowed_state(config.encoder, dtype, HEAR_SLICE)
        self.codec = pool.windowed_state(codec.transformer, dtype, MAX_CHUNK * codec.steps)
        self.overlaps = per_slot((networks.decoder.overlap, 2 * codec.fft), torch.float32)
        self.heard = per_slot((READ_SLICE, config.backbone.width), dtype)
        self.log = per_slot((LOG, 1 + config.codebooks), torch.int32)
        self.seen_tokens = per_slot((config.vocabulary,), torch.int32)
        self.seen_codes = per_slot((config.codebooks, config.codebook_size), torch.int32)

    def hear(self, span: Span, data: Tensor) -> Outputs:
        """From a count of mel frames and the frames themselves, into `heard`."""
        features = data[:, 1:].view(torch.float32).unflatten(1, (-1, MELS))
        features = features[:, : STRIDE * (span.length + 1)]
        embeddings = self.networks.ear(self.ops, features, data[:, 0], span, self.ear)
        self.heard[span.slots, : span.length] = embeddings
        return []

    def read(self, span: Span, data: Tensor) -> Outputs:
        """Feed known entries. One for audio takes the row of `heard` at its place."""
        self._forward(data.unflatten(1, (-1, self.log.shape[2]))[:, : span.length], span)
        return []

    def token(self, span: Span, data: Tensor) -> Outputs:
        backbone, draws, exits = self.networks.backbone, data[:, TEXT_DRAW:], data[:, EXITS:BANS]
        last = self.log[span.slots, span.starts % LOG]
        is_over = (last[:, :1] == exits).any(1) & (data[:, IS_FIRST] == 0)
        logits = self.ops.linear(self._step(span, last, is_over), backbone.head, norm=backbone.norm)
        logits.scatter_(1, data[:, BANS:TEXT_DRAW].long(), -torch.inf)
        drawn, seen = torch.zeros_like(last), self.seen_tokens
        self.ops.sample(logits, draws, TEXT_SALT, drawn[:, 0], seen=seen, owners=span.slots)
        seen[span.slots * ~is_over, drawn[:, 0]] = draws[:, Draw.STEP] + 1
        return [(self._keep(span, last, drawn, is_over)[:, :1] == exits).any(1)]

    def frame(self, span: Span, data: Tensor) -> Outputs:
        books, end = self.config.codebooks, self.config.end_code
        last = self.log[span.slots, span.starts % LOG]
        is_over = (last[:, 1] == end) & (data[:, IS_FIRST] == 0)
        hidden = self.ops.norm(self._step(span, last, is_over), self.networks.backbone.norm)
        order = data[:, ORDER : ORDER + books]
        draws = data[:, ORDER + books :].reshape(-1, len(Draw))
        codes = self.networks.depth(
            self.ops, hidden, order, draws, self.seen_codes.flatten(0, 1), span.slots
        )

        # One end code ends the whole frame, and such a frame goes to the scratch slot's history.
        is_end = (codes == end).any(1, keepdim=True)
        owners = span.slots[:, None] * ~(is_end | is_over[:, None])
        each = torch.arange(books, device=data.device)
        self.seen_codes[owners, each, codes] = data[:, ORDER + books + Draw.STEP, None] + 1
        token = torch.where((codes == NO_TOKEN).any(1, keepdim=True), NO_TOKEN, self.markers.frame)
        drawn = torch.cat([token.to(codes.dtype), codes.masked_fill(is_end, end)], 1)
        return [self._keep(span, last, drawn, is_over)[:, 1] == end]

    def report(self, span: Span, data: Tensor) -> Outputs:
        """The entries of the log from the position that `data` names."""
        positions = data + torch.arange(span.length, device=data.device)
        return [self.log[span.slots[:, None], positions % LOG]]

    def decode(self, span: Span, data: Tensor) -> Outputs:
        """Those entries, and the samples of the frames before the end of audio."""
        (entries,), steps = self.report(span, data), self.config.codec.steps
        is_sound = (entries[..., 1] != self.config.end_code).int().cumprod(1)
        counts = span.counts.minimum(is_sound.sum(1, dtype=torch.int32))
        rows = torch.stack([span.slots, span.starts * steps, counts * steps], 1)
        inner = Span(rows, span.length * steps, span.context * steps)
        samples = self.networks.decoder(
            self.ops, entries[..., 1:], inner, self.codec, self.overlaps
        )
        return [entries, samples]

    def _forward(self, entries: Tensor, span: Span) -> Tensor:
        backbone, is_audio = self.networks.backbone, entries[..., :1] == self.markers.audio
        x = backbone.embed(entries * ~is_audio, self.markers.frame)
        x = torch.where(is_audio, self.heard[span.slots, : span.length], x)
        return backbone.transformer(self.ops, x, span, self.backbone)

    def _step(self, span: Span, last: Tensor, is_over: Tensor) -> Tensor:
        rows = span.rows.clone()
        rows[:, 2] *= ~is_over
        return self._forward(last[:, None], Span(rows, 1, span.context))[:, 0]

    def _keep(self, span: Span, last: Tensor, drawn: Tensor, is_over: Tensor) -> Tensor:
        kept = torch.where(is_over[:, None], last, drawn)
        self.log[span.slots, (span.starts + 1) % LOG] = kept
        return kept
