"""Head norms, RoPE, the cache update and attention as one kernel, for prefill and decode.

In a batch, a program serves every query head of one KV head, so it reads that head once, on
tensor cores. A few streams are bound by latency instead: they take a program for each query head
or, with a long context, several for each KV head, whose results a second kernel merges.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels.cuda.heads import HIDDEN, accumulate, load_rotated, rotation
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.ops import LONG_CONTEXT, Attention, Cache, Span


def context_bucket(context: int) -> int:
    return LONG_CONTEXT if context >= LONG_CONTEXT else 0


def attend(qkv: Tensor, layer: Attention, cache: Cache | None, span: Span) -> Tensor:
    batch, length, _ = qkv.shape
    out = qkv.new_empty(batch, length, layer.heads * layer.head_dim)
    table = cache.table if cache else None
    page = cache.pages.shape[3] if cache else 16
    steps = 1 if length == 1 else 16
    is_long = table is not None and span.context >= LONG_CONTEXT
    is_grouped, keys, splits, warps = _tile(batch, length, page, is_long)
    parts = None  # For each head and split: its output, and the log of its total weight.
    if splits > 1:
        parts = qkv.new_empty(batch, layer.heads, splits, layer.head_dim + 16, dtype=torch.float32)
    block = max(16, triton.next_power_of_2(layer.head_dim))
    members = layer.heads // layer.kv_heads if is_grouped else 1
    launch(
        _attend,
        (batch, layer.heads // members, triton.cdiv(length, steps) * splits),
        qkv.contiguous(),
        out,
        parts,
        cache.pages if cache else None,
        table,
        layer.rope,
        layer.q_norm.weight if layer.q_norm else None,
        layer.k_norm.weight if layer.k_norm else None,
        span.rows,
        span.rows.stride(0),
        0 if table is None else table.stride(0),
        length,
        layer.window or len(layer.rope),
        int(layer.first),
        layer.q_norm.eps if layer.q_norm else 0.0,
        HEADS=layer.heads,
        KV_HEADS=layer.kv_heads,
        DIM=layer.head_dim,
        IS_GATED=layer.is_gated,
        PAGE=page,
        STEPS=steps,
        FRESH=steps if length <= steps else 2 * steps,
        MEMBERS=members,
        QUERIES=max(16, triton.next_power_of_2(steps * members)) if is_grouped else 1,
        KEYS=keys,
        SPLITS=splits,
        BLOCK_D=block,
        num_warps=warps,
        num_stages=1,
    )
    if splits > 1:
        launch(_merge, (batch * layer.heads,), parts, out, splits, layer.head_dim, block)
    return out


def _tile(batch: int, length: int, page: int, is_long: bool) -> tuple[bool, int, int, int]:
    """Whether to group heads, the cached keys in each turn of the loop, splits, and warps."""
    if page <= 16:
        return (False, 16 if batch <= 32 else 4, 1, 1) if length == 1 else (True, 16, 1, 4)
    if length > 1:
        return True, 32, 1, 8 if length > 16 else 4
    if is_long and batch <= 32:
        return (True, 64, 16, 4) if batch <= 4 else (True, 16, 8, 1)
    if batch <= 32:
        return batch > 8, 64, 1, 4
    return True, 16, 1, 1


@triton.jit
def _locate(
    table: tl.tensor,
    table_stride: int,
    slot: tl.tensor,
    kv_head: tl.tensor,
    positions: tl.tensor,
    ok: tl.tensor,
    KV_HEADS: tl.constexpr,
    PAGE: tl.constexpr,
    DIM: tl.constexpr,
) -> tl.tensor:
    """Where this program's keys lie in the cache, as a column of offsets."""
    page = slot
    if table is not None:
        page = tl.load(table + slot * table_stride + positions // PAGE, ok, 0)
    head = page.to(tl.int64) * 2 * KV_HEADS + kv_head
    return ((head * PAGE + positions % PAGE) * DIM)[:, None]


@triton.jit(do_not_specialize=["spans", "span_stride", "length", "window", "is_first"])
def _attend(
    qkv: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    pages: tl.tensor,
    table: tl.tensor,
    rope: tl.tensor,
    q_norm: tl.tensor,
    k_norm: tl.tensor,
    spans: tl.tensor,
    span_stride: int,
    table_stride: int,
    length: int,
    window: int,
    is_first: int,
    eps: float,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    IS_GATED: tl.constexpr,
    PAGE: tl.constexpr,
    STEPS: tl.constexpr,
    FRESH: tl.constexpr,
    MEMBERS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    SPLITS: tl.constexpr,
    BLOCK_D: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    GATES: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    WIDTH: tl.constexpr = GATES + (HEADS if IS_GATED else 0)
    VALUES: tl.constexpr = KV_HEADS * PAGE * DIM
    # The first layer holds back every later kernel until all earlier work has finished. So the
    # other layers can read their span and cache before their inputs are ready.
    if is_first:
        wait_for_inputs(OVERLAP)
    start_next_kernel(OVERLAP)

    row, head = tl.program_id(0), tl.program_id(1) * MEMBERS
    first_step, split = tl.program_id(2) // SPLITS * STEPS, tl.program_id(2) % SPLITS
    kv_head = head // (HEADS // KV_HEADS)
    span = spans + row * span_stride
    slot, start, count = tl.load(span), tl.load(span + 1), tl.load(span + 2)
    d = tl.arange(0, BLOCK_D)[None, :]
    member, step = tl.arange(0, QUERIES) // STEPS, first_step + tl.arange(0, QUERIES) % STEPS
    q_ok = ((member < MEMBERS) & (step < count))[:, None] & (d < DIM)
    q_cos, q_sin = rotation(rope, start + step, q_ok, d, DIM)
    own = first_step + STEPS - FRESH + tl.arange(0, FRESH)
    own_ok = ((own >= 0) & (own < count) & (split == 0))[:, None] & (d < DIM)
    is_mine = (own >= first_step) & (own < count)
    cos, sin = rotation(rope, start + own, own_ok, d, DIM)
    oldest = tl.maximum(start + first_step - window + 1, 0) + split * KEYS
    if pages is not None:
        home = _locate(
            table, table_stride, slot, kv_head, start + own, is_mine, KV_HEADS, PAGE, DIM
        )
        cached = oldest + tl.arange(0, KEYS)
        at = _locate(
            table, table_stride, slot, kv_head, cached, cached < start, KV_HEADS, PAGE, DIM
        )
        ok = (cached < start)[:, None] & (d < DIM)
        next_k, next_v = tl.load(pages + at + d, ok, 0.0), tl.load(pages + at + VALUES + d, ok, 0.0)
    wait_for_inputs(OVERLAP)

    qkv += row * length * WIDTH
    q_heads = (head + member) * DIM
    q = load_rotated(qkv + step * WIDTH + q_heads, q_ok, d, q_cos, q_sin, q_norm, eps, DIM)
    new_keys = qkv + (HEADS + kv_head) * DIM
    k = load_rotated(new_keys + own * WIDTH, own_ok, d, cos, sin, k_norm, eps, DIM)
    v = tl.load(new_keys + own[:, None] * WIDTH + KV_HEADS * DIM + d, own_ok, 0.0)
    if pages is not None:
        tl.store(pages + home + d, k, own_ok & is_mine[:, None])
        tl.store(pages + home + VALUES + d, v, own_ok & is_mine[:, None])

    is_real = (member < MEMBERS) & (step < length)
    if IS_GATED:
        gate = tl.load(qkv + step * WIDTH + GATES + head + member, is_real, 0.0).to(tl.float32)

    mixed = tl.zeros((QUERIES, BLOCK_D), tl.float32)
    if STEPS == 1:
        top = tl.sum(q.to(tl.float32) * k.to(tl.float32), 1) * DIM**-0.5
        top = tl.where(split == 0, top, HIDDEN)
        total = tl.full((QUERIES,), 1.0, tl.float32)
        mixed += v.to(tl.float32)
    else:
        top, total = tl.full((QUERIES,), HIDDEN, tl.float32), tl.zeros((QUERIES,), tl.float32)
        # Other programs store the earlier new steps, so derive those again rather than wait.
        while tl.max(own) >= tl.maximum(oldest - start, 0):
            age = step[:, None] - own[None, :]
            visible = (age >= 0) & (age < window) & (own >= 0)[None, :]
            top, total, mixed = accumulate(q, k, v, visible, top, total, mixed, DIM)
            own -= FRESH
            own_ok = ((own >= 0) & (own < count))[:, None] & (d < DIM)
            cos, sin = rotation(rope, start + own, own_ok, d, DIM)
            k = load_rotated(new_keys + own * WIDTH, own_ok, d, cos, sin, k_norm, eps, DIM)
            v = tl.load(new_keys + own[:, None] * WIDTH + KV_HEADS * DIM + d, own_ok, 0.0)

    if pages is not None:
        while oldest < start:
            old_k, old_v = next_k, next_v
            seen = (cached < start)[None, :] & (start + step[:, None] - cached[None, :] < window)
            oldest, cached = oldest + KEYS * SPLITS, cached + KEYS * SPLITS
            at = _locate(
                table, table_stride, slot, kv_head, cached, cached < start, KV_HEADS, PAGE, DIM
            )
            ok = (cached < start)[:, None] & (d < DIM)
            next_k = tl.load(pages + at + d, ok, 0.0)
            next_v = tl.load(pages + at + VALUES + d, ok, 0.0)
            top, total, mixed = accumulate(q, old_k, old_v, seen, top, total, mixed, DIM)

    mixed *= ((tl.sigmoid(gate) if IS_GATED else 1.0) / total)[:, None]
    if SPLITS == 1:
        targets = out + (row * length + step) * HEADS * DIM + q_heads
    else:
        targets = parts + ((row * HEADS + head + member) * SPLITS + split) * (DIM + 16)
        tl.store(targets + DIM, top + tl.log(total), is_real)
    tl.store(targets[:, None] + d, mixed, is_real[:, None] & (d < DIM))


@triton.jit
def _merge(
    parts: tl.tensor,
    out: tl.tensor,
    SPLITS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_D: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    part = parts + (tl.program_id(0) * SPLITS + tl.arange(0, SPLITS)[:, None]) * (DIM + 16)
    d = tl.arange(0, BLOCK_D)
    wait_for_inputs(OVERLAP)
    logs, mixed = tl.load(part + DIM), tl.load(part + d[None, :], d[None, :] < DIM, 0.0)
    weights = tl.exp(logs - tl.max(logs))
    tl.store(
        out + tl.program_id(0) * DIM + d, tl.sum(weights * mixed, 0) / tl.sum(weights), d < DIM
    )
