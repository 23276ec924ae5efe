"""Norms and linear layers. A few rows take one fused kernel. More take cuBLAS between small
kernels or, with quantised weights, a product of our own."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.cuda.matrices import MANY, load_factors, load_tile, unpack
from tonearm.kernels.ops import Activation, Linear, Norm
from tonearm.weights.quantised import Matrix

MAX_FUSED_ROWS = 16
MAX_FUSED_BYTES = 196_608  # of inputs, which every program reads


def norm(x: Tensor, norm: Norm, residual: Tensor | None = None) -> Tensor:
    if norm.is_centred:
        return reference.norm(x, norm, residual)
    x, width = x.contiguous(), x.shape[-1]
    out, residual = torch.empty_like(x), None if residual is None else residual.contiguous()
    block = triton.next_power_of_2(width)
    launch(
        _rms_norm,
        (x.numel() // width,),
        x,
        norm.weight,
        norm.bias,
        residual,
        out,
        norm.eps,
        width,
        block,
    )
    return out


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
    rows, depth = x.numel() // x.shape[-1], x.shape[-1]
    width = len(layer.weight) // (2 if activation == "swiglu" else 1)
    block = triton.next_power_of_2(rows)
    is_few = rows <= MAX_FUSED_ROWS and block * depth * x.itemsize <= MAX_FUSED_BYTES
    is_fused = is_few and gate is None and not is_batch_invariant
    if norm and (not is_fused or norm.is_centred or norm.bias is not None):
        x, norm = _normalise(x, norm), None

    matrix, layout = unpack(layer.weight)
    if is_fused:
        out = x.new_empty(*x.shape[:-1], width)
        outputs, warps, run = _matvec_tile(rows, layer.weight, depth)
        launch(
            _matvec,
            (triton.cdiv(len(layer.weight), outputs),),
            *(x.contiguous(), *matrix, layer.bias, norm.weight if norm else None),
            None if residual is None else residual.contiguous(),
            *(out, norm.eps if norm else 0.0, rows, width),
            DEPTH=depth,
            ACTIVATION=activation,
            BLOCK_M=block,
            BLOCK_N=outputs,
            WARPS=warps,
            RUN=run,
            num_warps=warps,
            **layout,
        )
        return out

    # cuBLAS splits its sums by the number of rows. Ours does not, but it would round fp32.
    if not isinstance(layer.weight, Tensor) or (is_batch_invariant and x.dtype != torch.float32):
        out = x.new_empty(*x.shape[:-1], width)
        is_fixed = is_batch_invariant and not isinstance(layer.weight, Tensor)
        tile = _matmul_tile(MANY if is_fixed else rows, width, activation == "swiglu")
        launch(
            _matmul,
            (triton.cdiv(rows, tile["BLOCK_M"]), triton.cdiv(width, tile["BLOCK_N"])),
            *(x.contiguous(), *matrix, layer.bias, gate),
            *(None if residual is None else residual.contiguous(), out, rows, width),
            DEPTH=depth,
            ACTIVATION=activation,
            **layout | tile,
        )
        return out

    if residual is not None and layer.bias is None and gate is None and not activation:
        total = residual.reshape(rows, width).addmm_(x.reshape(rows, depth), layer.weight.T)
        return total.view(residual.shape)
    y = F.linear(x, layer.weight, layer.bias)
    if activation:
        sums, y = y, y.new_empty(*x.shape[:-1], width)
        launch(_activate_rows, (rows, triton.cdiv(width, 1024)), sums, y, width, activation, 1024)
    if residual is None:
        return y if gate is None else y.mul_(gate)
    return y.add_(residual) if gate is None else residual.addcmul_(y, gate)


def _matvec_tile(rows: int, matrix: Matrix, depth: int) -> tuple[int, int, int]:
    """The matrix's rows for each program, its warps, and the columns that a warp takes at once.

    These were timed in whole layers, since a tile sets how many of the next kernel's fit beside it.
    """
    is_float, is_tall = isinstance(matrix, Tensor), len(matrix) > 4096
    if depth <= 512:
        return 16, triton.next_power_of_2(triton.cdiv(depth, 128)), 128
    if depth > 3072:
        return (16, 8, 128) if rows > 8 else (8, 8, 256)
    if len(matrix) <= 2048:
        return (16, 4, 256) if rows > 8 else (8, 4, 256) if is_float else (8, 8, 128)
    if depth > 2048:
        return 16, 8, 128
    if rows > 2:
        return (32, 4, 128) if depth <= 1024 else (16, 4, 256)
    if depth <= 1024:
        return (8, 2, 256) if is_float and not is_tall else (16, 4, 256)
    return (16, 4, 256) if is_tall and not is_float else (16, 8, 128)


def _matmul_tile(rows: int, width: int, is_gated: bool) -> dict[str, int]:
    """With few rows, narrow tiles spread the reading over the whole card."""
    if rows <= 16:
        sizes = 16, 16 if width <= 4096 else 32, 256, 2, 4
    elif rows <= 256:
        sizes = 32, 32, 128, 4, 4
    else:  # With three stages, Triton 3.6 gives wrong sums for 4-bit weights on Hopper.
        sizes = 128, 64 if is_gated else 128, 64, 4 if is_gated else 8, 2
    return dict(
        zip(("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages"), sizes, strict=True)
    )


@triton.jit
def _activate(x: tl.tensor, value: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "gelu":
        x = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":
        x = x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif ACTIVATION is not None:
        x = x * tl.sigmoid(x)
    if ACTIVATION == "swiglu":
        x = x * value
    return x


@triton.jit(do_not_specialize=["rows"])
def _matvec(
    inputs: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    steps: tl.tensor,
    bias: tl.tensor,
    norm_weight: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    eps: float,
    rows: int,
    width: int,
    DEPTH: tl.constexpr,
    STRIDE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    WARPS: tl.constexpr,
    RUN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each warp takes a share of the columns, and has its weights laid out for the tensor cores
    before the inputs are ready. What is left to do after the wait sets one stream's pace.
    """
    start_next_kernel(OVERLAP)
    SIDES: tl.constexpr = 2 if ACTIVATION == "swiglu" else 1  # Gates and values alternate.
    BLOCK_K: tl.constexpr = WARPS * RUN
    DTYPE: tl.constexpr = inputs.dtype.element_ty
    first, place = tl.program_id(0) * (BLOCK_N // SIDES), tl.arange(0, BLOCK_N)
    n, n_ok = first + place // SIDES + place % SIDES * width, first + place // SIDES < width
    k = tl.arange(0, WARPS)[:, None, None] * RUN + tl.arange(0, RUN)[None, None, :]
    tiles, gains = [], []
    for start in tl.static_range(0, DEPTH, BLOCK_K):
        tile = load_tile(weight, steps, n, n_ok, start, STRIDE, BLOCK_K, DTYPE, "evict_first")
        tiles += [tile.reshape(BLOCK_N, WARPS, RUN).permute(1, 2, 0)]
        if norm_weight is not None:
            gains += [tl.load(norm_weight + start + k, start + k < DEPTH, 0.0)]
    unit, shift = load_factors(scales, n, n_ok, 1.0), load_factors(bias, n, n_ok, 0.0)
    wait_for_inputs(OVERLAP)

    m, column = tl.arange(0, BLOCK_M)[:, None], first + tl.arange(0, BLOCK_N // SIDES)[None, :]
    at, ok = m * width + column, (m < rows) & (column < width)
    if residual is not None:
        skip = tl.load(residual + at, ok, 0.0)
    sums = tl.zeros((WARPS, BLOCK_M, BLOCK_N), tl.float32)
    squares = tl.zeros((WARPS, BLOCK_M, RUN), tl.float32)
    for turn in tl.static_range(len(tiles)):
        own = turn * BLOCK_K + k
        x = tl.load(inputs + m[None] * DEPTH + own, (m[None] < rows) & (own < DEPTH), 0.0)
        if norm_weight is not None:
            squares += x.to(tl.float32) * x.to(tl.float32)
            x *= gains[turn]
        sums = tl.dot(x, tiles[turn], sums, input_precision="tf32x3")
    y = tl.sum(sums, 0) * unit[None, :]
    if norm_weight is not None:
        y *= tl.rsqrt(tl.sum(tl.sum(squares, 2), 0) / DEPTH + eps)[:, None]
    y += shift[None, :]
    value = y
    if ACTIVATION == "swiglu":
        y, value = y.reshape(BLOCK_M, BLOCK_N // 2, 2).split()
    y = _activate(y, value, ACTIVATION)
    if residual is not None:
        y += skip.to(tl.float32)
    tl.store(out + at, y, ok)


@triton.jit(do_not_specialize=["rows"])
def _matmul(
    inputs: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    steps: tl.tensor,
    bias: tl.tensor,
    gate: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    rows: int,
    width: int,
    DEPTH: tl.constexpr,
    STRIDE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The weights are on the left, where tensor cores can take them from registers."""
    start_next_kernel(OVERLAP)
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[None, :]
    n = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    n_ok = n < width
    y, value = tl.zeros((BLOCK_N, BLOCK_M), tl.float32), tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    wait_for_inputs(OVERLAP)

    for start in range(0, DEPTH, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)[:, None]
        x = tl.load(inputs + m * DEPTH + k, (m < rows) & (k < DEPTH), 0.0)
        y = tl.dot(load_tile(weight, steps, n, n_ok, start, STRIDE, BLOCK_K, x.dtype, ""), x, y)
        if ACTIVATION == "swiglu":
            w = load_tile(weight, steps, width + n, n_ok, start, STRIDE, BLOCK_K, x.dtype, "")
            value = tl.dot(w, x, value)
    y = y * load_factors(scales, n, n_ok, 1.0)[:, None] + load_factors(bias, n, n_ok, 0.0)[:, None]
    if ACTIVATION == "swiglu":
        value *= load_factors(scales, width + n, n_ok, 1.0)[:, None]
        value += load_factors(bias, width + n, n_ok, 0.0)[:, None]
    y = _activate(y, value, ACTIVATION) * load_factors(gate, n, n_ok, 1.0)[:, None]
    at, ok = m * width + n[:, None], (m < rows) & n_ok[:, None]
    if residual is not None:
        y += tl.load(residual + at, ok, 0.0).to(tl.float32)
    tl.store(out + at, y, ok)


@triton.jit
def _rms_norm(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    eps: float,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    k = tl.arange(0, BLOCK)
    at = tl.program_id(0) * WIDTH + k
    wait_for_inputs(OVERLAP)  # A modulated norm's weights are an earlier kernel's output.
    gain = tl.load(weight + k, k < WIDTH, 0.0).to(tl.float32)
    x = tl.load(inputs + at, k < WIDTH, 0.0).to(tl.float32)
    if residual is not None:
        skip = tl.load(residual + at, k < WIDTH, 0.0).to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * gain
    if bias is not None:
        x += tl.load(bias + k, k < WIDTH, 0.0).to(tl.float32)
    if residual is not None:
        x += skip
    tl.store(out + at, x, k < WIDTH)


@triton.jit
def _activate_rows(
    sums: tl.tensor,
    out: tl.tensor,
    width: int,
    ACTIVATION: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    row, n = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = sums + row * width * (2 if ACTIVATION == "swiglu" else 1) + n
    wait_for_inputs(OVERLAP)
    x = tl.load(at, n < width, 0.0).to(tl.float32)
    value = x
    if ACTIVATION == "swiglu":
        value = tl.load(at + width, n < width, 0.0).to(tl.float32)
    tl.store(out + row * width + n, _activate(x, value, ACTIVATION), n < width)
