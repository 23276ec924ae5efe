"""Attention in both directions over a long sequence, which is bound by arithmetic.

A task's queries lie side by side in the vectors, so a softmax never sums across one.
"""

import numpy as np
from numba import types
from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels.cpu.blend import blend
from tonearm.kernels.cpu.language import Floats, address, at, kernel, scratch
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.cpu.maths import exp
from tonearm.kernels.cpu.vectors import FP32, ROWS, variants

QUERIES, KEYS, MAX_DIM = 64, 48, 256
HIDDEN = f32(-1e30)  # Finite, because a query may see none of a stretch of keys.

_blend = variants(blend, FP32)
_new_heads, _new_scores = (scratch(types.float32, n * QUERIES) for n in (MAX_DIM, KEYS))
_new_figures = scratch(types.float32, QUERIES)


def mix_many(q: Tensor, stride: int, k: Tensor, v: Tensor, window: int | None) -> Tensor:
    (batch, length, heads, dim), (_, keys, kv_heads, _) = q.shape, k.shape
    out = q.new_empty(q.shape)
    launch(
        _mix,
        batch * heads * -(-length // QUERIES),
        *(q, stride, k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous(), out),
        *(length, keys, window or 2**30, heads, heads // kv_heads, dim),
    )
    return out


@kernel
def _mix(
    task: int,
    q: Floats,
    stride: int,
    k: Floats,
    v: Floats,
    out: Floats,
    length: int,
    keys: int,
    window: int,
    heads: int,
    group: int,
    dim: int,
) -> None:
    own, block = divmod(task, -(-length // QUERIES))
    (row, head), first = divmod(own, heads), block * QUERIES
    steps, scale = min(QUERIES, length - first), f32(1) / np.sqrt(f32(dim))
    asked, mixed, scores = _new_heads(), _new_heads(), _new_scores()
    tops, totals, kept = _new_figures(), _new_figures(), _new_figures()
    for j in range(QUERIES):
        tops[j], totals[j] = HIDDEN, 0
        source = at(q, (row * length + first + min(j, steps - 1)) * stride + head * dim)
        for d in range(dim):
            asked[d * QUERIES + j], mixed[d * QUERIES + j] = source[d] * scale, 0

    end = min(keys, first + steps + window - 1)
    for start in range(max(0, first - window + 1), end, KEYS):
        count, place = min(KEYS, end - start), (own // group * keys + start) * dim
        for j in range(count * QUERIES):
            scores[j] = 0
        for n in range(0, count, ROWS):
            rows, sums, key = min(ROWS, count - n), at(scores, n * QUERIES), at(k, place + n * dim)
            _blend(FP32, rows, sums, key, dim, 1, dim, address(asked), 4 * QUERIES, QUERIES)
        for n in range(count if window < max(length, keys) else 0):
            for j in range(QUERIES):
                is_near = abs(first + j - start - n) < window
                scores[n * QUERIES + j] = scores[n * QUERIES + j] if is_near else f32(-np.inf)
        for j in range(QUERIES):
            kept[j] = tops[j]
        for n in range(count):
            for j in range(QUERIES):
                score = scores[n * QUERIES + j]
                tops[j] = score if score > tops[j] else tops[j]
        for j in range(QUERIES):
            kept[j] = exp(kept[j] - tops[j])
            totals[j] *= kept[j]
        for n in range(count):
            for j in range(QUERIES):
                scores[n * QUERIES + j] = exp(scores[n * QUERIES + j] - tops[j])
                totals[j] += scores[n * QUERIES + j]
        for d in range(dim):
            for j in range(QUERIES):
                mixed[d * QUERIES + j] *= kept[j]
        for d in range(0, dim, ROWS):
            rows, sums, value = min(ROWS, dim - d), at(mixed, d * QUERIES), at(v, place + d)
            _blend(FP32, rows, sums, value, 1, dim, count, address(scores), 4 * QUERIES, QUERIES)

    for j in range(steps):
        target = at(out, ((row * length + first + j) * heads + head) * dim)
        for d in range(dim):
            target[d] = mixed[d * QUERIES + j] / totals[j]
