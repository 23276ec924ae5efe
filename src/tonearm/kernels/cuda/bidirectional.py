"""Attention over whole sequences, which is bound by arithmetic: heads are rotated once, first."""

import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels.cuda.heads import HIDDEN, accumulate, load_rotated, rotation
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.cuda.packing import count_tiles, find_tile
from tonearm.kernels.ops import Norm, Packing


def rotate(x: Tensor, norm: Norm | None, rope: Tensor | None) -> Tensor:
    batch, length, heads, dim = x.shape
    out = x.new_empty(x.shape)
    launch(
        _rotate,
        (triton.cdiv(batch * length * heads, 16),),
        x,
        out,
        rope,
        norm.weight if norm else None,
        norm.eps if norm else 0.0,
        batch * length,
        length,
        _step_stride(x),
        HEADS=heads,
        DIM=dim,
        BLOCK_H=16,
        BLOCK_D=triton.next_power_of_2(dim),
    )
    return out


def mix(
    q: Tensor, k: Tensor, v: Tensor, window: int | None = None, gates: Tensor | None = None
) -> Tensor:
    return _launch_mix(q, k, v, (_step_stride(k), _step_stride(v)), window, gates, None)


def mix_packed(q: Tensor, k: Tensor, v: Tensor, packing: Packing) -> Tensor:
    assert (packing.rate, packing.extra) == (1, 0)
    strides = _step_stride(k), _step_stride(v)
    return _launch_mix(q, k, v, strides, None, None, None, packing.rows)


def recall(q: Tensor, memory: Tensor, owners: Tensor) -> Tensor:
    k, v = memory.permute(1, 0, 3, 2, 4)
    return _launch_mix(q, k, v, (q.shape[3], q.shape[3]), None, None, owners)


def _launch_mix(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    strides: tuple[int, int],
    window: int | None,
    gates: Tensor | None,
    owners: Tensor | None,
    sequences: Tensor | None = None,
) -> Tensor:
    (batch, length, heads, dim), (_, keys, kv_heads, _) = q.shape, k.shape
    out = q.new_empty(batch, length, heads * dim)
    block_q, block_k, warps = _tile(length, keys)
    grid = triton.cdiv(length, block_q), heads, batch
    if sequences is not None:
        out.zero_()
        grid = count_tiles(length, sequences, block_q), heads, 1
    launch(
        _mix,
        grid,
        *(q, k, v, gates, owners, sequences, 0 if sequences is None else len(sequences), out),
        *(_step_stride(q), *strides),
        0 if owners is None else owners.stride(0),
        0 if gates is None else _step_stride(gates[..., None]),
        length,
        keys,
        window or max(length, keys),
        HEADS=heads,
        GROUP=heads // kv_heads,
        DIM=dim,
        BLOCK_Q=block_q,
        BLOCK_K=block_k,
        BLOCK_D=max(16, triton.next_power_of_2(dim)),
        num_warps=warps,
        num_stages=2,
    )
    return out


def _tile(length: int, keys: int) -> tuple[int, int, int]:
    """Queries and keys in a block, and warps."""
    if length > 16:
        return 64, 64, 4
    return (16, 16, 1) if keys <= 128 else (16, 64, 4)


def _step_stride(x: Tensor) -> int:
    """Heads may be a slice of wider rows, but the rows must be evenly spaced."""
    rows = x.view(-1, x.shape[2] * x.shape[3])
    assert rows.stride(1) == 1
    return rows.stride(0)


@triton.jit(do_not_specialize=["rows", "length"])
def _rotate(
    inputs: tl.tensor,
    out: tl.tensor,
    rope: tl.tensor,
    norm_weight: tl.tensor,
    eps: float,
    rows: int,
    length: int,
    stride: int,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    head, d = tl.program_id(0) * BLOCK_H + tl.arange(0, BLOCK_H), tl.arange(0, BLOCK_D)[None, :]
    row, ok = head // HEADS, (head < rows * HEADS)[:, None] & (d < DIM)
    if rope is not None:
        cos, sin = rotation(rope, row % length, ok, d, DIM)
    else:
        cos, sin = tl.full(ok.shape, 1.0, tl.float32), tl.zeros(ok.shape, tl.float32)
    wait_for_inputs(OVERLAP)
    source = inputs + row * stride + head % HEADS * DIM
    x = load_rotated(source, ok, d, cos, sin, norm_weight, eps, DIM)
    tl.store(out + head[:, None] * DIM + d, x, ok)


@triton.jit(do_not_specialize=["sequence_count", "length", "key_count", "window"])
def _mix(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    gates: tl.tensor,
    owners: tl.tensor,
    sequences: tl.tensor,
    sequence_count: int,
    out: tl.tensor,
    query_stride: int,
    key_stride: int,
    value_stride: int,
    owner_stride: int,
    gate_stride: int,
    length: int,
    key_count: int,
    window: int,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_Q: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    first, head, row = tl.program_id(0) * BLOCK_Q, tl.program_id(1), tl.program_id(2)
    wait_for_inputs(OVERLAP)

    first_query, first_key = row * length, row * key_count
    if sequences is not None:
        _, first_query, length, _, first = find_tile(sequences, sequence_count, 1, 0, 0, BLOCK_Q)
        first_key, key_count = first_query, tl.where(first < length, length, 0)
    step, d = first + tl.arange(0, BLOCK_Q)[:, None], tl.arange(0, BLOCK_D)[None, :]
    q_ok, kv_column = (step < length) & (d < DIM), head // GROUP * DIM + d
    if owners is not None:  # In a memory, each head's positions lie together.
        owner = tl.load(owners + row * owner_stride).to(tl.int64)
        skip = (owner * 2 * (HEADS // GROUP) + head // GROUP) * key_count * DIM
        keys, values, first_key, kv_column = keys + skip, values + skip, 0, d
    q = tl.load(queries + (first_query + step) * query_stride + head * DIM + d, q_ok, 0.0)
    top, total = tl.full((BLOCK_Q,), HIDDEN, tl.float32), tl.zeros((BLOCK_Q,), tl.float32)
    mixed = tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)
    end = tl.minimum(first + BLOCK_Q + window - 1, key_count)
    for start in range(tl.maximum(first - window + 1, 0), end, BLOCK_K):
        key = start + tl.arange(0, BLOCK_K)
        at, ok = first_key + key[:, None], (key < key_count)[:, None] & (d < DIM)
        k = tl.load(keys + at * key_stride + kv_column, ok, 0.0)
        v = tl.load(values + at * value_stride + kv_column, ok, 0.0)
        visible = (key < key_count)[None, :] & (tl.abs(step - key[None, :]) < window)
        top, total, mixed = accumulate(q, k, v, visible, top, total, mixed, DIM)
    if gates is not None:
        gate = tl.load(gates + (first_query + step) * gate_stride + head, step < length, 0.0)
        mixed *= tl.sigmoid(gate.to(tl.float32))
    targets = out + ((first_query + step) * HEADS + head) * DIM + d
    tl.store(targets, mixed / total[:, None], q_ok)
