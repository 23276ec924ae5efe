"""Head norms, RoPE, the cache update and attention as one kernel, for prefill and decode.

In a batch, a program serves every query head of one KV head, so it reads that head once, on
tensor cores. A few streams are bound by latency instead, and take a program for each query head.
"""

import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.ops import Attention, Cache, Span

HIDDEN = tl.constexpr(-1e30)  # A finite mask value keeps rows that see nothing free of NaN.


def attend(qkv: Tensor, layer: Attention, cache: Cache | None, span: Span) -> Tensor:
    batch, length, _ = qkv.shape
    out = qkv.new_empty(batch, length, layer.heads * layer.head_dim)
    table = cache.table if cache else None
    page = cache.pages.shape[3] if cache else 16
    steps = 1 if length == 1 else 16
    is_grouped, keys, warps = _tile(batch, length, page if table is None else None)
    members = layer.heads // layer.kv_heads if is_grouped else 1
    launch(
        _attend,
        (batch, layer.heads // members, triton.cdiv(length, steps)),
        qkv.contiguous(),
        out,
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
        PAGE=page,
        STEPS=steps,
        MEMBERS=members,
        QUERIES=max(16, triton.next_power_of_2(steps * members)) if is_grouped else 1,
        KEYS=keys,
        BLOCK_D=max(16, triton.next_power_of_2(layer.head_dim)),
        num_warps=warps,
        num_stages=1,
    )
    return out


def _tile(batch: int, length: int, ring: int | None) -> tuple[bool, int, int]:
    """Whether to group heads, the cached keys in each turn of the loop, and warps."""
    if ring and ring <= 16:
        return (False, 16, 1) if length == 1 else (True, 16, 4)
    if length > 1:
        return True, 32, 4
    return (False, 64, 4) if batch <= 8 else (True, 16, 1)


@triton.jit
def _rotation(
    rope: tl.tensor, positions: tl.tensor, ok: tl.tensor, d: tl.tensor, DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    at = rope + positions[:, None] * DIM + d % (DIM // 2)
    sin = tl.load(at + DIM // 2, ok, 0.0)
    return tl.load(at, ok, 0.0), tl.where(d < DIM // 2, -sin, sin)


@triton.jit
def _load_rotated(
    heads: tl.tensor,
    ok: tl.tensor,
    d: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    norm_weight: tl.tensor,
    eps: float,
    DIM: tl.constexpr,
) -> tl.tensor:
    partner = (d + DIM // 2) % DIM
    x = tl.load(heads[:, None] + d, ok, 0.0).to(tl.float32)
    y = tl.load(heads[:, None] + partner, ok, 0.0).to(tl.float32)
    if norm_weight is not None:
        cos *= tl.load(norm_weight + d, d < DIM, 0.0).to(tl.float32)
        sin *= tl.load(norm_weight + partner).to(tl.float32)
        scale = tl.rsqrt(tl.sum(x * x, 1) / DIM + eps)[:, None]
        x, y = x * scale, y * scale
    return (x * cos + y * sin).to(heads.dtype.element_ty)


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


@triton.jit
def _accumulate(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    visible: tl.tensor,
    top: tl.tensor,
    total: tl.tensor,
    mixed: tl.tensor,
    DIM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """One turn of a running softmax."""
    if q.shape[0] == 1:
        scores = tl.sum(q.to(tl.float32) * k.to(tl.float32), 1)[None, :]
    else:
        scores = tl.dot(q, tl.trans(k))
    scores = tl.where(visible, scores * DIM**-0.5, HIDDEN)
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights = tl.where(visible, tl.exp(scores - new_top[:, None]), 0.0)
    decay = tl.exp(top - new_top)
    mixed *= decay[:, None]
    if q.shape[0] == 1:
        mixed += tl.sum(tl.trans(weights) * v.to(tl.float32), 0)[None, :]
    else:
        mixed = tl.dot(weights.to(v.dtype), v, mixed)
    return new_top, total * decay + tl.sum(weights, 1), mixed


@triton.jit(do_not_specialize=["spans", "span_stride", "length", "window", "is_first"])
def _attend(
    qkv: tl.tensor,
    out: tl.tensor,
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
    PAGE: tl.constexpr,
    STEPS: tl.constexpr,
    MEMBERS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    BLOCK_D: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    VALUES: tl.constexpr = KV_HEADS * PAGE * DIM
    # The first layer holds back every later kernel until all earlier work has finished. So the
    # other layers can read their span and cache before their inputs are ready.
    if is_first:
        wait_for_inputs(OVERLAP)
    start_next_kernel(OVERLAP)

    row, head, first_step = tl.program_id(0), tl.program_id(1) * MEMBERS, tl.program_id(2) * STEPS
    kv_head = head // (HEADS // KV_HEADS)
    span = spans + row * span_stride
    slot, start, count = tl.load(span), tl.load(span + 1), tl.load(span + 2)
    d = tl.arange(0, BLOCK_D)[None, :]
    member, step = tl.arange(0, QUERIES) // STEPS, first_step + tl.arange(0, QUERIES) % STEPS
    q_ok = ((member < MEMBERS) & (step < count))[:, None] & (d < DIM)
    q_cos, q_sin = _rotation(rope, start + step, q_ok, d, DIM)
    own = first_step + tl.arange(0, STEPS)
    own_ok = (own < count)[:, None] & (d < DIM)
    cos, sin = _rotation(rope, start + own, own_ok, d, DIM)
    oldest = tl.maximum(start + first_step - window + 1, 0)
    if pages is not None:
        home = _locate(
            table, table_stride, slot, kv_head, start + own, own < count, KV_HEADS, PAGE, DIM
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
    q = _load_rotated(qkv + step * WIDTH + q_heads, q_ok, d, q_cos, q_sin, q_norm, eps, DIM)
    new_keys = qkv + (HEADS + kv_head) * DIM
    k = _load_rotated(new_keys + own * WIDTH, own_ok, d, cos, sin, k_norm, eps, DIM)
    v = tl.load(new_keys + own[:, None] * WIDTH + KV_HEADS * DIM + d, own_ok, 0.0)
    if pages is not None:
        tl.store(pages + home + d, k, own_ok)
        tl.store(pages + home + VALUES + d, v, own_ok)

    mixed = tl.zeros((QUERIES, BLOCK_D), tl.float32)
    if STEPS == 1:
        top = tl.sum(q.to(tl.float32) * k.to(tl.float32), 1) * DIM**-0.5
        total = tl.full((QUERIES,), 1.0, tl.float32)
        mixed += v.to(tl.float32)
    else:
        top, total = tl.full((QUERIES,), HIDDEN, tl.float32), tl.zeros((QUERIES,), tl.float32)
        # Other programs store the earlier new steps, so derive those again rather than wait.
        while tl.max(own) >= tl.maximum(oldest - start, 0):
            age = step[:, None] - own[None, :]
            visible = (age >= 0) & (age < window)
            top, total, mixed = _accumulate(q, k, v, visible, top, total, mixed, DIM)
            own -= STEPS
            own_ok = ((own >= 0) & (own < count))[:, None] & (d < DIM)
            cos, sin = _rotation(rope, start + own, own_ok, d, DIM)
            k = _load_rotated(new_keys + own * WIDTH, own_ok, d, cos, sin, k_norm, eps, DIM)
            v = tl.load(new_keys + own[:, None] * WIDTH + KV_HEADS * DIM + d, own_ok, 0.0)

    if pages is not None:
        while oldest < start:
            old_k, old_v = next_k, next_v
            seen = (cached < start)[None, :] & (start + step[:, None] - cached[None, :] < window)
            oldest, cached = oldest + KEYS, cached + KEYS
            at = _locate(
                table, table_stride, slot, kv_head, cached, cached < start, KV_HEADS, PAGE, DIM
            )
            ok = (cached < start)[:, None] & (d < DIM)
            next_k = tl.load(pages + at + d, ok, 0.0)
            next_v = tl.load(pages + at + VALUES + d, ok, 0.0)
            top, total, mixed = _accumulate(q, old_k, old_v, seen, top, total, mixed, DIM)

    targets = out + ((row * length + step) * HEADS * DIM + q_heads)[:, None] + d
    tl.store(
        targets, mixed / total[:, None], ((member < MEMBERS) & (step < length))[:, None] & (d < DIM)
    )
