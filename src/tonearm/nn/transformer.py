"""The one transformer. Its variants are fields of its config."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tonearm.kernels.ops import Activation, Attention, Cache, Linear, Norm, Ops, Packing, Span
from tonearm.nn.layers import load_fused, load_linear, load_norm
from tonearm.weights.tensors import Weights

Memory = tuple[Tensor, Tensor]  # The keys and values that one layer's cross-attention reads.
State = Cache | Tensor  # A layer's keys and values, or its conv's tails.
FULL, WINDOWED, CONV = "fwc"  # The kinds of layer.


@dataclass(frozen=True)
class Names:
    """What a checkpoint calls the parts of a layer."""

    mixer_norm: str = "input_layernorm"
    mlp_norm: str = "post_attention_layernorm"
    out: str = "o_proj"
    q_norm: str = "q_norm"
    k_norm: str = "k_norm"
    gate: str = "mlp.gate_proj"
    up: str = "mlp.up_proj"
    down: str = "mlp.down_proj"
    attention: str = "self_attn"
    cross: str = "cross_attn"
    cross_norm: str = "cross_attn_norm"


@dataclass(frozen=True)
class PooledMemory:
    """A layer's memories by slot, and the slot that each row of a batch reads."""

    slots: Tensor  # [slots, 2, heads, positions, head_dim]
    owners: Tensor
    queries: list[Tensor] = field(default_factory=list)  # The layer adds those that it asks.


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
    pattern: str = WINDOWED  # The kinds of layer, repeated as often as it takes.
    conv_taps: int = 0
    window_theta: float | None = None  # RoPE's base in windowed layers, if they have their own.
    rotary_share: float = 1  # Of the pairs of dimensions in full layers, those that turn.
    activation: Activation = "swiglu"
    head_norms: bool = False
    layer_norm: bool = False  # LayerNorm in place of RMSNorm
    layer_scale: bool = False
    bias: bool = False  # In every linear layer but those that make keys.
    cross_attention: bool = False
    head_gates: bool = False
    sandwich: bool = False  # Whether each branch has a norm after it too.
    post_norm: bool = False  # Whether each norm follows its sum instead, as in wav2vec2.
    names: Names = Names()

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

    @property
    def kinds(self) -> str:
        return (self.pattern * self.layers)[: self.layers]

    def page_shape(self, size: int) -> tuple[int, ...]:
        """The shape of one layer's cache for `size` positions."""
        return 2, self.kv_heads, size, self.head_dim


class Transformer:
    """Pre-norm layers. The final norm is the caller's, to fuse with what follows."""

    def __init__(self, weights: Weights, config: TransformerConfig, positions: int) -> None:
        self.config = config
        bases = {FULL: config.rope_theta, WINDOWED: config.window_theta or config.rope_theta}
        ropes = {
            kind: _rope_table(
                config, positions, base, config.rotary_share if kind == FULL else 1
            ).to(weights.device)
            for kind, base in bases.items()
            if kind in config.kinds
        }
        self.layers = [
            Layer(weights / "layers" / index, config, index, ropes.get(kind))
            for index, kind in enumerate(config.kinds)
        ]

    def __call__(
        self,
        ops: Ops,
        x: Tensor,
        span: Span | None = None,
        states: Sequence[State] | None = None,
        *,
        memories: Sequence[Memory | PooledMemory] | None = None,
        modulations: Tensor | None = None,
    ) -> Tensor:
        """Run [batch, length, width], which may be overwritten.

        With a span, attention is causal; without one, it looks both ways. A layer's modulation is
        a shift, a factor and a gate for its attention, and then the same for its MLP.
        """
        for index, layer in enumerate(self.layers):
            state = states[index] if states else None
            memory = memories[index] if memories else None
            modulation = None if modulations is None else modulations[index]
            x = layer(ops, x, span, state, memory, modulation)
        return x

    def remember(self, ops: Ops, context: Tensor) -> list[Memory]:
        """What cross-attention needs of a context, which stays the same for every call."""
        return [layer.cross.remember(ops, context) for layer in self.layers if layer.cross]


class Layer:
    """A mixer, which is attention or a short conv, and then an MLP."""

    def __init__(
        self, weights: Weights, config: TransformerConfig, index: int, rope: Tensor | None
    ) -> None:
        width, hidden, names = config.width, config.mlp_width, config.names
        bias = config.bias

        def norm(name: str) -> Norm:
            return load_norm(weights / name, width, config.eps, centred=config.layer_norm)

        def scale(name: str) -> Tensor | None:
            return (weights / name).exact()("scale", width) if config.layer_scale else None

        self.mixer_norm, self.mlp_norm = norm(names.mixer_norm), norm(names.mlp_norm)
        self.after_mixer = norm(f"post_{names.mixer_norm}") if config.sandwich else None
        self.after_mlp = norm(f"post_{names.mlp_norm}") if config.sandwich else None
        self.mixer: Attention | Tensor
        if rope is None:
            self.inward = load_linear(weights / "conv.in_proj", width, 3 * width)
            self.mixer = weights("conv.conv.weight", width, 1, config.conv_taps)[
                :, 0
            ].T.contiguous()
            self.out = load_linear(weights / "conv.out_proj", width, width)
        else:
            own, queries = weights / names.attention, config.heads * config.head_dim
            sizes = dict.fromkeys(("k_proj", "v_proj"), config.kv_heads * config.head_dim)
            sizes |= {"gate_proj": config.heads} if config.head_gates else {}
            self.inward = _load_stacked(own, config, q_proj=queries, **sizes)
            self.mixer = Attention(
                config.heads,
                config.kv_heads,
                rope,
                config.window if config.kinds[index] == WINDOWED else None,
                *_head_norms(own, config),
                first=not config.kinds[:index].strip(CONV),
                is_gated=config.head_gates,
            )
            self.out = load_linear(
                own / names.out, queries, width, bias=bias, scale=scale("self_attn_layer_scale")
            )
        self.cross = CrossAttention(weights, config) if config.cross_attention else None
        self.activation, self.is_post_norm = config.activation, config.post_norm
        self.is_rotary = config.rotary_share > 0 or config.kinds[index] != FULL
        inputs = (names.gate, names.up) if config.activation == "swiglu" else (names.up,)
        self.up = _load_stacked(weights, config, **dict.fromkeys(inputs, hidden))
        self.down = load_linear(
            weights / names.down, hidden, width, bias=bias, scale=scale("mlp_layer_scale")
        )

    def __call__(
        self,
        ops: Ops,
        x: Tensor,
        span: Span | Packing | None,
        state: Any,
        memory: Memory | PooledMemory | None,
        modulation: Tensor | None,
    ) -> Tensor:
        if self.is_post_norm:
            linear = partial(ops.linear, is_batch_invariant=isinstance(span, Packing))
            mixed = self._mix(ops, linear(x, self.inward), span, state)
            x = ops.norm(linear(mixed, self.out, residual=x), self.mixer_norm)
            hidden = linear(x, self.up, activation=self.activation)
            return ops.norm(linear(hidden, self.down, residual=x), self.mlp_norm)
        norm, gate = _modulated(self.mixer_norm, modulation, 0)
        mixed = self._mix(ops, ops.linear(x, self.inward, norm=norm), span, state)
        x = _add_branch(ops, x, mixed, self.out, self.after_mixer, gate)
        if self.cross and memory:
            x = self.cross(ops, x, memory)
        norm, gate = _modulated(self.mlp_norm, modulation, 3)
        hidden = ops.linear(x, self.up, norm=norm, activation=self.activation)
        return _add_branch(ops, x, hidden, self.down, self.after_mlp, gate)

    def _mix(self, ops: Ops, x: Tensor, span: Span | Packing | None, state: Any) -> Tensor:
        mixer = self.mixer
        if isinstance(mixer, Tensor):
            assert isinstance(span, Span)
            return ops.short_conv(x, mixer, state, span)
        if isinstance(span, Span):
            return ops.attend(x, mixer, state, span)
        q, k, v, gates = mixer.split(x)
        if span:
            assert not (self.is_rotary or mixer.q_norm or mixer.window or mixer.is_gated)
            return ops.mix_packed(q, k, v, span)
        if self.is_rotary or mixer.q_norm:
            q, k = ops.rotate(q, mixer.q_norm, mixer.rope), ops.rotate(k, mixer.k_norm, mixer.rope)
        return ops.mix(q, k, v, mixer.window, gates)


def _add_branch(
    ops: Ops, x: Tensor, hidden: Tensor, layer: Linear, after: Norm | None, gate: Tensor | None
) -> Tensor:
    if after:
        return ops.norm(ops.linear(hidden, layer), after, residual=x)
    return ops.linear(hidden, layer, residual=x, gate=gate)


class CrossAttention:
    def __init__(self, weights: Weights, config: TransformerConfig) -> None:
        names, width, self.head_dim = config.names, config.width, config.head_dim
        own = weights / names.cross
        queries, keys = config.heads * config.head_dim, config.kv_heads * config.head_dim
        self.norm = load_norm(
            weights / names.cross_norm, width, config.eps, centred=config.layer_norm
        )
        self.q = load_linear(own / "q_proj", width, queries, bias=config.bias)
        self.kv = _load_stacked(own, config, k_proj=keys, v_proj=keys)
        self.q_norm, self.k_norm = _head_norms(own, config)
        self.out = load_linear(own / names.out, queries, width, bias=config.bias)

    def remember(self, ops: Ops, context: Tensor) -> Memory:
        k, v = ops.linear(context, self.kv).unflatten(2, (-1, self.head_dim)).chunk(2, 2)
        return ops.rotate(k, self.k_norm, None), v.contiguous()

    def __call__(self, ops: Ops, x: Tensor, memory: Memory | PooledMemory) -> Tensor:
        q = ops.linear(x, self.q, norm=self.norm).unflatten(2, (-1, self.head_dim))
        q = ops.rotate(q, self.q_norm, None) if self.q_norm else q
        if isinstance(memory, PooledMemory):
            memory.queries.append(q)
            return ops.linear(ops.recall(q, memory.slots, memory.owners), self.out, residual=x)
        return ops.linear(ops.mix(q, *memory), self.out, residual=x)


def whole_span(x: Tensor) -> Span:
    """The span of a batch of complete sequences."""
    batch, length, _ = x.shape
    rows = torch.tensor([[row, 0, length] for row in range(batch)], dtype=torch.int32)
    return Span(rows.to(x.device), length, context=0)


def _load_stacked(weights: Weights, config: TransformerConfig, **outputs: int) -> Linear:
    layer = load_fused(weights, config.width, **outputs)
    if not config.bias:
        return layer
    zeros = torch.zeros(outputs.get("k_proj", 0), dtype=weights.dtype, device=weights.device)
    parts = [zeros if n == "k_proj" else (weights / n)("bias", size) for n, size in outputs.items()]
    return replace(layer, bias=torch.cat(parts))


def _head_norms(weights: Weights, config: TransformerConfig) -> tuple[Norm | None, Norm | None]:
    if not config.head_norms:
        return None, None
    q, k = (
        load_norm(weights / n, config.head_dim, config.eps)
        for n in (config.names.q_norm, config.names.k_norm)
    )
    return q, k


def _modulated(norm: Norm, modulation: Tensor | None, first: int) -> tuple[Norm, Tensor | None]:
    if modulation is None:
        return norm, None
    shift, factor, gate = modulation[first : first + 3]
    return replace(norm, weight=norm.weight * factor, bias=shift), gate


def _rope_table(config: TransformerConfig, positions: int, base: float, share: float) -> Tensor:
    exponents = torch.arange(0, config.head_dim, 2, dtype=torch.float32) / config.head_dim
    angles = torch.arange(positions)[:, None] * (1 / base**exponents * (exponents < share))
    return torch.cat([angles.cos(), angles.sin()], 1)
