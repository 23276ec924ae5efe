"""The ops in Triton. `tonearm.kernels.reference` says what each one computes."""

from tonearm.kernels.cuda.attention import attend, context_bucket
from tonearm.kernels.cuda.bidirectional import mix, mix_packed, recall, rotate
from tonearm.kernels.cuda.convolution import conv, residual_unit, swap_tail
from tonearm.kernels.cuda.gated_conv import short_conv
from tonearm.kernels.cuda.instance_norm import adain, leaky, styled_unit
from tonearm.kernels.cuda.products import linear, norm
from tonearm.kernels.cuda.recurrent import lstm
from tonearm.kernels.cuda.sampler import sample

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
