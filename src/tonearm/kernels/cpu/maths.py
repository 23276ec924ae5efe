"""Functions of one float32 that vectorise, which those of the C library do not."""

import math

import numpy as np
from numpy import float32 as f32

from tonearm.kernels.cpu.language import (
    Floats,
    Real,
    from_bits,
    helper,
    multiply_add,
    nearest,
    to_bits,
)


def _series(*coefficients: float) -> tuple[Real, ...]:
    return tuple(f32(value) for value in reversed(coefficients))


def _in_two_parts(value: float) -> tuple[Real, Real]:
    """Its first few bits, whose multiples are exact, and the rest."""
    high = round(value * 256) / 256
    return f32(high), f32(value - high)


LN2, PI = _in_two_parts(math.log(2)), _in_two_parts(math.pi)
EXP = _series(*(1 / math.factorial(n) for n in range(8)))
SINE = _series(*((-1) ** n / math.factorial(2 * n + 1) for n in range(6)))
# Abramowitz and Stegun's 7.1.26, which is within 1.5e-7 of erfc.
ERFC = _series(0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


@helper
def _polynomial(coefficients: tuple[Real, ...], x: Real) -> Real:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = multiply_add(total, x, coefficient)
    return total


@helper
def _remainder(x: Real, times: Real, period: tuple[Real, Real]) -> Real:
    return multiply_add(-times, period[1], multiply_add(-times, period[0], x))


@helper
def exp(x: Real) -> Real:
    """0 below -87, and no more than e^88."""
    bounded = f32(88) if x > f32(88) else x
    power = nearest(bounded * f32(1 / math.log(2)))
    value = _polynomial(EXP, _remainder(bounded, power, LN2))
    # Adding 2^23 leaves a whole number in the low bits, from which it moves to the exponent.
    value *= from_bits(to_bits(multiply_add(power, f32(1), f32(2**23 + 127))) << 23)
    return f32(0) if x < f32(-87) else value


@helper
def sigmoid(x: Real) -> Real:
    return f32(1) / (f32(1) + exp(-x))


@helper
def gelu(x: Real) -> Real:
    z = abs(x) * f32(0.5**0.5)
    tail = f32(0.5) * _polynomial(ERFC, f32(1) / (f32(1) + f32(0.3275911) * z)) * exp(-z * z)
    return x * (f32(1) - tail if x > f32(0) else tail)


@helper
def tanh(x: Real) -> Real:
    return f32(2) * sigmoid(f32(2) * x) - f32(1)


@helper
def gelu_tanh(x: Real) -> Real:
    return x * sigmoid(f32(2 * (2 / math.pi) ** 0.5) * (x + f32(0.044715) * x * x * x))


@helper
def sine_squared(x: Real) -> Real:
    turn = _remainder(x, nearest(x * f32(1 / math.pi)), PI)
    turn = f32(2) if abs(turn) > f32(2) else turn  # x was too large to have a fraction
    sine = turn * _polynomial(SINE, turn * turn)
    return sine * sine


@helper
def largest(x: Floats, count: int) -> Real:
    """NaN if any is. It compares bits, because a maximum of floats does not vectorise."""
    top = np.int32(-(2**31))
    for k in range(count):
        top = max(top, _ordered(to_bits(x[k]) if x[k] == x[k] else np.int32(2**31 - 1)))
    return from_bits(_ordered(top))


@helper
def _ordered(bits: np.int32) -> np.int32:
    return np.int32(bits ^ (2**31 - 1)) if bits < 0 else bits
