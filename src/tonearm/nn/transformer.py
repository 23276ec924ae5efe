"""The one transformer. Its variants are fields of its config."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tonearm.kernels.ops import Activation, Attention, Cache, Norm, Ops, Span
from tonearm.nn.layers import load_fused, load_linear, load_norm
from tonearm.weights.tensors import Weights

Memory = tuple[Tensor, Tensor]  # The keys and values that one layer's cross-attention reads.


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
    window_period: int = 1  # Only every so many layers has the window, starting with the first.
    activation: Activation = "swiglu"
    head_norms: bool = False
    layer_norm: bool = False  # LayerNorm in place of RMSNorm
    layer_scale: bool = False
    cross_attention: bool = False
    norm_names: tuple[str, str] = ("input_layernorm", "post_attention_layernorm")

    @classmethod
    def from_hub(cls, values: dict[str, Any], **switches: Any) -> "TransformerConfig":
        """From the names that transformers' configs use."""
        return cls(
            layers=values["num_hidden_layers"],
            width=values["hidden_size"],
            mlp_width=values["intermediate_size"],
            heads=values["num_attention_heads"],
            kv_heads=values["num_key_value_heads"],
            head_dim=values["head_dim"],
            rope_theta=values.get("rope_parameters", values)["rope_theta"],
            eps=values["norm_eps" if switches.get("layer_norm") else "rms_norm_eps"],
            **switches,
        )

    def page_shape(self, size: int) -> tuple[int, ...]:
        """The shape of one layer's cache for `size` positions."""
        return 2, self.kv_heads, size, self.head_dim


class Transformer:
    """Pre-norm layers. The final norm is the caller's, to fuse with what follows."""

    def __init__(self, weights: Weights, config: TransformerConfig, positions: int) -> None:
        self.config = config
        rope = _rope_table(config, positions).to(weights.device)
        self.layers = [
            Layer(weights / "layers" / index, config, rope, index) for index in range(config.layers)
        ]

    def __call__(
        self,
        ops: Ops,
        x: Tensor,
        span: Span | None = None,
        caches: Sequence[Cache] | None = None,
        *,
        memories: Sequence[Memory] | None = None,
        modulations: Tensor | None = None,
    ) -> Tensor:
        """Run [batch, length, width], which may be overwritten.

        With a span, attention is causal; without one, it looks both ways. A layer's modulation is
        a shift, a factor and a gate for its attention, and then the same for its MLP.
        """
        for index, layer in enumerate(self.layers):
            cache = caches[index] if caches else None
            memory = memories[index] if memories else None
            modulation = None if modulations is None else modulations[index]
            x = layer(ops, x, span, cache, memory, modulation)
        return x

    def remember(self, ops: Ops, context: Tensor) -> list[Memory]:
        """What cross-attention needs of a context, which stays the same for every call."""
        return [layer.cross.remember(ops, context) for layer in self.layers if layer.cross]


class Layer:
    def __init__(
        self, weights: Weights, config: TransformerConfig, rope: Tensor, index: int
    ) -> None:
        width, hidden = config.width, config.mlp_width
        queries, keys = config.heads * config.head_dim, config.kv_heads * config.head_dim
        attention, mlp = weights / "self_attn", weights / "mlp"

        def scale(name: str) -> Tensor | None:
            return (weights / name).exact()("scale", width) if config.layer_scale else None

        self.attention_norm, self.mlp_norm = (
            load_norm(weights / name, width, config.eps, centred=config.layer_norm)
            for name in config.norm_names
        )
        self.qkv = load_fused(attention, width, q_proj=queries, k_proj=keys, v_proj=keys)
        window = None if index % config.window_period else config.window
        self.attention = Attention(
            config.heads, config.kv_heads, rope, window, *_head_norms(attention, config), index == 0
        )
        self.out = load_linear(
            attention / "o_proj", queries, width, scale=scale("self_attn_layer_scale")
        )
        self.cross = CrossAttention(weights, config) if config.cross_attention else None
        self.activation = config.activation
        if config.activation == "swiglu":
            self.up, down = load_fused(mlp, width, gate_proj=hidden, up_proj=hidden), "down_proj"
        else:
            self.up, down = load_linear(mlp / "fc1", width, hidden), "fc2"
        self.down = load_linear(mlp / down, hidden, width, scale=scale("mlp_layer_scale"))

    def __call__(
        self,
        ops: Ops,
        x: Tensor,
        span: Span | None,
        cache: Cache | None,
        memory: Memory | None,
        modulation: Tensor | None,
    ) -> Tensor:
        norm, gate = _modulated(self.attention_norm, modulation, 0)
        qkv = ops.linear(x, self.qkv, norm=norm)
        mixed = ops.attend(qkv, self.attention, cache, span) if span else self._mix(ops, qkv)
        x = ops.linear(mixed, self.out, residual=x, gate=gate)
        if self.cross and memory:
            x = self.cross(ops, x, memory)
        norm, gate = _modulated(self.mlp_norm, modulation, 3)
        hidden = ops.linear(x, self.up, norm=norm, activation=self.activation)
        return ops.linear(hidden, self.down, residual=x, gate=gate)

    def _mix(self, ops: Ops, qkv: Tensor) -> Tensor:
        layer = self.attention
        heads = qkv.unflatten(2, (-1, layer.head_dim))
        q, k, v = heads.split([layer.heads, layer.kv_heads, layer.kv_heads], dim=2)
        q, k = ops.rotate(q, layer.q_norm, layer.rope), ops.rotate(k, layer.k_norm, layer.rope)
        return ops.mix(q, k, v, layer.window)


class CrossAttention:
    def __init__(self, weights: Weights, config: TransformerConfig) -> None:
        own, width, self.head_dim = weights / "cross_attn", config.width, config.head_dim
        queries, keys = config.heads * config.head_dim, config.kv_heads * config.head_dim
        self.norm = load_norm(weights / "cross_attn_norm", width, config.eps)
        self.q = load_linear(own / "q_proj", width, queries)
        self.kv = load_fused(own, width, k_proj=keys, v_proj=keys)
        self.q_norm, self.k_norm = _head_norms(own, config)
        self.out = load_linear(own / "o_proj", queries, width)

    def remember(self, ops: Ops, context: Tensor) -> Memory:
        k, v = ops.linear(context, self.kv).unflatten(2, (-1, self.head_dim)).chunk(2, 2)
        return ops.rotate(k, self.k_norm, None), v.contiguous()

    def __call__(self, ops: Ops, x: Tensor, memory: Memory) -> Tensor:
        q = ops.linear(x, self.q, norm=self.norm).unflatten(2, (-1, self.head_dim))
        return ops.linear(ops.mix(ops.rotate(q, self.q_norm, None), *memory), self.out, residual=x)


def whole_span(x: Tensor) -> Span:
    """The span of a batch of complete sequences."""
    batch, length, _ = x.shape
    rows = torch.tensor([[row, 0, length] for row in range(batch)], dtype=torch.int32)
    return Span(rows.to(x.device), length, context=0)


def _head_norms(weights: Weights, config: TransformerConfig) -> tuple[Norm | None, Norm | None]:
    if not config.head_norms:
        return None, None
    q, k = (load_norm(weights / n, config.head_dim, config.eps) for n in ("q_norm", "k_norm"))
    return q, k


def _modulated(norm: Norm, modulation: Tensor | None, first: int) -> tuple[Norm, Tensor | None]:
    if modulation is None:
        return norm, None
    shift, factor, gate = modulation[first : first + 3]
    return replace(norm, weight=norm.weight * factor, bias=shift), gate


def _rope_table(config: TransformerConfig, positions: int) -> Tensor:
    exponents = torch.arange(0, config.head_dim, 2, dtype=torch.float32) / config.head_dim
    angles = torch.arange(positions)[:, None] * (1 / config.rope_theta**exponents)
    return torch.cat([angles.cos(), angles.sin()], 1)
