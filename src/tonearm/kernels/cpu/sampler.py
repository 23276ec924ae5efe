"""Sampling and the next step's embedding, with exact top-k and top-p and no sort."""

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from torch import Tensor

from tonearm.kernels import reference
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
)
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.cpu.maths import exp, largest
from tonearm.kernels.ops import NO_TOKEN, Draw

SEED_LOW, SEED_HIGH, STEP, BANNED, TOP_K, TEMPERATURE, TOP_P, PENALTY, WINDOW = map(int, Draw)
GOLDEN, MIX_A, MIX_B = (
    u64(n % 2**64) for n in (reference.GOLDEN, reference.MIX_A, reference.MIX_B)
)
SALTS = reference.SALTS
INFINITY_BITS = 0x7F800000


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
    batch, vocabulary = logits.shape
    out = tokens if table is None else table.new_empty(batch, table.shape[1])
    owners = None if owners is None else owners.int()
    launch(
        _sample,
        batch,
        *(logits.contiguous(), logits.new_empty(batch, 2, vocabulary), vocabulary),
        *(draws, draws.stride(0), salt, tokens, tokens.stride(0)),
        *(seen, owners, 0 if owners is None else owners.stride(0)),
        *(() if table is None else (table, out, table.shape[1] * table.itemsize)),
    )
    return out


@helper
def _mix(x: u64) -> u64:
    x = (x ^ (x >> u64(30))) * MIX_A
    x = (x ^ (x >> u64(27))) * MIX_B
    return x ^ (x >> u64(31))


@helper
def _mass(distances: Floats, weights: Floats, count: int, limit: Real) -> Real:
    total = f32(0)
    for k in range(count):
        weight = weights[k]
        total += weight if distances[k] < limit else f32(0)
    return total


@helper
def _farthest(distances: Floats, weights: Floats, count: int, budget: Real) -> Real:
    """The greatest distance that has less than the budget nearer than it, a bit at a time."""
    limit = 0
    for bit in range(30, -1, -1):
        trial = limit + (1 << bit)
        if trial <= INFINITY_BITS and _mass(distances, weights, count, from_bits(trial)) < budget:
            limit = trial
    return from_bits(limit)


@helper
def _draw(distances: Floats, weights: Floats, count: int, draw: Ints, salt: int) -> int:
    """From each logit's distance below the top, over the temperature."""
    limit, top_p = f32(np.inf), from_bits(draw[TOP_P])
    if draw[TOP_K] < count:
        for k in range(count):
            weights[k] = 1
        limit = _farthest(distances, weights, count, f32(max(draw[TOP_K], 1)))
    if top_p < 1:
        for k in range(count):
            weights[k] = exp(-distances[k]) if distances[k] <= limit else f32(0)
        budget = top_p * _mass(distances, weights, count, f32(np.inf))
        limit = min(limit, _farthest(distances, weights, count, budget))
    seed = u64((np.int64(draw[SEED_HIGH]) << 32) + draw[SEED_LOW])
    key, token, best = _mix(seed + u64(draw[STEP] * SALTS + salt) * GOLDEN), 0, f32(-np.inf)
    for k in range(count):
        if distances[k] <= limit:
            uniform = (f32(_mix(key + u64(k) * GOLDEN) >> u64(41)) + f32(0.5)) * f32(2**-23)
            # The noise is below 1 / (1 - uniform)'s log, so most tokens lose without their logs.
            if exp(-distances[k] - best) >= f32(0.99) * (f32(1) - uniform):
                score = -distances[k] - np.log(-np.log(uniform))
                token, best = (k, score) if score > best else (token, best)
    return token


@kernel
def _sample(
    row: int,
    logits: Floats,
    room: Floats,
    count: int,
    draws: Ints,
    draw_stride: int,
    salt: int,
    tokens: Ints,
    token_stride: int,
    seen: Ints,
    owners: Ints,
    owner_stride: int,
    table: Bytes,
    out: Bytes,
    size: int,
) -> None:
    draw, x = at(draws, row * draw_stride), at(room, 2 * row * count)
    for k in range(count):
        x[k] = logits[row * count + k]
    if address(seen):
        history, penalty = at(seen, owners[row * owner_stride] * count), from_bits(draw[PENALTY])
        oldest = max(draw[STEP] - draw[WINDOW], 0)
        for k in range(count):
            penalised = x[k] / penalty if x[k] > 0 else x[k] * penalty
            x[k] = penalised if history[k] > oldest else x[k]
    if 0 <= draw[BANNED] < count:
        x[draw[BANNED]] = -np.inf

    token, top, temperature = 0, largest(x, count), from_bits(draw[TEMPERATURE])
    if np.isfinite(top) and temperature > 0:
        for k in range(count):
            x[k] = (top - x[k]) / temperature
        token = _draw(x, at(x, count), count, draw, salt)
    elif np.isfinite(top):
        while x[token] < top:
            token += 1
    tokens[row * token_stride] = token if np.isfinite(top) else NO_TOKEN
    for k in range(size):
        out[row * size + k] = table[token * size + k]
