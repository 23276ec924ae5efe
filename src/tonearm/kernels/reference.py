"""Each op in plain PyTorch: the definition, and the back end for devices without our kernels."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import (
    ADAIN_EPS,
    NO_TOKEN,
    Activation,
    Attention,
    Cache,
    Conv,
    Draw,
    Linear,
    Norm,
    Packing,
    ResidualUnit,
    Snake,
    Span,
    StyledUnit,
)

# SplitMix64's constants, as signed integers.
GOLDEN = 0x9E3779B97F4A7C15 - 2**64
MIX_A = 0xBF58476D1CE4E5B9 - 2**64
MIX_B = 0x94D049BB133111EB - 2**64
SALTS = 256  # Draws that one step can make.


def context_bucket(context: int) -> int:
    """The `Span.context` to capture a graph with. Here it is how much of the cache is read."""
    return max(256, 1 << (context - 1).bit_length())


def norm(x: Tensor, norm: Norm, residual: Tensor | None = None) -> Tensor:
    if norm.is_centred:
        y = F.layer_norm(x, x.shape[-1:], norm.weight, norm.bias, norm.eps)
    else:
        y = F.rms_norm(x, x.shape[-1:], norm.weight, norm.eps)
        y = y if norm.bias is None else y + norm.bias
    return y if residual is None else residual + y


_normalise = norm


def linear(
    x: Tensor,
    layer: Linear,
    *,
    norm: Norm | None = None,
    activation: Activation | None = None,
    residual: Tensor | None = None,
    gate: Tensor | None = None,
    is_batch_invariant: bool = False,
) -> Tensor:
    """residual + gate * activation(layer(norm(x))). A back end may overwrite `residual`.

    If `is_batch_invariant`, our kernels round a row the same however many others there are.
    """
    y = F.linear(_normalise(x, norm) if norm else x, layer.weight.to(x.dtype), layer.bias)
    if activation == "swiglu":
        switch, value = y.chunk(2, -1)
        y = F.silu(switch) * value
    elif activation == "silu":
        y = F.silu(y)
    elif activation:
        y = F.gelu(y, approximate="tanh" if activation == "gelu_tanh" else "none")
    y = y if gate is None else gate * y
    return y if residual is None else residual + y


def rotate(x: Tensor, norm: Norm | None, rope: Tensor | None) -> Tensor:
    """Norm each head of [batch, steps, heads, head_dim], and turn it by its step's angles."""
    if rope is None:
        return _normalise(x, norm) if norm else x
    return _rotate(x, norm, rope[: x.shape[1], None])


def mix(
    q: Tensor, k: Tensor, v: Tensor, window: int | None = None, gates: Tensor | None = None
) -> Tensor:
    """Attention in both directions, from heads shaped as `rotate` takes them, with no cache."""
    visible = None
    if window:
        visible = q.new_ones(q.shape[1], k.shape[1], dtype=torch.bool)
        visible = visible.tril(window - 1).triu(1 - window)
    group = q.shape[2] // k.shape[2]
    # Without `enable_gqa`, PyTorch has a kernel for every type that never holds all the scores.
    q, k, v = (x.transpose(1, 2) for x in (q, *(x.repeat_interleave(group, 2) for x in (k, v))))
    return _gate(F.scaled_dot_product_attention(q, k, v, visible), gates)


def mix_packed(
    q: Tensor, k: Tensor, v: Tensor, packing: Packing, mix: Callable[..., Tensor] = mix
) -> Tensor:
    """`mix` within each sequence."""
    out = q.new_zeros(q.shape).flatten(2)
    for steps in packing.slices():
        out[:, steps] = mix(q[:, steps], k[:, steps], v[:, steps])
    return out


def recall(q: Tensor, memory: Tensor, owners: Tensor) -> Tensor:
    """`mix` over each row's owner's part of [slots, 2, kv_heads, positions, head_dim]."""
    k, v = memory[owners].to(q.dtype).permute(1, 0, 3, 2, 4)
    return mix(q, k, v)


def _gate(mixed: Tensor, gates: Tensor | None) -> Tensor:
    mixed = mixed.transpose(1, 2)
    return (mixed if gates is None else mixed * gates.sigmoid()[..., None]).flatten(2)


def attend(qkv: Tensor, layer: Attention, cache: Cache | None, span: Span) -> Tensor:
    """Norm and rotate q and k, attend causally over the cache and the new steps, and store them."""
    q, k, v, gates = layer.split(qkv)
    steps = torch.arange(qkv.shape[1], device=qkv.device)
    positions = (span.starts[:, None] + steps).clamp(max=len(layer.rope) - 1)
    angles = layer.rope[positions][:, :, None]
    q, k = _rotate(q, layer.q_norm, angles), _rotate(k, layer.k_norm, angles)
    entries = torch.stack([k, v], dim=2)
    key_positions = positions
    if cache:
        reach = min(span.context, layer.window - 1) if layer.window else span.context
        earlier = span.starts[:, None] + torch.arange(-reach, 0, device=qkv.device)
        page, offset = _locate(cache, span, earlier.clamp(min=0))
        # Masking scores is not enough: a page's last owner may have left NaN in it.
        stored = cache.pages[page, :, :, offset].where((earlier >= 0)[..., None, None, None], 0)
        page, offset = _locate(cache, span, positions)
        entries = entries.to(cache.pages.dtype)  # So that a step sees what later ones will.
        cache.pages[page.where(steps < span.counts[:, None], 0), :, :, offset] = entries
        entries, key_positions = torch.cat([stored, entries], 1), torch.cat([earlier, positions], 1)
    age = positions[:, :, None] - key_positions[:, None]
    visible = (age >= 0) & (key_positions[:, None] >= 0)
    if layer.window:
        visible &= age < layer.window
    keys, values = entries.to(q.dtype).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(
        q.transpose(1, 2), keys, values, visible[:, None], enable_gqa=True
    )
    return _gate(mixed, gates)


def _rotate(x: Tensor, head_norm: Norm | None, angles: Tensor) -> Tensor:
    a, b = (norm(x, head_norm) if head_norm else x).chunk(2, -1)
    cos, sin = angles.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def _locate(cache: Cache, span: Span, positions: Tensor) -> tuple[Tensor, Tensor]:
    size = cache.pages.shape[3]
    slots = span.slots[:, None].expand_as(positions)
    page = slots if cache.table is None else cache.table[slots, positions // size]
    return page, positions % size


def short_conv(x: Tensor, kernel: Tensor, tails: Tensor | None, span: Span) -> Tensor:
    """With x as thirds b, c and v: c * (a causal depthwise conv of b * v, by [taps, width])."""
    before, after, values = x.chunk(3, -1)
    gated = before * values
    past = gated.new_zeros(len(x), len(kernel) - 1, kernel.shape[1])
    past = past if tails is None else swap_tail(gated, tails, span)
    windows = torch.cat([past, gated], 1).float().unfold(1, len(kernel), 1)
    return (after * (windows * kernel.T).sum(-1)).to(x.dtype)


def swap_tail(x: Tensor, tails: Tensor, span: Span) -> Tensor:
    """Return the steps that came before `x` in each slot, and keep its last ones for next time."""
    past = tails[span.slots].where(span.starts[:, None, None] > 0, 0)
    ends = span.counts[:, None] * (x.shape[1] // span.length)
    last = ends + torch.arange(past.shape[1], device=x.device)
    tails[span.slots] = torch.cat([past, x], 1).take_along_dim(last[..., None], 1)
    return past


def conv(
    x: Tensor,
    layer: Conv,
    past: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    snake: Snake | None = None,
    keep_sum: bool = True,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Return y = layer(x) + residual, and snake(y). Without `keep_sum`, both are snake(y).

    `past` holds the steps that a causal layer reads before `x`, which are otherwise zeros.
    """
    length = x.shape[1]
    edges = 0, 0, layer.reach, layer.lead
    padded = F.pad(x, edges) if past is None else torch.cat([past, x], 1)
    # One product a tap: cuDNN would round fp32 to TF32, and is very slow on batches in bf16.
    y = x.new_zeros(len(x), length, len(layer.weight), dtype=torch.float32)
    for tap, weight in enumerate(layer.weight.to(torch.float32).chunk(layer.taps, 1)):
        y += padded.narrow(1, tap * layer.dilation, length).float() @ weight.T
    for term in (layer.bias, residual):
        if term is not None:
            y += term
    z = (_snake(y, snake) if snake else y).to(dtype or x.dtype)
    return y.to(z.dtype) if keep_sum else z, z


def _snake(x: Tensor, snake: Snake) -> Tensor:
    grouped = torch.unflatten(x, -1, (-1, len(snake.gain)))
    return (grouped + snake.gain * torch.sin(snake.frequency * grouped).square()).flatten(-2)


def residual_unit(
    x: Tensor,
    z: Tensor,
    unit: ResidualUnit,
    past: Tensor | None,
    snake: Snake,
    keep_sum: bool,
    conv: Callable[..., tuple[Tensor, Tensor]] = conv,
) -> tuple[Tensor, Tensor]:
    """The unit's output and `snake` of it, as `conv` gives them. `z` is the unit's snake of `x`."""
    _, hidden = conv(z, unit.wide, past, snake=unit.inner_snake, keep_sum=False)
    return conv(hidden, unit.narrow, residual=x, snake=snake, keep_sum=keep_sum)


def leaky(x: Tensor, packing: Packing, slope: float) -> Tensor:
    """A leaky ReLU. With a slope of 1 it only clears the gaps."""
    out = torch.zeros_like(x)
    for steps in packing.slices():
        out[:, steps] = F.leaky_relu(x[:, steps], slope)
    return out


def adain(x: Tensor, styles: Tensor, packing: Packing, activation: Snake | float) -> Tensor:
    """Adaptive instance norm, and then a snake or a leaky ReLU of this slope.

    Each channel is normalised over its own sequence, multiplied by 1 + gamma and shifted by beta.
    `styles` is fp32 [sequences, 2 * channels]: gammas, then betas.
    """
    out = torch.zeros_like(x)
    for steps, style in zip(packing.slices(), styles, strict=False):
        own, (gamma, beta) = x[0, steps].float(), style.chunk(2)
        variance, mean = torch.var_mean(own, 0, correction=0)
        y = (own - mean) * torch.rsqrt(variance + ADAIN_EPS) * (1 + gamma) + beta
        if isinstance(activation, Snake):
            out[0, steps] = _snake(y, activation)
        else:
            out[0, steps] = F.leaky_relu(y, activation)
    return out


def styled_unit(
    x: Tensor,
    unit: StyledUnit,
    styles: Tensor,
    packing: Packing,
    adain: Callable[..., Tensor] = adain,
    conv: Callable[..., tuple[Tensor, Tensor]] = conv,
) -> Tensor:
    """`styles` has each conv's in turn. The result's gaps may hold anything."""
    hidden = x
    for index, style in enumerate(styles.chunk(len(unit.convs), 1)):
        is_second = index % 2 == 1
        hidden = adain(hidden, style, packing, unit.snakes[index])
        hidden, _ = conv(hidden, unit.convs[index], residual=x if is_second else None)
        x = hidden if is_second else x
    return x


def lstm(gates: Tensor, recurrent: Tensor, packing: Packing) -> Tensor:
    """The recurrence of an LSTM, forwards and then backwards, as [1, steps, 2 * width].

    `gates` is fp32 [1, steps, 2 * width * 4]: what the inputs and biases add to each cell's
    input, forget, candidate and output gates. `recurrent` is [2, width, width * 4].
    """
    width = recurrent.shape[1]
    out, gates = recurrent.new_zeros(gates.shape[1], 2, width), gates.view(-1, 2, 4 * width)
    for steps in packing.slices():
        for direction, matrix in enumerate(recurrent.float()):
            hidden = cell = gates.new_zeros(width)
            for step in range(steps.start, steps.stop)[:: -1 if direction else 1]:
                sums = gates[step, direction] + hidden @ matrix
                admit, keep, candidate, show = sums.view(width, 4).unbind(1)
                cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
                out[step, direction] = hidden = show.sigmoid() * cell.tanh()
    return out.view(1, -1, 2 * width)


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
    """Draw each row's token into `tokens`, and return their rows of `table` if there is one.

    In order: the penalty, the ban, temperature, top-k (ties stay), top-p (the token that crosses it
    stays). `salt` tells a step's draws apart. `seen[owner, token]` is one more than the last step
    at which the token was drawn, or 0.
    """
    settings, floats = draws.T[..., None], draws.view(torch.float32).T[..., None]
    ids = torch.arange(logits.shape[1], device=logits.device)
    logits = logits.float()
    if seen is not None:
        history = seen[owners] > (settings[Draw.STEP] - settings[Draw.WINDOW]).clamp(min=0)
        penalty = floats[Draw.PENALTY]
        logits = logits.where(~history, torch.where(logits > 0, logits / penalty, logits * penalty))
    logits = logits.masked_fill(ids == settings[Draw.BANNED], -torch.inf)

    is_random = floats[Draw.TEMPERATURE] > 0
    top = logits.amax(1, keepdim=True)
    scaled = (logits - top) / floats[Draw.TEMPERATURE].where(is_random, 1)
    ranked = scaled.sort(descending=True).values
    floor = ranked.gather(1, settings[Draw.TOP_K].clamp(1, len(ids)).long() - 1)
    weights = ranked.exp() * (ranked >= floor)
    is_outside = weights.cumsum(1) - weights >= floats[Draw.TOP_P] * weights.sum(1, keepdim=True)
    is_outside &= (floats[Draw.TOP_P] < 1) & (ranked < 0)
    floor = floor.maximum(ranked.masked_fill(is_outside, torch.inf).amin(1, keepdim=True))

    scores = scaled + _gumbel(settings, salt, ids) * is_random
    token = scores.masked_fill(scaled < floor, -torch.inf).argmax(1)
    tokens.copy_(token.where(top[:, 0].isfinite(), NO_TOKEN))
    return tokens if table is None else table[token]


def _gumbel(settings: Tensor, salt: int, ids: Tensor) -> Tensor:
    """Noise that depends only on a row's seed, its step and the salt."""
    seed = (settings[Draw.SEED_HIGH].long() << 32) + settings[Draw.SEED_LOW]
    uniform = hashed_uniform(seed, settings[Draw.STEP].long() * SALTS + salt, ids)
    return -torch.log(-torch.log(uniform))


def hashed_uniform(seed: Tensor, step: Tensor, places: Tensor) -> Tensor:
    """Noise strictly between 0 and 1 that depends only on these int64s, on any device."""
    key = _mix(seed + step * GOLDEN)
    return (_shift(_mix(key + places * GOLDEN), 41).float() + 0.5) / 2**23


def _mix(x: Tensor) -> Tensor:
    x = (x ^ _shift(x, 30)) * MIX_A
    x = (x ^ _shift(x, 27)) * MIX_B
    return x ^ _shift(x, 31)


def _shift(x: Tensor, bits: int) -> Tensor:
    """A logical shift to the right, which PyTorch lacks."""
    return (x >> bits) & ((1 << 64 - bits) - 1)
