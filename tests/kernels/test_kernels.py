"""Our kernels against the reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.kernels import DEVICE, DTYPE, ON_GPU, TOLERANCE, assert_close, random, widened
from support.tools import needs_gpu

from tonearm.kernels import reference
from tonearm.kernels.ops import (
    NO_TOKEN,
    Attention,
    Cache,
    Conv,
    Draw,
    Norm,
    ResidualUnit,
    Snake,
    Span,
)
from tonearm.nn.layers import load_linear
from tonearm.runtime.sampling import Sampling
from tonearm.weights.tensors import RandomTensors, Weights

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NaN, in the interpreter


def with_outliers(x):
    """Real activations have a few channels far beyond fp16's range."""
    x[..., 3::97] *= 1e5
    return x


def rms(width):
    return Norm(1 + random(width, scale=0.1), 1e-6)


def span_of(rows, length):
    # Stages pass a view of wider rows.
    wide = torch.tensor([[*row, 7, 7] for row in rows], dtype=torch.int32, device=DEVICE)
    return Span(wide[:, :3], length, max(start for _, start, _ in rows))


@pytest.mark.parametrize("width", [48, 2048])
def test_norm(fast, width):
    x, norm = with_outliers(random(3, 2, width)), rms(width)
    for residual in (None, random(3, 2, width)):
        assert_close(fast.norm(x, norm, residual), reference.norm(x, norm, residual))


@pytest.mark.parametrize("bits", [32, 16, 8, 4])
@pytest.mark.parametrize("rows", [1, 2, 9, 53])
@pytest.mark.parametrize(
    ("depth", "has_bias", "norm_kind", "activation", "has_residual"),
    [
        (96, False, "rms", None, False),
        (3072, False, None, None, True),
        (96, False, "rms", "swiglu", False),
        (96, True, None, "swiglu", False),
        (75, True, None, "silu", False),
        (96, True, "layer", "gelu", False),
        (96, True, None, "gelu_tanh", False),
        (96, True, None, None, True),
        (96, False, "shifted", None, True),
    ],
)
def test_linear(fast, bits, rows, depth, has_bias, norm_kind, activation, has_residual):
    is_numba = fast.__name__.endswith("cpu")
    bits = 32 if bits == 16 and not is_numba else bits  # Triton's floats are all of one type.
    weights = Weights(RandomTensors(torch.float32), torch.device(DEVICE), DTYPE, bits)
    layer = load_linear(weights, depth, 74, bias=has_bias)
    # Against quantised weights, Numba rounds each input to a 16-bit share of its row's peak.
    tolerance = 1e-3 if is_numba and bits < 16 else TOLERANCE
    bias = random(depth) if norm_kind in ("layer", "shifted") else None
    norm = replace(rms(depth), bias=bias, is_centred=norm_kind == "layer")
    residual = random(rows, 1, 74) if has_residual else None
    options = dict(norm=norm if norm_kind else None, activation=activation)
    options["gate"] = random(74) if norm_kind == "shifted" else None
    for x in (random(rows, 1, depth), with_outliers(random(rows, 1, depth))):
        # In bf16 the reference would round more often than the kernel does.
        exact = reference.linear(*widened((x, layer)), **widened(options | {"residual": residual}))
        expected = exact.to(DTYPE)
        copy = residual.clone() if has_residual else None
        assert_close(fast.linear(x, layer, residual=copy, **options), expected, tolerance)


@needs_gpu
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("width", "activation"), [(4096, None), (12_288, "swiglu")])
def test_large_quantised_products_are_right_every_time(fast, bits, width, activation):
    """Only these take the tiles whose products run while the next weights are unpacked."""
    weights = Weights(RandomTensors(DTYPE), torch.device(DEVICE), DTYPE, bits)
    layer, x = load_linear(weights, 2048, width), random(2250, 2048)
    first = fast.linear(x, layer, activation=activation)
    assert_close(first, reference.linear(x, layer, activation=activation))
    assert all(torch.equal(fast.linear(x, layer, activation=activation), first) for _ in range(300))


def attention(heads, kv_heads, dim, window=None, has_norms=True):
    angles = torch.rand(1024, dim // 2) * 6
    rope = torch.cat([angles.cos(), angles.sin()], 1).to(DEVICE)
    norms = (rms(dim), rms(dim)) if has_norms else (None, None)
    return Attention(heads, kv_heads, rope, window, *norms, first=True, is_gated=dim == 32)


@pytest.mark.parametrize("padding", [1, 7], ids=["few", "many"])
@pytest.mark.parametrize(
    ("shape", "window", "page", "is_paged", "lengths"),
    [
        ((4, 2, 128), None, 64, True, [37, 1, 100, 1, 1, 2, 16]),
        ((2, 1, 32), None, 256, True, [390, 1, 150, 1]),
        ((6, 2, 24), None, 64, True, [70, 1, 3]),
        ((4, 2, 32), 256, 256, True, [400, 1, 1]),
        ((2, 2, 64), 72, 128, False, [1, 2, 32, 32, 32, 32, 1, 32, 5]),
        ((4, 2, 128), None, 16, False, [2, 1, 1, 1]),
        ((2, 1, 8), 5, 64, False, [40, 1]),
    ],
)
def test_attention_over_a_growing_cache(fast, shape, window, page, is_paged, lengths, padding):
    heads, kv_heads, dim = shape
    layer = attention(*shape, window, has_norms=window is None)
    table = 1 + torch.randperm(12, dtype=torch.int32, device=DEVICE).view(3, 4)
    # Whatever a slot's last owner left must never be read.
    pages = torch.full((13, 2, kv_heads, page, dim), torch.nan, device=DEVICE, dtype=DTYPE)
    ours, theirs = (Cache(pages.clone(), table if is_paged else None) for _ in range(2))
    starts = [0, 0]
    for length in lengths:
        counts = [length, (length + 1) // 2]
        rows = [(2, starts[0], counts[0]), (1, starts[1], counts[1])]
        rows += [(0, 0, 0)] * (padding if length == 1 else 1)
        span, qkv = (
            span_of(rows, length),
            random(len(rows), length, (heads + 2 * kv_heads) * dim + heads * layer.is_gated),
        )
        actual = fast.attend(qkv, layer, ours, span)
        expected = reference.attend(qkv, layer, theirs, span)
        assert actual.isfinite().all()
        for row, count in enumerate(counts):
            assert_close(actual[row, :count], expected[row, :count])
            starts[row] += count
    assert torch.equal(ours.pages[1:].isnan(), theirs.pages[1:].isnan())
    assert_close(ours.pages[1:].nan_to_num(), theirs.pages[1:].nan_to_num())


def test_attention_without_a_cache(fast):
    layer, qkv, span = attention(2, 2, 16), random(1, 45, 96), span_of([(0, 0, 45)], 45)
    assert_close(fast.attend(qkv, layer, None, span), reference.attend(qkv, layer, None, span))


@pytest.mark.parametrize(
    ("length", "keys", "window", "dim"), [(300, 300, 129, 128), (150, 37, None, 24), (5, 5, 3, 16)]
)
def test_attention_in_both_directions(fast, length, keys, window, dim):
    layer, q, kv = (
        attention(4, 2, dim),
        random(2, length, 6, dim)[:, :, :4],
        random(2, keys, 4, dim),
    )
    for rope in (layer.rope, None):
        assert_close(fast.rotate(q, layer.q_norm, rope), reference.rotate(q, layer.q_norm, rope))
    for gates in (None, random(2, length, 9)[..., 5:]):
        arguments = q, *kv.chunk(2, 2), window, gates
        assert_close(fast.mix(*arguments), reference.mix(*arguments))


@pytest.mark.parametrize(("length", "positions", "dim"), [(1, 150, 64), (20, 37, 24)])
def test_attention_over_a_memory(fast, length, positions, dim):
    q, memory = random(3, length, 4, dim), random(4, 2, 2, positions, dim)
    owners = span_of([(3, 0, 1), (1, 0, 1), (3, 0, 1)], 1).slots
    expected = reference.mix(q, *(memory[owners, side].transpose(1, 2) for side in (0, 1)))
    for ops in (fast, reference):
        assert_close(ops.recall(q, memory, owners), expected)


@pytest.mark.parametrize("taps", [3, 7])
def test_short_conv(fast, taps):
    kernel, starts = random(taps, 40), [0, 0]
    ours = torch.full((3, taps - 1, 40), torch.nan, device=DEVICE, dtype=DTYPE)
    theirs = ours.clone()
    for length in (2, 1, 1, 45, 4):
        x, span = (
            random(2, length, 120),
            span_of([(2, starts[0], length), (1, starts[1], length // 2)], length),
        )
        assert_close(
            fast.short_conv(x, kernel, ours, span), reference.short_conv(x, kernel, theirs, span)
        )
        assert torch.equal(ours[1:], theirs[1:])
        starts = [starts[0] + length, starts[1] + length // 2]
    assert_close(
        fast.short_conv(x, kernel, None, span), reference.short_conv(x, kernel, None, span)
    )


@pytest.mark.parametrize("width", [32, 96, 128, 192])
@pytest.mark.parametrize("is_streamed", [True, False])
def test_residual_unit(fast, width, is_streamed, monkeypatch):
    if fast.__name__.endswith("cuda"):
        monkeypatch.setattr(fast.convolution, "LEAST_FUSED", 0)

    def conv(taps, dilation):
        weight = random(width, taps * width, scale=(taps * width) ** -0.5)
        return Conv(
            weight, random(width), taps, dilation, 0 if is_streamed else taps // 2 * dilation
        )

    def snake():
        return Snake(*(random(width, scale=0.3, dtype=torch.float32).exp() for _ in range(2)))

    unit = ResidualUnit(snake(), conv(7, 9), snake(), conv(1, 1))
    past = random(2, unit.wide.reach, width) if is_streamed else None
    arguments = random(2, 90, width), random(2, 90, width), unit, past, snake(), is_streamed
    results = (ops.residual_unit(*arguments) for ops in (fast, reference))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("length", "channels", "width", "taps", "dilation", "has_past"),
    [
        (4, 128, 48, 7, 1, True),
        (4, 256, 48, 2, 1, True),
        (1900, 32, 288, 2, 1, True),
        (70, 96, 96, 7, 9, True),
        (33, 12, 1, 7, 3, False),
        (33, 2, 32, 7, 1, False),
        (9, 64, 192, 1, 1, False),
        (70, 32, 22, 11, 5, False),
        (1400, 32, 192, 2, 1, True),
        (1100, 64, 256, 2, 1, True),
    ],
)
def test_conv(fast, length, channels, width, taps, dilation, has_past):
    weight = random(width, taps * channels, scale=(taps * channels) ** -0.5)
    lead = 0 if has_past else taps // 2 * dilation
    layer, x = Conv(weight, random(width), taps, dilation, lead), random(2, length, channels)
    past = random(2, layer.reach, channels) if has_past else None
    period = max(1, width // 2)
    snake = Snake(*(random(period, dtype=torch.float32).exp() for _ in range(2)))
    for options in (
        dict(dtype=torch.float32),
        dict(snake=snake, keep_sum=False),
        dict(snake=snake, residual=random(2, length, width, scale=10)),
    ):
        results = (ops.conv(x, layer, past, **options) for ops in (fast, reference))
        for actual, expected in zip(*results, strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize(("reach", "rate"), [(1, 4), (6, 1), (54, 8)])
def test_swap_tail(fast, reach, rate):
    ours = torch.full((3, reach, 70), torch.nan, device=DEVICE, dtype=DTYPE)
    theirs = ours.clone()
    for start in (0, 4, 8):
        x, span = random(2, 4 * rate, 70), span_of([(2, start, 4), (1, start, 1)], 4)
        assert torch.equal(fast.swap_tail(x, ours, span), reference.swap_tail(x, theirs, span))
        assert torch.equal(ours[1:], theirs[1:])


SAMPLINGS = [
    Sampling(0.9, 50, 1, 1.05),
    Sampling(0, 50, 1, 1.5, window=2),
    Sampling(1.3, 0, 0.6, 1),
    Sampling(2.0, 7, 0.8, 2),
    Sampling(5.0, 1, 1, 1),
    Sampling(1.0, 0, 0, 1),
    Sampling(3.0, 0, 1, 1),
]


@pytest.mark.parametrize("vocabulary", [75, 3072, 20_000])
def test_sampler_draws_the_same_tokens(fast, vocabulary):
    batch, table = len(SAMPLINGS), random(vocabulary, 20)
    rows = np.stack([sampling.row(2**64 - 1 - 977**row) for row, sampling in enumerate(SAMPLINGS)])
    span = span_of([(batch - row, 0, 1) for row in range(batch)], 1)
    seen = torch.zeros(batch + 1, vocabulary, dtype=torch.int32, device=DEVICE)
    logits = random(batch, vocabulary, scale=2)
    logits[:, 60:70] = -torch.inf
    for step in range(200 if ON_GPU else 4):
        rows[:, Draw.STEP], rows[:, Draw.BANNED] = step, int(logits[1].argmax()) if step < 2 else -1
        draws = torch.tensor(rows, device=DEVICE)
        tokens = torch.empty(batch, 2, dtype=torch.int32, device=DEVICE)
        embedded = [
            ops.sample(logits, draws, 3, tokens[:, side], table, seen=seen, owners=span.slots)
            for side, ops in enumerate((fast, reference))
        ]
        assert tokens[:, 0].tolist() == tokens[:, 1].tolist()
        assert torch.equal(*embedded)
        seen[span.slots, tokens[:, 0]] = step + 1


@pytest.mark.parametrize("is_plain", [False, True])
def test_sampler_flags_broken_rows_and_keeps_ties(fast, is_plain):
    ops = reference if is_plain else fast
    logits = torch.zeros(43, 32, device=DEVICE, dtype=DTYPE)
    logits[:, [4, 9, 20]] = 1
    logits[0, 5], logits[1, 6], logits[2] = torch.nan, torch.inf, -torch.inf
    draws = np.stack([Sampling(1, top_k=2).row(seed) for seed in range(43)])
    tokens = torch.empty(43, dtype=torch.int32, device=DEVICE)
    ops.sample(logits, torch.tensor(draws, device=DEVICE), 0, tokens, random(32, 4))
    assert tokens[:3].tolist() == [NO_TOKEN] * 3
    assert set(tokens[3:].tolist()) == {4, 9, 20}
