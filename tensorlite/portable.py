"""Elementary functions in float64 that give the same bits on every machine, for Python numbers and for arrays.

libm and NumPy's loops round differently from one system and CPU to the next. These use only what IEEE 754 fixes:
the four operations, the square root and powers of two. They are for what leads to weights outside the kernels.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

LN2_HEAD, LN2_TAIL = 0.6931471803691238, 1.9082149292705877e-10  # a whole multiple of the head is exact
ROUNDER = float(3 << 51)  # a sum with this has no fraction
PIECE = 1 << 13
EXP_SERIES = [1 / math.factorial(k) for k in range(15)]
LOG_SERIES = [2 / k for k in range(1, 25, 2)]
COS_SERIES = [(-1) ** k / math.factorial(2 * k) for k in range(12)]


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = 0.0
    for coefficient in reversed(coefficients):
        total *= x
        total += coefficient
    return total


def _nearest_whole(x: Any) -> Any:
    return x + ROUNDER - ROUNDER


def exp(x: Any) -> Any:
    """For an x of moderate size: within ±1e9."""
    twos = _nearest_whole(x / LN2_HEAD)
    return np.ldexp(_polynomial(x - twos * LN2_HEAD - twos * LN2_TAIL, EXP_SERIES), np.int32(twos))


def log(x: Any) -> Any:
    """For a finite x above 0. With x = 2ⁿf and f from √½ to √2, log f = 2 artanh((f − 1) / (f + 1))."""
    twos = np.frexp(x * math.sqrt(0.5))[1]
    fraction = np.ldexp(x, -twos)
    ratio = (fraction - 1) / (fraction + 1)
    return twos * LN2_HEAD + (ratio * _polynomial(ratio * ratio, LOG_SERIES) + twos * LN2_TAIL)


def cos(x: Any) -> Any:
    """Its error is absolute: about 1e-16 times the larger of 1 and |x|."""
    halves = _nearest_whole(x / math.pi)
    rest = x - halves * math.pi
    return (1 - 2 * (halves % 2)) * _polynomial(rest * rest, COS_SERIES)


def sin(x: Any) -> Any:
    return cos(x - math.pi / 2)


def power(base: float, exponent: float) -> float:
    """Of two numbers, the base 0 or more. The exponent's whole part is done by squaring, so x¹ is x."""
    if exponent < 0:
        return 1 / power(base, -exponent)
    if not base:
        return float(not exponent)
    whole, fraction = int(exponent), exponent % 1
    result = float(exp(fraction * float(log(base)))) if fraction else 1.0
    while whole:
        if whole & 1:
            result *= base
        base, whole = base * base, whole >> 1
    return result


def normal(
    generator: np.random.Generator, shape: tuple[int, ...], mean: float = 0.0, std: float = 1.0, dtype: Any = np.float64
) -> np.ndarray:
    """Normal numbers, by Box and Muller's method. The generator's own draws its tails through libm.

    All sizes are drawn before all angles. They are worked out a piece at a time, which stays in the cache.
    """
    result, sizes = np.empty(shape, dtype), copy.deepcopy(generator)
    pieces = np.array_split(result.reshape(-1), 1 + result.size // PIECE)
    for piece in pieces:
        generator.random(piece.size)
    for piece in pieces:
        piece[:] = (
            np.sqrt(-2 * log(1 - sizes.random(piece.size))) * cos(math.tau * generator.random(piece.size)) * std + mean
        )
    return result


def normal_quantile(share: float) -> float:
    """The x below which this share of the normal distribution lies, for a share from 1e-9 to 1 − 1e-9.

    Newton's method from 0 never overshoots, and Φ(x) − ½ is the density times x + x³/3 + x⁵/15 + …
    """
    x, step = 0.0, 1.0
    while step > 1e-7:
        series, term, odd = 0.0, x, 1
        while series + term != series:
            series, term, odd = series + term, term * x * x / (odd + 2), odd + 2
        step = abs(share - 0.5) * math.sqrt(math.tau) * float(exp(x * x / 2)) - series
        x += step
    return math.copysign(x, share - 0.5)
