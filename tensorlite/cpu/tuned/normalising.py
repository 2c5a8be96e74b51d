"""Batch normalisation over x (rows, channels). `moments` is (2, channels): the mean and the biased variance."""

from typing import Any

from tensorlite.cpu.runtime.kernels import LANES, Floats, helper, kernel
from tensorlite.cpu.tuned.pointwise import SUM_BLOCK, rectify
from tensorlite.cpu.tuned.vectors import fma, if_greater, load_first, sqrt, store_first, zeros

ROW_BLOCK = 64  # rows that stay in the first cache while their channels go by, a register at a time


@helper
def _gather(sums: Floats, at: int, part: Any, count: int, first: int) -> None:
    store_first(sums, at, part + load_first(sums, at, count if first else 0), count)


@kernel
def measure(x: Floats, moments: Floats, sums: Floats, rows: int, channels: int) -> None:
    """Fill `moments` in one pass, measuring from a rough mean so that no digits cancel. `sums` is scratch like it."""
    step = max(1, rows // 17)
    for c in range(0, channels, LANES):
        rough, count = zeros(1), channels - c
        for row in range(0, rows, step):
            rough += load_first(x, row * channels + c, count)
        store_first(moments, c, rough / ((rows + step - 1) // step), count)
    for first in range(0, rows, SUM_BLOCK):
        for c in range(0, channels, LANES):
            count = channels - c
            rough, total, squares = load_first(moments, c, count), zeros(1), zeros(1)
            for row in range(first, min(rows, first + SUM_BLOCK)):
                distance = load_first(x, row * channels + c, count) - rough
                total, squares = total + distance, fma(distance, distance, squares)
            _gather(sums, c, total, count, first)
            _gather(sums, channels + c, squares, count, first)
    for c in range(channels):
        shift = sums[c] / rows
        moments[c] += shift
        variance = sums[channels + c] / rows - shift * shift
        moments[channels + c] = 0.0 if variance < 0 else variance


@kernel
def blend(old: Floats, value: Floats, new: Floats, channels: int, keep: float, take: float) -> None:
    """A running statistic's update."""
    for c in range(channels):
        new[c] = keep * old[c] + take * value[c]


@helper
def _coefficients(mean: Floats, variance: Floats, weight: Floats, bias: Floats, c: int, count: int, eps: float) -> Any:
    inverse = 1.0 / sqrt(load_first(variance, c, count) + eps)
    return load_first(mean, c, count), inverse, inverse * load_first(weight, c, count), load_first(bias, c, count)


@kernel
def normalise(
    x: Floats, mean: Floats, variance: Floats, weight: Floats, bias: Floats, y: Floats,
    rows: int, channels: int, eps: float, relu: int,
) -> None:  # fmt: skip
    """y = (x − mean) / √(variance + eps) · weight + bias, rectified if `relu`."""
    for first in range(0, rows, ROW_BLOCK):
        for c in range(0, channels, LANES):
            count = channels - c
            centre, _, scale, shift = _coefficients(mean, variance, weight, bias, c, count, eps)
            for row in range(first, min(rows, first + ROW_BLOCK)):
                v = fma(load_first(x, row * channels + c, count) - centre, scale, shift)
                store_first(y, row * channels + c, rectify(v) if relu else v, count)


@helper
def _arriving(x: Floats, dy: Floats, at: int, count: int, coefficients: Any, relu: int) -> Any:
    """x − mean, and the part of dy that passes the ReLU, whose output is cheaper to compute again than to read."""
    centre, _, scale, shift = coefficients
    distance, gradient = load_first(x, at, count) - centre, load_first(dy, at, count)
    return distance, if_greater(fma(distance, scale, shift), 0.0, gradient, 0.0) if relu else gradient


@kernel
def normalise_gradients(
    x: Floats, mean: Floats, variance: Floats, weight: Floats, bias: Floats, dy: Floats,
    dx: Floats, d_weight: Floats, d_bias: Floats, rows: int, channels: int, eps: float, relu: int,
) -> None:  # fmt: skip
    """The gradients of `normalise`, where the mean and the variance are those of x itself."""
    for first in range(0, rows, SUM_BLOCK):
        for c in range(0, channels, LANES):
            count, total, moment = channels - c, zeros(1), zeros(1)
            coefficients = _coefficients(mean, variance, weight, bias, c, count, eps)
            for row in range(first, min(rows, first + SUM_BLOCK)):
                distance, gradient = _arriving(x, dy, row * channels + c, count, coefficients, relu)
                total, moment = total + gradient, fma(gradient, distance, moment)
            _gather(d_bias, c, total, count, first)
            _gather(d_weight, c, moment * coefficients[1], count, first)
    for first in range(0, rows, ROW_BLOCK):
        for c in range(0, channels, LANES):
            count = channels - c
            coefficients = _coefficients(mean, variance, weight, bias, c, count, eps)
            level = load_first(d_bias, c, count) * (1 / rows)
            slope = load_first(d_weight, c, count) * coefficients[1] * (-1 / rows)
            for row in range(first, min(rows, first + ROW_BLOCK)):
                distance, gradient = _arriving(x, dy, row * channels + c, count, coefficients, relu)
                store_first(dx, row * channels + c, fma(distance, slope, gradient - level) * coefficients[2], count)
