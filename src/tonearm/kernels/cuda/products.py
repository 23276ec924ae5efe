"""Norms and linear layers: one fused kernel for a few rows, cuBLAS between small ones for many."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.ops import Activation, Linear, Norm

MAX_FUSED_ROWS = 2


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

    if is_fused:
        out = x.new_empty(*x.shape[:-1], width)
        outputs, warps = _matvec_tile(width, depth, activation == "swiglu")
        launch(
            _matvec,
            (triton.cdiv(width, outputs),),
            x.contiguous(),
            layer.weight,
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
            BLOCK_K=triton.next_power_of_2(depth),
            num_warps=warps,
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


def _matvec_tile(width: int, depth: int, is_gated: bool) -> tuple[int, int]:
    """Outputs and warps for each program. Its weights sit in registers while it waits."""
    return max(1, 4096 // triton.next_power_of_2(depth) // (2 if is_gated else 1)), 4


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
    bias: tl.tensor,
    norm_weight: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    eps: float,
    width: int,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    n = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    k = tl.arange(0, BLOCK_K)[None, :]
    n_ok, k_ok = n < width, k < DEPTH
    tile = weight + n[:, None] * DEPTH + k
    w = tl.load(tile, n_ok[:, None] & k_ok, 0.0)
    if ACTIVATION == "swiglu":
        w_value = tl.load(tile + width * DEPTH, n_ok[:, None] & k_ok, 0.0)
    if norm_weight is not None:
        gain = tl.load(norm_weight + k, k_ok, 0.0)
    wait_for_inputs(OVERLAP)

    for row in tl.static_range(ROWS):
        x = tl.load(inputs + row * DEPTH + k, k_ok, 0.0).to(tl.float32)
        if residual is not None:
            skip = tl.load(residual + row * width + n, n_ok, 0.0)
        scale = 1.0
        if norm_weight is not None:
            scale = tl.rsqrt(tl.sum(x * x, 1) / DEPTH + eps)
            x *= gain.to(tl.float32)
        y = tl.sum(w.to(tl.float32) * x, 1) * scale
        if bias is not None:
            y += tl.load(bias + n, n_ok, 0.0).to(tl.float32)
        value = y
        if ACTIVATION == "swiglu":
            value = tl.sum(w_value.to(tl.float32) * x, 1) * scale
            if bias is not None:
                value += tl.load(bias + width + n, n_ok, 0.0).to(tl.float32)
        y = _activate(y, value, ACTIVATION)
        if residual is not None:
            y += skip.to(tl.float32)
        tl.store(out + row * width + n, y, n_ok)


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
