"""Sampling and the next step's embedding as one kernel, with exact top-k and top-p and no sort."""

import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels import ops, reference
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.ops import Draw

SEED_LOW, SEED_HIGH, STEP, BANNED, TOP_K, TEMPERATURE, TOP_P, PENALTY, WINDOW = (
    tl.constexpr(column.value) for column in Draw
)
GOLDEN, MIX_A, MIX_B = (
    tl.constexpr(value % 2**64) for value in (reference.GOLDEN, reference.MIX_A, reference.MIX_B)
)
SALTS = tl.constexpr(reference.SALTS)
NO_TOKEN = tl.constexpr(ops.NO_TOKEN)
INFINITY = tl.constexpr(float("inf"))
MAX_BLOCK = 8192  # A vocabulary up to this stays in registers; a longer one is read for each pass.


def sample(
    logits: Tensor,
    draws: Tensor,
    salt: int,
    tokens: Tensor,
    table: Tensor | None = None,
    *,
    seen: Tensor | None = None,
    owners: Tensor | None = None,
) -> Tensor:
    (batch, vocabulary), width = logits.shape, 1 if table is None else table.shape[1]
    out = tokens if table is None else table.new_empty(batch, width)
    block = min(MAX_BLOCK, triton.next_power_of_2(vocabulary))
    launch(
        _sample,
        (batch,),
        logits.contiguous(),
        table,
        out,
        seen,
        owners,
        0 if owners is None else owners.stride(0),
        draws,
        draws.stride(0),
        tokens,
        tokens.stride(0),
        salt,
        VOCABULARY=vocabulary,
        WIDTH=width,
        BLOCK_V=block,
        BLOCK_W=triton.next_power_of_2(width),
        num_warps=8 if block < MAX_BLOCK else 32,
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
def _load(
    source: tl.tensor, seen: tl.tensor, draw: tl.tensor, ids: tl.tensor, VOCABULARY: tl.constexpr
) -> tl.tensor:
    """Logits, after the penalty and the ban."""
    logits = tl.load(source + ids, ids < VOCABULARY, -INFINITY).to(tl.float32)
    if seen is not None:
        penalty = tl.load(draw + PENALTY).to(tl.float32, bitcast=True)
        penalised = tl.where(logits > 0, logits / penalty, logits * penalty)
        oldest = tl.maximum(tl.load(draw + STEP) - tl.load(draw + WINDOW), 0)
        logits = tl.where(tl.load(seen + ids, ids < VOCABULARY, 0) > oldest, penalised, logits)
    return tl.where(ids == tl.load(draw + BANNED), -INFINITY, logits)


@triton.jit(
    do_not_specialize=[
        "owners",
        "owner_stride",
        "draws",
        "draw_stride",
        "tokens",
        "token_stride",
        "salt",
    ]
)
def _sample(
    all_logits: tl.tensor,
    table: tl.tensor,
    out: tl.tensor,
    seen: tl.tensor,
    owners: tl.tensor,
    owner_stride: int,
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
    IS_LONG: tl.constexpr = VOCABULARY > BLOCK_V
    row, ids = tl.program_id(0), tl.arange(0, BLOCK_V)
    draw, source = draws + row * draw_stride, all_logits + row * VOCABULARY
    noise = _gumbel(draw, salt, ids)  # No kernel of ours writes the draws.
    temperature = tl.load(draw + TEMPERATURE).to(tl.float32, bitcast=True)
    sharpness = 1 / tl.where(temperature > 0, temperature, 1.0)
    top_k = tl.maximum(tl.load(draw + TOP_K), 1)
    top_p = tl.load(draw + TOP_P).to(tl.float32, bitcast=True)
    wait_for_inputs(OVERLAP)

    if seen is not None:
        seen += tl.load(owners + row * owner_stride) * VOCABULARY
    held = _load(source, seen, draw, ids, VOCABULARY)

    top = -INFINITY
    for at in range(0, VOCABULARY, BLOCK_V):
        x = _load(source, seen, draw, at + ids, VOCABULARY) if IS_LONG else held
        top = tl.maximum(top, tl.max(tl.where(x == x, x, INFINITY)))
    is_finite = tl.abs(top) < INFINITY

    budget = INFINITY
    if top_p < 1:
        # Top-p is a share of the top k. Bisect for the k-th logit's distance from the top,
        # whose bits order as its value does.
        limit, bit = tl.where(top_k < VOCABULARY, 0, 2**31 - 1), 1 << 30
        while (bit > 0) & (top_k < VOCABULARY):
            nearer = 0
            for at in range(0, VOCABULARY, BLOCK_V):
                x = _load(source, seen, draw, at + ids, VOCABULARY) if IS_LONG else held
                nearer += tl.sum(((top - x).to(tl.int32, bitcast=True) < limit + bit).to(tl.int32))
            limit, bit = tl.where(nearer < top_k, limit + bit, limit), bit >> 1
        budget = 0.0
        for at in range(0, VOCABULARY, BLOCK_V):
            x = _load(source, seen, draw, at + ids, VOCABULARY) if IS_LONG else held
            is_kept = (top - x).to(tl.int32, bitcast=True) <= limit
            budget += top_p * tl.sum(tl.where(is_kept, tl.exp((x - top) * sharpness), 0.0))

    # The best noisy score among the allowed tokens is a draw from them. Take the best of all;
    # while too much ranks above it, drop it and all below it, and take the best again.
    token, floor, is_rejected = 0, -INFINITY, is_finite
    while is_rejected:
        best, chosen = -INFINITY, top
        for at in range(0, VOCABULARY, BLOCK_V):
            x = _load(source, seen, draw, at + ids, VOCABULARY) if IS_LONG else held
            jitter = _gumbel(draw, salt, at + ids) if IS_LONG else noise
            scores = (x - top) * sharpness + tl.where(temperature > 0, jitter, 0.0)
            score, index = tl.max(tl.where(x > floor, scores, -INFINITY), 0, return_indices=True)
            if score > best:
                best, token, chosen = (
                    score,
                    at + index,
                    tl.max(tl.where(ids == index, x, -INFINITY)),
                )
        floor, count, mass = chosen, 0, 0.0
        for at in range(0, VOCABULARY, BLOCK_V):
            x = _load(source, seen, draw, at + ids, VOCABULARY) if IS_LONG else held
            count += tl.sum((x > floor).to(tl.int32))
            if top_p < 1:
                mass += tl.sum(tl.where(x > floor, tl.exp((x - top) * sharpness), 0.0))
        is_rejected = ((count >= top_k) | (mass >= budget)) & (floor < top)

    tl.store(tokens + row * token_stride, tl.where(is_finite, token, NO_TOKEN))
    if table is not None:
        column = tl.arange(0, BLOCK_W)
        embedding = tl.load(table + token * WIDTH + column, column < WIDTH)
        tl.store(out + row * WIDTH + column, embedding, column < WIDTH)
