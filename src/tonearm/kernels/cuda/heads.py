"""What the attention kernels share: head norms with RoPE, and a running softmax."""

import triton
import triton.language as tl

HIDDEN = tl.constexpr(-1e30)  # A finite mask value keeps rows that see nothing free of NaN.


@triton.jit
def rotation(
    rope: tl.tensor, positions: tl.tensor, ok: tl.tensor, d: tl.tensor, DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    at = rope + positions[:, None] * DIM + d % (DIM // 2)
    sin = tl.load(at + DIM // 2, ok, 0.0)
    return tl.load(at, ok, 0.0), tl.where(d < DIM // 2, -sin, sin)


@triton.jit
def load_rotated(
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
def accumulate(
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
