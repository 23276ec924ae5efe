"""The ops in Numba, on fp32 activations. `tonearm.kernels.reference` says what each computes."""

from functools import partial

from tonearm.kernels import reference
from tonearm.kernels.cpu.attention import attend, mix, recall, rotate
from tonearm.kernels.cpu.instance_norm import adain, leaky
from tonearm.kernels.cpu.norms import norm
from tonearm.kernels.cpu.products import conv, linear
from tonearm.kernels.cpu.recurrent import lstm
from tonearm.kernels.cpu.sampler import sample
from tonearm.kernels.cpu.tails import short_conv, swap_tail
from tonearm.kernels.cpu.winograd import styled_unit
from tonearm.kernels.reference import context_bucket

mix_packed = partial(reference.mix_packed, mix=mix)
residual_unit = partial(reference.residual_unit, conv=conv)

__all__ = [
    "adain",
    "attend",
    "context_bucket",
    "conv",
    "leaky",
    "linear",
    "lstm",
    "mix",
    "mix_packed",
    "norm",
    "recall",
    "residual_unit",
    "rotate",
    "sample",
    "short_conv",
    "styled_unit",
    "swap_tail",
]
