"""Sampling and the next step's embedding as one kernel, with exact top-k and top-p and no sort."""

import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels import ops, reference
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.ops import Draw, Span

SEED_LOW, SEED_HIGH, STEP, BANNED, TOP_K, TEMPERATURE, TOP_P, PENALTY = (
    tl.constexpr(column.value) for column in Draw
)
GOLDEN, MIX_A, MIX_B = (
    tl.constexpr(value % 2**64) for value in (reference.GOLDEN, reference.MIX_A, reference.MIX_B)
)
SALTS = tl.constexpr(reference.SALTS)
NO_TOKEN = tl.constexpr(ops.NO_TOKEN)
INFINITY = tl.constexpr(float("inf"))


def sample(
    logits: Tensor,
    draws: Tensor,
    salt: int,
    tokens: Tensor,
    table: Tensor,
    *,
    seen: Tensor | None = None,
    span: Span | None = None,
) -> Tensor:
    (batch, vocabulary), width = logits.shape, table.shape[1]
    out = table.new_empty(batch, width)
    launch(
        _sample,
        (batch,),
        logits.contiguous(),
        table,
        out,
        seen,
        span.rows if span else None,
        span.rows.stride(0) if span else 0,
        draws,
        draws.stride(0),
        tokens,
        tokens.stride(0),
        salt,
        VOCABULARY=vocabulary,
        WIDTH=width,
        BLOCK_V=triton.next_power_of_2(vocabulary),
        BLOCK_W=triton.next_power_of_2(width),
        num_warps=8,
    )
    return out


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 30)) * MIX_A
    x = (x ^ (x >> 27)) * MIX_B
    return x ^ (x >> 31)


@triton.jit
def _gumbel(draw: tl.tensor, salt: tl.tensor, ids: tl.tensor) -> tl.tensor:
    seed = (tl.load(draw + SEED_HIGH).to(tl.int64) << 32) + tl.load(draw + SEED_LOW)
    counter = (tl.load(draw + STEP) * SALTS + salt).to(tl.uint64)
    key = _mix(seed.to(tl.uint64, bitcast=True) + counter * GOLDEN)
    bits = (_mix(key + ids.to(tl.uint64) * GOLDEN) >> 41).to(tl.int32)
    return -tl.log(-tl.log((bits.to(tl.float32) + 0.5) * 2.0**-23))


@triton.jit
def _in_top_k(scaled: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Bisect on each logit's distance from the top, whose bits order as its value does."""
    distance = tl.abs(scaled).to(tl.int32, bitcast=True)
    limit = 0
    for bit in range(30, -1, -1):
        trial = limit + (1 << bit)
        limit = tl.where(tl.sum((distance < trial).to(tl.int32)) < k, trial, limit)
    return distance <= limit


@triton.jit(
    do_not_specialize=[
        *("spans", "span_stride", "draws", "draw_stride", "tokens", "token_stride", "salt")
    ]
)
def _sample(
    all_logits: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    seen: tl.tensor,
    spans: tl.tensor,
    span_stride: int,
    draws: tl.tensor,
    draw_stride: int,
    tokens: tl.tensor,
    token_stride: int,
    salt: int,
    VOCABULARY: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_V: tl.constexpr,
    BLOCK_W: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    row, ids = tl.program_id(0), tl.arange(0, BLOCK_V)
    draw, ok = draws + row * draw_stride, ids < VOCABULARY
    wait_for_inputs(OVERLAP)

    logits = tl.load(all_logits + row * VOCABULARY + ids, ok, -INFINITY).to(tl.float32)
    temperature = tl.load(draw + TEMPERATURE).to(tl.float32, bitcast=True)
    top_k, top_p = tl.load(draw + TOP_K), tl.load(draw + TOP_P).to(tl.float32, bitcast=True)
    top_k = tl.maximum(top_k, 1)
    if seen is not None:
        seen += tl.load(spans + row * span_stride) * VOCABULARY + ids
        history = tl.load(seen, ok & (tl.load(draw + STEP) > 0), 0) != 0
        penalty = tl.load(draw + PENALTY).to(tl.float32, bitcast=True)
        logits = tl.where(history, tl.where(logits > 0, logits / penalty, logits * penalty), logits)
    logits = tl.where(ids == tl.load(draw + BANNED), -INFINITY, logits)
    noise = tl.where(temperature > 0, _gumbel(draw, salt, ids), 0.0)

    top = tl.max(tl.where(logits == logits, logits, INFINITY))
    is_finite = tl.abs(top) < INFINITY
    scaled = (logits - top) / tl.where(temperature > 0, temperature, 1.0)
    weights, budget = tl.exp(scaled), INFINITY
    if top_p < 1:
        budget = top_p * tl.sum(tl.where(_in_top_k(scaled, top_k), weights, 0.0))

    # The best noisy score among the allowed tokens is a draw from them. Take the best of all;
    # while too much ranks above it, drop it and all below it, and take the best again.
    token, floor, is_rejected = 0, -INFINITY, is_finite
    while is_rejected:
        token = tl.argmax(tl.where(scaled > floor, scaled + noise, -INFINITY), 0)
        floor = tl.max(tl.where(ids == token, scaled, -INFINITY))
        is_rejected = tl.sum((scaled > floor).to(tl.int32)) >= top_k
        if top_p < 1:
            is_rejected |= tl.sum(tl.where(scaled > floor, weights, 0.0)) >= budget
        is_rejected &= floor < 0

    tl.store(tokens + row * token_stride, tl.where(is_finite, token, NO_TOKEN))
    if seen is not None:
        tl.store(seen, history | (ids == token), ok)
    column = tl.arange(0, BLOCK_W)
    embedding = tl.load(table + token * WIDTH + column, column < WIDTH)
    tl.store(out + row * WIDTH + column, embedding, column < WIDTH)
