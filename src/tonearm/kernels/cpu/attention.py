"""Attention for a few queries at a time, over a cache, a memory or a short sequence.

A task serves every query head of one KV head, a stretch of keys at a time, so it reads that head
from memory once.
"""

import numpy as np
import torch
from numba import types
from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cpu.blend import blend
from tonearm.kernels.cpu.language import (
    Bytes,
    Floats,
    Ints,
    Real,
    address,
    at,
    from_bits,
    helper,
    kernel,
    pointer,
    scratch,
    to_bits,
)
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.cpu.long_attention import MAX_DIM, mix_many
from tonearm.kernels.cpu.maths import exp, largest, sigmoid
from tonearm.kernels.cpu.norms import normalise
from tonearm.kernels.cpu.tile import OUTPUTS, tile
from tonearm.kernels.cpu.vectors import BF16, FP32, LANES, ROWS, variants
from tonearm.kernels.ops import Attention, Cache, Norm, Span

KEYS, MAX_GROUP = 64, 16
MAX_QUERIES = 16  # Past this, queries are enough to fill vectors.

_tile, _blend = variants(tile, FP32, BF16), variants(blend, FP32, BF16)
_new_scores, _new_head = scratch(types.float32, MAX_GROUP * KEYS), scratch(types.float32, MAX_DIM)
_new_figures, _new_addresses = scratch(types.float32, MAX_GROUP), scratch(types.int64, MAX_GROUP)


def rotate(x: Tensor, norm: Norm | None, rope: Tensor | None) -> Tensor:
    if norm is None and rope is None:
        return x
    (batch, length, heads, dim), out = x.shape, x.new_empty(x.shape)
    settings = (norm.weight, float(norm.eps)) if norm else (None, 0.0)
    launch(_rotate, batch * length, x, _step_stride(x), out, rope, *settings, length, heads, dim)
    return out


def mix(
    q: Tensor, k: Tensor, v: Tensor, window: int | None = None, gates: Tensor | None = None
) -> Tensor:
    if not _fits(q.shape[2], *k.shape[2:]):
        return reference.mix(q, k, v, window, gates)
    if q.shape[1] > MAX_QUERIES:
        mixed = mix_many(q, _step_stride(q), k, v, window)
        return (mixed if gates is None else mixed * gates.sigmoid()[..., None]).flatten(2)
    return _over(q, k.transpose(1, 2), v.transpose(1, 2), gates, window)


def recall(q: Tensor, memory: Tensor, owners: Tensor) -> Tensor:
    if not _fits(q.shape[2], memory.shape[2], q.shape[3]):
        return reference.recall(q, memory, owners)
    return _over(q, memory[:, 0], memory[:, 1], slots=owners.int())


def attend(qkv: Tensor, layer: Attention, cache: Cache | None, span: Span) -> Tensor:
    if cache is None or not _fits(layer.heads, layer.kv_heads, layer.head_dim):
        return reference.attend(qkv, layer, cache, span)
    qkv, pages, rows = qkv.contiguous(), cache.pages, span.rows.int()
    raw, *_, gates = layer.split(qkv)
    q, norm = raw.new_empty(raw.shape), layer.q_norm
    launch(
        _store,
        len(q) * q.shape[1],
        *(qkv, qkv.shape[2], q, rows, rows.stride(0), q.shape[1]),
        *(pages, pages.dtype == torch.bfloat16, pages.shape[3], *_table(cache.table)),
        *(layer.rope, len(layer.rope), layer.heads, layer.kv_heads, layer.head_dim),
        *((norm.weight, layer.k_norm.weight, float(norm.eps)) if norm and layer.k_norm else ()),
    )
    return _over(q, pages[:, 0], pages[:, 1], gates, layer.window, rows, cache.table)


def _fits(heads: int, kv_heads: int, dim: int) -> bool:
    return dim % LANES == 0 and dim <= MAX_DIM and heads // kv_heads <= MAX_GROUP


def _table(table: Tensor | None) -> tuple[Tensor | None, int]:
    return table, 0 if table is None else table.stride(0)


def _with_strides(x: Tensor) -> list[Tensor | int]:
    return [x, *(stride * x.itemsize for stride in x.stride()[:3])]


def _step_stride(x: Tensor) -> int:
    """Heads may be a slice of wider rows, but the rows must be evenly spaced."""
    return x.view(x.shape[0] * x.shape[1], -1).stride(0)


def _over(
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    gates: Tensor | None = None,
    window: int | None = None,
    slots: Tensor | None = None,
    table: Tensor | None = None,
) -> Tensor:
    """Keys and values are [pages, kv_heads, positions, dim]. Slots as a span's rows mean causal."""
    (batch, length, heads, dim), (_, kv_heads, size, _) = q.shape, keys.shape
    out = q.new_empty(batch, length, heads * dim)
    launch(
        _attend,
        batch * length * kv_heads,
        *(q, _step_stride(q), gates, 0 if gates is None else _step_stride(gates), out),
        *_with_strides(keys),
        *_with_strides(values),
        *(FP32 if keys.dtype == torch.float32 else BF16, size, *_table(table), *_table(slots)),
        *(slots is not None and slots.ndim == 2, window or 2**31, length, heads, kv_heads, dim),
    )
    return out


@helper
def _turn(x: Floats, out: Floats, angles: Floats, weight: Floats, eps: Real, dim: int) -> None:
    if address(weight):
        normalise(x, out, weight, eps, 0, dim)
    else:
        for d in range(dim):
            out[d] = x[d]
    half = dim // 2
    for d in range(half if address(angles) else 0):
        a, b, cos, sin = out[d], out[half + d], angles[d], angles[half + d]
        out[d], out[half + d] = a * cos - b * sin, b * cos + a * sin


@kernel
def _rotate(
    task: int,
    x: Floats,
    stride: int,
    out: Floats,
    rope: Floats,
    weight: Floats,
    eps: int,
    length: int,
    heads: int,
    dim: int,
) -> None:
    angles = at(rope, task % length * dim if address(rope) else 0)
    for head in range(heads):
        source, target = at(x, task * stride + head * dim), at(out, (task * heads + head) * dim)
        _turn(source, target, angles, weight, from_bits(eps), dim)


@kernel
def _store(
    task: int,
    qkv: Floats,
    stride: int,
    q: Floats,
    spans: Ints,
    span_stride: int,
    length: int,
    pages: Bytes,
    is_bf16: int,
    size: int,
    table: Ints,
    table_stride: int,
    rope: Floats,
    positions: int,
    heads: int,
    kv_heads: int,
    dim: int,
    q_norm: Floats,
    k_norm: Floats,
    eps: int,
) -> None:
    """Turn one step's queries and keys, and put its keys and values in the cache."""
    span, step = at(spans, task // length * span_stride), task % length
    if step >= span[2]:
        return
    position, x, key = min(span[1] + step, positions - 1), at(qkv, task * stride), _new_head()
    page = table[span[0] * table_stride + position // size] if address(table) else span[0]
    angles = at(rope, position * dim)
    for head in range(heads):
        _turn(
            at(x, head * dim),
            at(q, (task * heads + head) * dim),
            angles,
            q_norm,
            from_bits(eps),
            dim,
        )
    for head in range(2 * kv_heads):
        entry = at(x, (heads + head) * dim)
        if head < kv_heads:
            _turn(entry, key, angles, k_norm, from_bits(eps), dim)
            entry = key
        place = ((page * 2 * kv_heads + head) * size + position % size) * dim
        for d in range(0 if is_bf16 else dim):
            pointer(address(pages), f32)[place + d] = entry[d]
        for d in range(dim if is_bf16 else 0):
            bits = to_bits(entry[d])
            rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if entry[d] == entry[d] else 0x7FC0
            pointer(address(pages), np.int16)[place + d] = rounded


@kernel
def _attend(
    task: int,
    q: Floats,
    q_stride: int,
    gates: Floats,
    gate_stride: int,
    out: Floats,
    keys: int,
    key_page: int,
    key_head: int,
    key_step: int,
    values: int,
    value_page: int,
    value_head: int,
    value_step: int,
    kind: int,
    size: int,
    table: Ints,
    table_stride: int,
    slots: Ints,
    slot_stride: int,
    is_causal: int,
    window: int,
    length: int,
    heads: int,
    kv_heads: int,
    dim: int,
) -> None:
    # A head's steps are neighbours, so they find its keys in the cache.
    row, kv_head, step = task // (kv_heads * length), task // length % kv_heads, task % length
    group, span, query = heads // kv_heads, at(slots, row * slot_stride), row * length + step
    slot, head = span[0] if address(slots) else row, kv_head * group
    mixed = at(out, (query * heads + head) * dim)
    for d in range(group * dim):
        mixed[d] = 0
    if is_causal and step >= span[2]:
        return
    position = span[1] + step if is_causal else step
    start, end = (
        max(0, position - window + 1),
        position + 1 if is_causal else min(size, step + window),
    )

    queries, scores, tops, totals = _new_addresses(), _new_scores(), _new_figures(), _new_figures()
    for g in range(group):
        queries[g] = address(at(q, query * q_stride + (head + g) * dim))
        tops[g], totals[g] = -np.inf, 0
    scale = f32(1) / np.sqrt(f32(dim))
    while start < end:
        page = table[slot * table_stride + start // size] if address(table) else slot
        count = min(KEYS, end - start, size - start % size)
        k = keys + page * key_page + kv_head * key_head + start % size * key_step
        v = values + page * value_page + kv_head * value_head + start % size * value_step
        for g in range(0, group, ROWS):
            for n in range(0, count, OUTPUTS):
                # Meanwhile the same keys' values are fetched.
                own, lead = k + n * key_step, v - k
                rows, sums = min(ROWS, group - g), at(scores, g * KEYS + n)
                asked, left = at(queries, g), count - n
                _tile(kind, rows, asked, 1, dim, own, key_step, 0, left, lead, 1, sums, 1, KEYS)
        start += count
        page = table[slot * table_stride + min(start, end - 1) // size] if address(table) else slot
        ahead = keys + page * key_page + kv_head * key_head + start % size * key_step
        for g in range(group):
            weights = at(scores, g * KEYS)
            top = max(tops[g], largest(weights, count))
            kept, total = exp((tops[g] - top) * scale), f32(0)
            for n in range(count):
                weights[n] = exp((weights[n] - top) * scale)
                total += weights[n]
            tops[g], totals[g] = top, totals[g] * kept + total
            for d in range(dim):
                mixed[g * dim + d] *= kept
        for g in range(0, group, ROWS):
            rows, sums, weights = min(ROWS, group - g), at(mixed, g * dim), at(scores, g * KEYS)
            _blend(kind, rows, sums, weights, KEYS, 1, count, v, value_step, dim, ahead)
    for g in range(group):
        gate = sigmoid(gates[query * gate_stride + head + g]) if address(gates) else f32(1)
        for d in range(dim):
            mixed[g * dim + d] *= gate / totals[g]
