"""Matrices in 8 and 4 bits, laid out the same for every back end.

A row has one float scale, so a product with it can stay in integers to its end. In 4 bits, each
group of 32 values also has a whole-number step, and 64 values share 32 bytes: the first group in
their low halves and the second in their high halves. Rows are padded with zeros to 64 values.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

GROUP, BLOCK = 32, 64
PEAK = 127  # of an 8-bit value, and of a step
# Where to put a group's largest value. Rounding and clipping cost least at one of these.
PLACES = (-8, -7, -7.5, -8.5, -9, 7)


@dataclass(frozen=True)
class Quantised:
    values: Tensor  # int8
    scales: Tensor  # fp32, one for each row
    steps: Tensor | None  # int8, one for each group, if the values have 4 bits
    depth: int  # the length of a row

    @staticmethod
    def size(rows: int, depth: int, bits: int) -> int:
        return sum(_sizes(rows, depth, bits))

    @staticmethod
    def within(buffer: Tensor, rows: int, depth: int, bits: int) -> "Quantised":
        """A matrix that lives in `size` bytes, which may be a mapped file."""
        values, scales, steps = buffer.split(_sizes(rows, depth, bits))
        return Quantised(
            values.view(rows, -1),
            scales.view(torch.float32),
            steps.view(rows, -1) if bits == 4 else None,
            depth,
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Quantised":
        steps = None if self.steps is None else self.steps[rows]
        return replace(self, values=self.values[rows], scales=self.scales[rows], steps=steps)

    def to(self, dtype: torch.dtype) -> Tensor:
        whole = self.values
        if self.steps is not None:
            pairs = whole.unflatten(-1, (-1, GROUP))
            groups = torch.stack([(pairs << 4) >> 4, pairs >> 4], -2).flatten(-3, -2)
            whole = (groups * self.steps[..., None].short()).flatten(-2)
        return (whole[..., : self.depth] * self.scales[..., None]).to(dtype)

    def fill(self, rows: Tensor) -> None:
        """Quantise a slice at a time, so that the floats stay in a CPU's cache."""
        count = max(1, (2**18 if rows.is_cpu else 2**24) // self.depth)
        for start in range(0, 0 if rows.is_meta else len(rows), count):
            part = slice(start, start + count)
            padded = F.pad(rows[part].float(), (0, -self.depth % BLOCK))
            (_to_8_bits if self.steps is None else _to_4_bits)(padded, self[part])


Matrix = Tensor | Quantised


def look_up(table: Matrix, ids: Tensor, dtype: torch.dtype) -> Tensor:
    """An embedding, from a table that may also be a head."""
    return (F.embedding(ids, table) if isinstance(table, Tensor) else table[ids]).to(dtype)


def _sizes(rows: int, depth: int, bits: int) -> list[int]:
    values = rows * (depth + -depth % BLOCK)
    return [values * bits // 8, rows * 4, values // GROUP * (bits == 4)]


def _round(x: Tensor, unit: Tensor, low: int, high: int) -> Tensor:
    return (x * (1 / unit).nan_to_num(0, 0, 0)).round_().clamp_(low, high)


def _to_8_bits(rows: Tensor, out: Quantised) -> None:
    out.scales.copy_(rows.abs().amax(1) / PEAK)
    out.values.copy_(_round(rows, out.scales[:, None], -PEAK, PEAK))


def _to_4_bits(rows: Tensor, out: Quantised) -> None:
    assert out.steps is not None
    groups = rows.unflatten(1, (-1, GROUP))
    high, low = groups.amax(2, keepdim=True), groups.amin(2, keepdim=True)
    largest = high.where(high > -low, low)
    best, unit = torch.zeros_like(largest), largest / PLACES[0]
    sizes = groups.abs()  # A large weight's error counts for more, or clipping it would win.
    for place in PLACES:
        levels = _round(groups, largest / place, -8, 7)
        weighed = levels * sizes
        overlap = (weighed * groups).sum(2, keepdim=True)
        # The unit with the least squared error for these levels, and the error that it removes.
        fitted = overlap / weighed.mul_(levels).sum(2, keepdim=True)
        removed = fitted * overlap
        best, unit = best.maximum(removed), fitted.where(removed > best, unit)
    scales = unit.abs().amax(1, keepdim=True) / PEAK
    steps = _round(unit, scales, -PEAK, PEAK)
    pairs = _round(groups, steps * scales, -8, 7).to(torch.int8).unflatten(1, (-1, 2))
    out.values.copy_(((pairs[:, :, 0] & 15) | (pairs[:, :, 1] << 4)).flatten(1))
    out.scales.copy_(scales.flatten())
    out.steps.copy_(steps[..., 0])
