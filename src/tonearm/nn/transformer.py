"""The one transformer. Its variants are fields of its config."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tonearm.kernels.ops import Activation, Attention, Cache, Norm, Ops, Span
from tonearm.nn.layers import load_fused, load_linear, load_norm
from tonearm.weights.tensors import Weights


@dataclass(frozen=True)
class TransformerConfig:
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_dim: int
    rope_theta: float
    eps: float
    window: int | None = None
    activation: Activation = "swiglu"
    head_norms: bool = False
    layer_norm: bool = False  # LayerNorm in place of RMSNorm
    layer_scale: bool = False

    def page_shape(self, size: int) -> tuple[int, ...]:
        """The shape of one layer's cache for `size` positions."""
        return 2, self.kv_heads, size, self.head_dim


class Transformer:
    """Pre-norm causal layers. The final norm is the caller's, to fuse with what follows."""

    def __init__(self, weights: Weights, config: TransformerConfig, positions: int) -> None:
        self.config = config
        rope = _rope_table(config, positions).to(weights.device)
        self.layers = [
            Layer(weights / "layers" / index, config, rope, first=index == 0)
            for index in range(config.layers)
        ]

    def __call__(
        self, ops: Ops, x: Tensor, span: Span, caches: Sequence[Cache] | None = None
    ) -> Tensor:
        """Run the steps of `span`, given as [batch, length, width]. May overwrite `x`."""
        for index, layer in enumerate(self.layers):
            x = layer(ops, x, span, caches[index] if caches else None)
        return x


class Layer:
    def __init__(
        self, weights: Weights, config: TransformerConfig, rope: Tensor, first: bool
    ) -> None:
        width, hidden = config.width, config.mlp_width
        queries, keys = config.heads * config.head_dim, config.kv_heads * config.head_dim
        attention, mlp = weights / "self_attn", weights / "mlp"

        def norm(name: str) -> Norm:
            return load_norm(weights / name, width, config.eps, centred=config.layer_norm)

        def head_norm(name: str) -> Norm | None:
            if not config.head_norms:
                return None
            return load_norm(attention / name, config.head_dim, config.eps)

        def scale(name: str) -> Tensor | None:
            return (weights / name).exact()("scale", width) if config.layer_scale else None

        self.attention_norm = norm("input_layernorm")
        self.qkv = load_fused(attention, width, q_proj=queries, k_proj=keys, v_proj=keys)
        self.attention = Attention(
            heads=config.heads,
            kv_heads=config.kv_heads,
            rope=rope,
            window=config.window,
            q_norm=head_norm("q_norm"),
            k_norm=head_norm("k_norm"),
            first=first,
        )
        self.out = load_linear(
            attention / "o_proj", queries, width, scale=scale("self_attn_layer_scale")
        )
        self.mlp_norm = norm("post_attention_layernorm")
        self.activation = config.activation
        if config.activation == "swiglu":
            self.up, down = load_fused(mlp, width, gate_proj=hidden, up_proj=hidden), "down_proj"
        else:
            self.up, down = load_linear(mlp / "fc1", width, hidden), "fc2"
        self.down = load_linear(mlp / down, hidden, width, scale=scale("mlp_layer_scale"))

    def __call__(self, ops: Ops, x: Tensor, span: Span, cache: Cache | None) -> Tensor:
        qkv = ops.linear(x, self.qkv, norm=self.attention_norm)
        x = ops.linear(ops.attend(qkv, self.attention, cache, span), self.out, residual=x)
        hidden = ops.linear(x, self.up, norm=self.mlp_norm, activation=self.activation)
        return ops.linear(hidden, self.down, residual=x)


def whole_span(x: Tensor) -> Span:
    """The span of a batch of complete sequences."""
    batch, length, _ = x.shape
    rows = torch.tensor([[row, 0, length] for row in range(batch)], dtype=torch.int32)
    return Span(rows.to(x.device), length, context=0)


def _rope_table(config: TransformerConfig, positions: int) -> Tensor:
    exponents = torch.arange(0, config.head_dim, 2, dtype=torch.float32) / config.head_dim
    angles = torch.arange(positions)[:, None] * (1 / config.rope_theta**exponents)
    return torch.cat([angles.cos(), angles.sin()], 1)
