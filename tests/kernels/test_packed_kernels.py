"""The kernels over packed sequences against the reference, and that against PyTorch's modules."""

import pytest
import torch
import torch.nn.functional as F
from support.kernels import DEVICE, DTYPE, ON_GPU, TOLERANCE, assert_close, random, widened

from tonearm.kernels import reference
from tonearm.kernels.ops import Conv, Packing, Snake, StyledUnit
from tonearm.nn.conv import narrowed
from tonearm.nn.recurrent import BiLstm
from tonearm.weights.tensors import RandomTensors, Weights

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NaN, in the interpreter


def packed(lengths, channels, rate=1, extra=0, dtype=DTYPE, gap=2):
    """Random sequences with NaN in their gaps, and two rows of padding."""
    rows, end = [], 0
    for length in lengths:
        rows.append([end, length])
        end += length + gap
    rows = torch.tensor([*rows, [end - 1, 0], [end - 1, 0]], dtype=torch.int32, device=DEVICE)
    packing, x = Packing(rows, rate, extra), random(1, (end + 3) * rate, channels, dtype=dtype)
    return x.where(packing.places(x.shape[1])[2][:, None], torch.nan), packing


def snake(channels):
    alpha = random(channels, scale=0.3, dtype=torch.float32).exp()
    return Snake(alpha, 1 / alpha)


def inside(x, packing):
    return torch.cat([x[0, steps] for steps in packing.slices()])


def test_a_packing_knows_each_step_s_place():
    rows = torch.tensor([[0, 2], [3, 1], [5, 0]], dtype=torch.int32)
    owners, positions, is_inside = Packing(rows).upsampled(2, extra=1).places(12)
    assert owners[is_inside].tolist() == [0] * 5 + [1] * 3
    assert positions[is_inside].tolist() == [0, 1, 2, 3, 4, 0, 1, 2]


@pytest.mark.parametrize(("channels", "rate", "extra"), [(24, 1, 0), (130, 7, 1)])
def test_adain_and_leaky(fast, channels, rate, extra):
    x, packing = packed([45, 3, 200, 19], channels, rate, extra)
    x[..., 3] += 62  # Real channels have means of so many deviations.
    styles = random(6, 4 * channels, dtype=torch.float32)[:, 2 * channels :]
    assert_close(fast.leaky(x, packing, 0.1), reference.leaky(x, packing, 0.1))
    for activation in (0.2, snake(channels)):
        assert_close(*(ops.adain(x, styles, packing, activation) for ops in (fast, reference)))


def test_adain_is_instance_norm_with_a_style():
    x, packing = packed([30], 8, dtype=torch.float32)
    gamma, beta = style = random(2, 8, dtype=torch.float32)
    normal = F.instance_norm(x[:, :30].mT, weight=1 + gamma, bias=beta).mT
    actual = reference.adain(x, style.view(1, -1), packing, 0.2)
    assert_close(actual, F.pad(F.leaky_relu(normal, 0.2), (0, 0, 0, 5)), 1e-5)


@pytest.mark.parametrize("bits", [32, 8])
@pytest.mark.parametrize(("channels", "taps"), [(64, 3), (128, 7), (64, 11), (256, 5), (24, 3)])
def test_styled_unit(fast, channels, taps, bits):
    def conv(dilation):
        weight = random(channels, taps * channels, scale=(taps * channels) ** -0.5)
        return narrowed(Conv(weight, random(channels), taps, dilation, taps // 2 * dilation), bits)

    is_numba = fast.__name__.endswith("cpu")
    if not (is_numba or ON_GPU):  # The interpreter is slow, and Triton has no kernel for the unit.
        channels = min(channels, 64)
    x, packing = packed([2, 71, 9] if is_numba or ON_GPU else [2, 7], channels, rate=13, extra=1)
    unit = StyledUnit([*map(conv, (5, 1, 3, 1))], [snake(channels) for _ in range(4)])
    styles = random(5, 8 * channels, scale=0.3, dtype=torch.float32)
    expected = reference.styled_unit(*widened((x, unit)), styles, packing).to(DTYPE)
    actual = fast.styled_unit(x, unit, styles, packing)
    # Against quantised weights, Numba rounds inputs and Winograd's points to about 12 bits.
    tolerance = 2e-3 if is_numba and bits == 8 else TOLERANCE
    assert_close(inside(actual, packing), inside(expected, packing), tolerance)


@pytest.mark.parametrize(("channels", "taps"), [(64, 1), (128, 3), (40, 3)])
def test_quantised_conv(fast, channels, taps):
    plain = Conv(random(74, taps * channels), random(74), taps, 2, taps // 2 * 2)
    layer, x, residual = narrowed(plain, 8), random(2, 70, channels), random(2, 70, 74)
    actual, expected = (ops.conv(x, layer, residual=residual)[0] for ops in (fast, reference))
    assert_close(actual, expected, max(TOLERANCE, 1e-3 * fast.__name__.endswith("cpu")))
    assert_close(expected, reference.conv(x, plain, residual=residual)[0], 0.02)


def test_attention_within_each_sequence(fast):
    x, packing = packed([3, 150, 64, 1], 3 * 2 * 64)
    q, k, v = x.unflatten(2, (-1, 64)).chunk(3, 2)
    assert_close(fast.mix_packed(q, k, v, packing), reference.mix_packed(q, k, v, packing))


@pytest.mark.parametrize("width", [32, 256])
def test_lstm(fast, width):
    gates, packing = packed([1, 9, 4] * 6, 8 * width, dtype=torch.float32)
    recurrent = random(2, width, 4 * width, scale=width**-0.5)
    assert_close(fast.lstm(gates, recurrent, packing), reference.lstm(gates, recurrent, packing))


def test_the_lstm_is_pytorch_s():
    class Recording(RandomTensors):
        def read(self, name, shape, device):
            return state.setdefault(name, super().read(name, shape, device))

    state, cpu = {}, torch.device("cpu")
    ours = BiLstm(Weights(Recording(torch.float32), cpu, torch.float32), 10, 6)
    theirs = torch.nn.LSTM(10, 6, batch_first=True, bidirectional=True)
    theirs.load_state_dict(state)
    x, packing = torch.randn(1, 20, 10), Packing(torch.tensor([[0, 5], [7, 11]], dtype=torch.int32))
    actual = ours(reference, x, packing)
    for steps in packing.slices():
        assert_close(actual[:, steps], theirs(x[:, steps])[0].detach(), 1e-5)
