"""The ops in Triton. `tonearm.kernels.reference` says what each one computes."""

from tonearm.kernels.cuda.attention import attend
from tonearm.kernels.cuda.convolution import conv, swap_tail
from tonearm.kernels.cuda.products import linear, norm
from tonearm.kernels.cuda.sampler import sample

__all__ = ["READS_CONTEXT", "attend", "conv", "linear", "norm", "sample", "swap_tail"]

READS_CONTEXT = False
