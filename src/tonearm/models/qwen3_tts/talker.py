"""The talker, which picks each frame's first code, and the predictor, which picks the rest."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.ops import Cache, Linear, Ops, Span
from tonearm.models.qwen3_tts.config import Config
from tonearm.nn.layers import load_linear, load_norm, load_table
from tonearm.nn.transformer import Transformer
from tonearm.weights.tensors import Weights


def code_offsets(config: Config) -> list[int]:
    """Where each codebook starts in the talker's one table of codes, and then its row of zeros."""
    later = range(config.codebooks)
    return [0, *(config.talker_vocabulary + index * config.codebook_size for index in later)]


class Talker:
    def __init__(self, weights: Weights, config: Config, positions: int) -> None:
        model, width = weights / "model", config.talker.width
        text_width, size = config.text_width, config.codebook_size
        self.transformer = Transformer(model, config.talker, positions)
        self.norm = load_norm(model / "norm", width, config.talker.eps)

        # Only a few rows are ever read, so a 16-bit table is not widened.
        table = model.stored("text_embedding.weight", config.text_vocabulary, text_width)
        self.text_table = table if table.itemsize <= 2 else table.to(weights.dtype)
        projection = weights.at_least(8) / "text_projection"
        self.text_in = load_linear(projection / "linear_fc1", text_width, text_width, bias=True)
        self.text_out = load_linear(projection / "linear_fc2", text_width, width, bias=True)

        later = weights / "code_predictor.model.codec_embedding"
        tables = [model("codec_embedding.weight", config.talker_vocabulary, width)]
        tables += [(later / index)("weight", size, width) for index in range(config.codebooks - 1)]
        self.code_table = torch.cat([*tables, tables[0].new_zeros(1, width)])

        # Of the control codes, only the end may be drawn.
        allowed = torch.zeros(config.talker_vocabulary)
        allowed[size:], allowed[config.ids.eos] = -torch.inf, 0
        head = load_table(weights / "codec_head", config.talker_vocabulary, width)
        self.head = Linear(head, allowed.to(self.code_table))

    def embed(self, ops: Ops, text: Tensor, codes: Tensor) -> Tensor:
        """An input is the sum of a text id's projection and of some rows of the code table."""
        words = F.embedding(text, self.text_table).to(self.code_table.dtype)
        sounds = self.code_table[codes].sum(-2)
        hidden = ops.linear(words, self.text_in, activation="silu")
        return ops.linear(hidden, self.text_out, residual=sounds)


class Predictor:
    def __init__(self, weights: Weights, config: Config, code_table: Tensor) -> None:
        self.config, width = config.predictor, config.predictor.width
        self.transformer = Transformer(weights / "model", self.config, config.codebooks)
        self.norm = load_norm(weights / "model.norm", width, self.config.eps)
        self.heads = [
            Linear(load_table(weights / "lm_head" / index, config.codebook_size, width))
            for index in range(config.codebooks - 1)
        ]
        self.projection = None
        if width != config.talker.width:
            own = weights.unquantised() / "small_to_mtp_projection"
            self.projection = load_linear(own, config.talker.width, width, bias=True)
            # Projecting the table once saves a kernel at each step of every frame.
            code_table = reference.linear(code_table, self.projection)
        self.tables = code_table.tensor_split(code_offsets(config)[1:])[:-1]

    def __call__(self, ops: Ops, hidden: Tensor, first: Tensor, draws: Tensor, out: Tensor) -> None:
        """Draw each code after the first into `out`, given the first's row of `tables[0]`."""
        batch, steps = out.shape
        if self.projection:
            hidden = ops.linear(hidden, self.projection)
        # Positions restart with each frame, so the cache is scratch, with a page for each row.
        pages = hidden.new_empty(self.config.layers, batch, *self.config.page_shape(steps))
        caches = [Cache(layer) for layer in pages]
        spans = _spans(batch, steps, out.device)

        x = torch.stack([hidden, first], 1)
        for index, head in enumerate(self.heads, start=1):
            start = index + 1 - x.shape[1]
            x = self.transformer(ops, x, Span(spans[start], x.shape[1], start), caches)
            logits = ops.linear(x[:, -1], head, norm=self.norm)
            x = ops.sample(logits, draws, index, out[:, index], self.tables[index])[:, None]


@cache
def _spans(batch: int, steps: int, device: torch.device) -> Tensor:
    """The rows of the span that starts at each step. The first takes two inputs, the rest one."""
    numbers = torch.arange(max(batch, steps), dtype=torch.int32, device=device)
    starts = numbers[:steps, None]
    columns = torch.broadcast_tensors(numbers[:batch], starts, (2 - starts).clamp(min=1))
    return torch.stack(columns, -1)
