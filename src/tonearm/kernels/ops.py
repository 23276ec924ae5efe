"""What the fused ops take, and the interface that each back end implements."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, Protocol

import torch
from torch import Tensor

from tonearm.weights.quantised import Matrix

Activation = Literal["silu", "gelu", "swiglu", "gelu_tanh"]
NO_TOKEN = -1  # What `sample` gives for logits that are not finite.
LONG_CONTEXT = 384  # From this many positions on, a GPU attends in another way.
ADAIN_EPS = 1e-5


@dataclass(frozen=True)
class Linear:
    weight: Matrix  # [out, in]; for swiglu, the gate's rows and then the value's
    bias: Tensor | None = None


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    eps: float
    bias: Tensor | None = None
    is_centred: bool = False  # LayerNorm rather than RMSNorm


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution over [batch, time, channels] that keeps the length."""

    weight: Matrix  # [out, taps * in], oldest tap first; never in 4 bits
    bias: Tensor | None
    taps: int
    dilation: int = 1
    lead: int = 0  # Later steps that it reads; none if it is causal.

    @property
    def inputs(self) -> int:
        weight = self.weight
        return (weight.shape[1] if isinstance(weight, Tensor) else weight.depth) // self.taps

    @property
    def reach(self) -> int:
        """Earlier steps that it reads."""
        return (self.taps - 1) * self.dilation - self.lead


@dataclass(frozen=True)
class Snake:
    """x + gain * sin(frequency * x)², with fp32 parameters that repeat along the channels."""

    frequency: Tensor
    gain: Tensor


@dataclass(frozen=True)
class ResidualUnit:
    """x + narrow(inner_snake(wide(snake(x))))"""

    snake: Snake
    wide: Conv
    inner_snake: Snake
    narrow: Conv


@dataclass(frozen=True)
class StyledUnit:
    """For each pair of convs in turn: x += second(snake(AdaIN(first(snake(AdaIN(x))))))."""

    convs: list[Conv]  # all centred, and with as many outputs as inputs
    snakes: list[Snake]  # The one before each conv.


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    rope: Tensor  # fp32 [positions, head_dim]: cosines, then sines
    window: int | None  # A query sees only keys that are fewer than this many steps away.
    q_norm: Norm | None
    k_norm: Norm | None
    first: bool  # Whether this is its stack's first attention layer.
    is_gated: bool = False  # Whether a gate for each head follows the values.

    @property
    def head_dim(self) -> int:
        return self.rope.shape[1]

    def split(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Queries, keys and values as [batch, steps, heads, head_dim], and any gates."""
        counts = [self.heads, self.kv_heads, self.kv_heads]
        width = sum(counts) * self.head_dim
        q, k, v = qkv[..., :width].unflatten(2, (-1, self.head_dim)).split(counts, dim=2)
        return q, k, v, qkv[..., width:] if self.is_gated else None


@dataclass(frozen=True)
class Cache:
    """One layer's keys and values. Without a table, each slot has one page, used as a ring."""

    pages: Tensor  # [pages, 2, kv_heads, page size, head_dim]
    table: Tensor | None = None  # [slots, pages of a slot]


@dataclass(frozen=True)
class Span:
    """The steps that each row of a batch adds to its slot.

    Steps past a row's count are padding and change no state. State before step 0 is never
    read, so a slot needs no clearing between streams.
    """

    rows: Tensor  # int32 [batch, 3]: slot, first step, number of steps
    length: int  # No count exceeds this.
    context: int  # The largest first step, or the back end's bucket for it.

    @property
    def slots(self) -> Tensor:
        return self.rows[:, 0]

    @property
    def starts(self) -> Tensor:
        return self.rows[:, 1]

    @property
    def counts(self) -> Tensor:
        return self.rows[:, 2]


@dataclass(frozen=True)
class Packing:
    """Where sequences of different lengths lie, end to end, in one [1, steps, channels] tensor.

    Gaps part them. An op that takes a packing ignores what the gaps hold and leaves zeros there,
    so a conv that follows it sees each sequence as if it were alone.
    """

    rows: Tensor  # int32 [sequences, 2]: first step and length, in order. Padding has no length.
    rate: int = 1  # steps in the tensor for each step that `rows` counts
    extra: int = 0  # steps that each sequence has beyond those

    def upsampled(self, factor: int, extra: int = 0) -> "Packing":
        return replace(self, rate=self.rate * factor, extra=extra)

    @property
    def starts(self) -> Tensor:
        return self.rows[:, 0] * self.rate

    @property
    def lengths(self) -> Tensor:
        return self.rows[:, 1] * self.rate + self.extra * (self.rows[:, 1] > 0)

    def places(self, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        """For each step: its sequence, its position in that, and whether it is in no gap."""
        starts, numbers = self.starts, torch.arange(steps, device=self.rows.device)
        owners = torch.searchsorted(starts.long(), numbers, right=True) - 1
        positions = numbers - starts[owners]
        return owners, positions, positions < self.lengths[owners]

    def slices(self) -> list[slice]:
        """Each sequence's steps. This reads from the device."""
        return [
            slice(first * self.rate, (first + length) * self.rate + self.extra)
            for first, length in self.rows.tolist()
            if length
        ]


class Draw(IntEnum):
    """The columns of the int32 row that tells `sample` how to draw. Floats travel as bits."""

    SEED_LOW = 0
    SEED_HIGH = 1
    STEP = 2
    BANNED = 3
    TOP_K = 4
    TEMPERATURE = 5
    TOP_P = 6
    PENALTY = 7
    WINDOW = 8  # The penalty is for tokens drawn within this many steps.


class Ops(Protocol):
    """A back end. `reference` documents and defines each op."""

    def context_bucket(self, context: int) -> int: ...

    def norm(self, x: Tensor, norm: Norm, residual: Tensor | None = None) -> Tensor: ...

    def linear(
        self,
        x: Tensor,
        layer: Linear,
        *,
        norm: Norm | None = None,
        activation: Activation | None = None,
        residual: Tensor | None = None,
        gate: Tensor | None = None,
        is_batch_invariant: bool = False,
    ) -> Tensor: ...

    def rotate(self, x: Tensor, norm: Norm | None, rope: Tensor | None) -> Tensor: ...

    def mix(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        window: int | None = None,
        gates: Tensor | None = None,
    ) -> Tensor: ...

    def mix_packed(self, q: Tensor, k: Tensor, v: Tensor, packing: Packing) -> Tensor: ...

    def recall(self, q: Tensor, memory: Tensor, owners: Tensor) -> Tensor: ...

    def attend(self, qkv: Tensor, layer: Attention, cache: Cache | None, span: Span) -> Tensor: ...

    def short_conv(self, x: Tensor, kernel: Tensor, tails: Tensor | None, span: Span) -> Tensor: ...

    def swap_tail(self, x: Tensor, tails: Tensor, span: Span) -> Tensor: ...

    def conv(
        self,
        x: Tensor,
        layer: Conv,
        past: Tensor | None = None,
        *,
        residual: Tensor | None = None,
        snake: Snake | None = None,
        keep_sum: bool = True,
        dtype: torch.dtype | None = None,
    ) -> tuple[Tensor, Tensor]: ...

    def residual_unit(
        self,
        x: Tensor,
        z: Tensor,
        unit: ResidualUnit,
        past: Tensor | None,
        snake: Snake,
        keep_sum: bool,
    ) -> tuple[Tensor, Tensor]: ...

    def leaky(self, x: Tensor, packing: Packing, slope: float) -> Tensor: ...

    def adain(
        self, x: Tensor, styles: Tensor, packing: Packing, activation: Snake | float
    ) -> Tensor: ...

    def styled_unit(
        self, x: Tensor, unit: StyledUnit, styles: Tensor, packing: Packing
    ) -> Tensor: ...

    def lstm(self, gates: Tensor, recurrent: Tensor, packing: Packing) -> Tensor: ...

    def sample(
        self,
        logits: Tensor,
        draws: Tensor,
        salt: int,
        tokens: Tensor,
        table: Tensor | None = None,
        *,
        seen: Tensor | None = None,
        owners: Tensor | None = None,
    ) -> Tensor: ...
