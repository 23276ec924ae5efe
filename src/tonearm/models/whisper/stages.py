"""What runs on the device, and the state that it keeps.

A window's slot holds its features and what cross-attention reads. A text's slot holds a sequence
of tokens, and several texts can read one window. Each step keeps the queries of the heads that
follow time, so word times need no second pass.
"""

import torch
from torch import Tensor

from tonearm.kernels.ops import Ops, Span
from tonearm.models.whisper.config import TEXT_POSITIONS, Config
from tonearm.models.whisper.networks import Networks
from tonearm.nn.transformer import PooledMemory
from tonearm.runtime.pool import PAGE, Pool
from tonearm.runtime.stage import SPAN_COLUMNS, Outputs, power_of_two
from tonearm.weights.quantised import look_up

ROOM = power_of_two(TEXT_POSITIONS) + 1  # Padding steps are written too.
# The data of a text's row starts with its window. A step then says whether the end is ruled out,
# and has its draw; a beam's step has the beam that it continues and its token instead.
WINDOW, IS_OPENING, DRAW = range(3)
PARENT, TOKEN, BEAM_COLUMNS = range(2, 5)


class Stages:
    def __init__(
        self,
        config: Config,
        networks: Networks,
        ops: Ops,
        windows: Pool,
        texts: Pool,
        cache: torch.dtype,
        positions: int,
    ) -> None:
        self.config, self.ops, self.table = config, ops, texts.table
        self.encoder, self.decoder = networks.encoder, networks.decoder
        stack, dtype = config.decoder, self.decoder.positions.dtype
        self.features = windows.slots.add((2 * positions, config.mels), dtype)
        self.memories = [windows.slots.add(stack.page_shape(positions), cache) for _ in stack.kinds]
        self.caches = texts.paged_state(stack, dtype)
        self.pages = texts.pages.tensors
        self.tokens = texts.slots.add((ROOM,), torch.int32)
        self.logprobs = texts.slots.add((ROOM,), torch.float32)  # of the token after each
        self.queries = texts.slots.add((ROOM, len(config.alignment_heads), stack.head_dim), dtype)

    def encode(self, span: Span, data: Tensor) -> Outputs:
        x = self.encoder(self.ops, self.features[span.slots])
        for layer, memory in zip(self.decoder.transformer.layers, self.memories, strict=True):
            assert layer.cross
            both = self.ops.linear(x, layer.cross.kv).unflatten(2, (2, -1, memory.shape[-1]))
            memory[span.slots] = both.permute(0, 2, 3, 1, 4).to(memory.dtype)
        return []

    def detect(self, span: Span, data: Tensor) -> Outputs:
        """From the start token alone: how likely each language is, and that there is no speech."""
        ids = self.config.ids
        x = self._decode(torch.full_like(data, ids.start), span, data)[:, 0]
        logits = self.ops.linear(x, self.decoder.head, norm=self.decoder.norm).float()
        languages = logits[:, ids.start + 1 :][:, : len(self.config.languages)]
        return [languages.softmax(1), logits.softmax(1)[:, ids.no_speech]]

    def read(self, span: Span, data: Tensor) -> Outputs:
        """Read a text from its start. The data has one token more, which `step` reads."""
        self._read(span, data)
        return []

    def score(self, span: Span, data: Tensor) -> Outputs:
        """`read`, and keep how likely each token was."""
        logits = self.ops.linear(self._read(span, data), self.decoder.head, norm=self.decoder.norm)
        following = data[:, 2 : span.length + 2, None].long()
        logprobs = logits[..., : self.config.ids.start].float().log_softmax(2)
        self.logprobs[span.slots, : span.length] = logprobs.gather(
            2, following.clamp(max=self.config.ids.end)
        )[..., 0]
        return []

    def step(self, span: Span, data: Tensor) -> Outputs:
        """Read the last token and draw another. Flags the rows that ended."""
        slots, starts = span.slots.long(), span.starts.long()
        logits = self._logits(self.tokens[slots, starts], span, data)
        drawn = data.new_empty(len(data))
        self.ops.sample(logits, data[:, DRAW:], 0, drawn)
        drawn = drawn.clamp(min=0)  # Logits that are not finite show in the log-probability.
        self.tokens[slots, starts + 1] = drawn
        logprobs = logits.log_softmax(1, dtype=torch.float32)
        self.logprobs[slots, starts] = logprobs.gather(1, drawn[:, None].long())[:, 0]
        return [drawn == self.config.ids.end]

    def branch(self, span: Span, data: Tensor) -> Outputs:
        """A step of beam search, whose row is its beams' rows end to end.

        Gives the log-probabilities and ids of each beam's likeliest tokens.
        """
        rows = torch.cat([span.rows, data], 1).view(-1, SPAN_COLUMNS + BEAM_COLUMNS)
        beams, own = Span(rows[:, :SPAN_COLUMNS], 1, span.context), rows[:, SPAN_COLUMNS:]
        # A full page never changes, so a beam shares its parent's and copies only the last.
        last = (beams.starts[:, None] // PAGE).long()
        mine, parents = self.table[beams.slots], self.table[own[:, PARENT]]
        is_full = torch.arange(mine.shape[1], device=mine.device) < last
        self.table[beams.slots] = parents.where(is_full, mine)
        source, target = parents.gather(1, last)[:, 0], mine.gather(1, last)[:, 0]
        for pages in self.pages:
            pages[target] = pages[source]
        logprobs = self._logits(own[:, TOKEN], beams, own).log_softmax(1, dtype=torch.float32)
        count = len(rows) // len(data)
        return [best.view(len(data), count, -1) for best in logprobs.topk(count + 1)]

    def attention(self, window: int, text: int, steps: slice, positions: int) -> Outputs:
        """How much more each step listened to each position than the others did, and where most.

        It is not a stage, because its shape varies.
        """
        heads = self.config.alignment_heads
        keys = torch.stack([self.memories[n][window, 0, head, :positions] for n, head in heads])
        queries = self.queries[text, steps].transpose(0, 1).float() * keys.shape[2] ** -0.5
        weights = torch.bmm(queries, keys.float().mT).softmax(2)
        peaks = weights.sum(0).max(1).indices
        weights -= weights.mean(1, keepdim=True)
        weights /= weights.square().mean(1, keepdim=True).sqrt() + 1e-12
        return [weights.mean(0), peaks]

    def _read(self, span: Span, data: Tensor) -> Tensor:
        tokens = data[:, 1 : span.length + 2]
        self.tokens[span.slots, : span.length + 1] = tokens
        return self._decode(tokens[:, :-1], span, data)

    def _logits(self, tokens: Tensor, span: Span, data: Tensor) -> Tensor:
        x = self._decode(tokens[:, None], span, data)[:, 0]
        logits = self.ops.linear(x, self.decoder.text_head, norm=self.decoder.norm)
        return logits.addcmul_(data[:, IS_OPENING, None].to(x.dtype), self.decoder.opening_bias)

    def _decode(self, tokens: Tensor, span: Span, data: Tensor) -> Tensor:
        decoder, asked = self.decoder, list[Tensor]()
        steps = span.starts[:, None] + torch.arange(span.length, device=data.device)
        x = decoder.positions[steps.clamp(max=TEXT_POSITIONS - 1)]
        x += look_up(decoder.table, tokens, x.dtype)
        owners = data[:, WINDOW]
        memories = [PooledMemory(memory, owners, asked) for memory in self.memories]
        x = decoder.transformer(self.ops, x, span, self.caches, memories=memories)
        timed = [asked[layer][:, :, head] for layer, head in self.config.alignment_heads]
        self.queries[span.slots[:, None], steps] = torch.stack(timed, 2)
        return x
