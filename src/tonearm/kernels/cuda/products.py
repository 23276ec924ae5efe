"""Norms and linear layers. A few rows take one fused kernel. More take cuBLAS between small
kernels or, with quantised weights, a product of our own."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.cuda.matrices import load_factors, load_row, load_tile, unpack
from tonearm.kernels.ops import Activation, Linear, Norm

MAX_FUSED_ROWS = 2
QUANTISED_TILE = 8192  # weights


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
) -> Tensor:
    rows, depth = x.numel() // x.shape[-1], x.shape[-1]
    width = len(layer.weight) // (2 if activation == "swiglu" else 1)
    is_fused = rows <= MAX_FUSED_ROWS and gate is None
    if norm and (not is_fused or norm.is_centred or norm.bias is not None):
        x, norm = _normalise(x, norm), None

    matrix, layout = unpack(layer.weight)
    if is_fused:
        out = x.new_empty(*x.shape[:-1], width)
        outputs, warps = _matvec_tile(
            depth, activation == "swiglu", isinstance(layer.weight, Tensor)
        )
        launch(
            _matvec,
            (triton.cdiv(width, outputs),),
            x.contiguous(),
            *matrix,
            layer.bias,
            norm.weight if norm else None,
            None if residual is None else residual.contiguous(),
            out,
            norm.eps if norm else 0.0,
            width,
            DEPTH=depth,
            ROWS=rows,
            ACTIVATION=activation,
            BLOCK_N=outputs,
            BLOCK_K=max(64, triton.next_power_of_2(depth)),
            num_warps=warps,
            **layout,
        )
        return out

    if not isinstance(layer.weight, Tensor):
        out, tile = (
            x.new_empty(*x.shape[:-1], width),
            _matmul_tile(rows, width, activation == "swiglu"),
        )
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


def _matvec_tile(depth: int, is_gated: bool, is_float: bool) -> tuple[int, int]:
    """Outputs and warps for each program. Its weights sit in registers while it waits."""
    held = 4096 if is_float else QUANTISED_TILE
    return max(1, held // triton.next_power_of_2(depth) // (2 if is_gated else 1)), 4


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
    elif ACTIVATION is not None:
        x = x * tl.sigmoid(x)
    if ACTIVATION == "swiglu":
        x = x * value
    return x


@triton.jit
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
    width: int,
    DEPTH: tl.constexpr,
    STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    n_ok = n < width
    w, unit = (
        load_tile(weight, steps, n, n_ok, 0, STRIDE, BLOCK_K, 8),
        load_factors(scales, n, n_ok, 1.0),
    )
    if ACTIVATION == "swiglu":
        w_value = load_tile(weight, steps, width + n, n_ok, 0, STRIDE, BLOCK_K, 8)
        value_unit = load_factors(scales, width + n, n_ok, 1.0)
    if norm_weight is not None:
        gain = load_row(norm_weight, steps, DEPTH, BLOCK_K)
    wait_for_inputs(OVERLAP)

    for row in tl.static_range(ROWS):
        x = load_row(inputs + row * DEPTH, steps, DEPTH, BLOCK_K).to(tl.float32)
        if residual is not None:
            skip = tl.load(residual + row * width + n, n_ok, 0.0)
        scale = 1.0
        if norm_weight is not None:
            scale = tl.rsqrt(tl.sum(x * x, 1) / DEPTH + eps)
            x *= gain.to(tl.float32)
        y = tl.sum(w.to(tl.float32) * x, 1) * scale * unit
        if bias is not None:
            y += tl.load(bias + n, n_ok, 0.0).to(tl.float32)
        value = y
        if ACTIVATION == "swiglu":
            value = tl.sum(w_value.to(tl.float32) * x, 1) * scale * value_unit
            if bias is not None:
                value += tl.load(bias + width + n, n_ok, 0.0).to(tl.float32)
        y = _activate(y, value, ACTIVATION)
        if residual is not None:
            y += skip.to(tl.float32)
        tl.store(out + row * width + n, y, n_ok)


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
        y = tl.dot(load_tile(weight, steps, n, n_ok, start, STRIDE, BLOCK_K).to(x.dtype), x, y)
        if ACTIVATION == "swiglu":
            w = load_tile(weight, steps, width + n, n_ok, start, STRIDE, BLOCK_K)
            value = tl.dot(w.to(x.dtype), x, value)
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
