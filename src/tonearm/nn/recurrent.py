"""A bidirectional LSTM over packed sequences."""

import torch
from torch import Tensor

from tonearm.kernels.ops import Conv, Ops, Packing
from tonearm.nn.conv import narrowed
from tonearm.weights.tensors import Weights

DIRECTIONS = "_l0", "_l0_reverse"


class BiLstm:
    """One layer of `torch.nn.LSTM`, with `width` cells in each direction."""

    def __init__(self, weights: Weights, inputs: int, width: int) -> None:
        def by_cell(name: str, *depth: int) -> Tensor:
            """PyTorch has each gate's cells together, and `lstm` each cell's gates."""
            both = torch.stack([weights(name + end, 4 * width, *depth) for end in DIRECTIONS])
            return torch.unflatten(both, 1, (4, width)).transpose(1, 2).flatten(1, 2)

        bias = (by_cell("bias_ih") + by_cell("bias_hh")).flatten()
        inward = Conv(by_cell("weight_ih", inputs).flatten(0, 1), bias, taps=1)
        self.inward = narrowed(inward, weights.at_least(16).bits)
        self.recurrent = by_cell("weight_hh", width).mT.contiguous()

    def __call__(self, ops: Ops, x: Tensor, packing: Packing) -> Tensor:
        gates, _ = ops.conv(x, self.inward, dtype=torch.float32)
        return ops.lstm(gates, self.recurrent, packing)
