"""Kernels that go element by element or row by row. Arrays are flat, (size,), unless a docstring says otherwise."""

import math
from typing import Any

import numpy as np

from tensorlite.cpu.runtime.kernels import LANES, Floats, Longs, advance, helper, kernel
from tensorlite.cpu.tuned.draws import uniform
from tensorlite.cpu.tuned.vectors import absolute, fma, if_greater, load_first, power_of_two, store_first, zeros

NEGLIGIBLE = -60.0  # exp() of less counts as 0, which keeps slow denormal numbers out of the gradients
SUM_BLOCK = 32  # rows are summed in blocks: short chains overlap in the CPU, and lose fewer digits


@helper
def rectify(v: Any) -> Any:
    """max(v, 0), and NaN for NaN."""
    return if_greater(0.0, v, 0.0, v)


@kernel
def clear(out: Floats, size: int) -> None:
    for i in range(size):
        out[i] = 0


@kernel
def add(a: Floats, b: Floats, out: Floats, size: int, relu: int) -> None:
    """out = a + b, rectified if `relu`. `out` may be `a`."""
    for i in range(0, size, LANES):
        total = load_first(a, i, size - i) + load_first(b, i, size - i)
        store_first(out, i, rectify(total) if relu else total, size - i)


@kernel
def relu(x: Floats, y: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        store_first(y, i, rectify(load_first(x, i, size - i)), size - i)


@kernel
def relu_gradient(y: Floats, dy: Floats, dx: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        store_first(dx, i, if_greater(load_first(y, i, size - i), 0.0, load_first(dy, i, size - i), 0.0), size - i)


@helper
def _exp(v: Any) -> Any:
    """exp(v) for v ≤ 0, as 2**n · exp(r) with |r| ≤ ln(2) / 2."""
    n = fma(if_greater(v, NEGLIGIBLE, v, NEGLIGIBLE), 1 / math.log(2), 12582912.0) - 12582912.0  # rounds to whole
    r = fma(n, 2.12194440e-4, fma(n, -0.693359375, v))  # ln(2) in two parts, the first exact when multiplied
    series = fma(fma(fma(fma(fma(fma(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5), r, 1.0), r, 1.0)
    return if_greater(NEGLIGIBLE, v, 0.0, series * power_of_two(n))


@helper
def _normal(x: Any) -> Any:
    """The normal distribution's cumulative probability and density (Abramowitz and Stegun 26.2.17)."""
    density, t = _exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)), 1.0 / fma(absolute(x), 0.2316419, 1.0)
    series = fma(fma(fma(fma(t, 1.330274429, -1.821255978), t, 1.781477937), t, -0.356563782), t, 0.319381530)
    tail = density * t * series
    return if_greater(x, 0.0, 1.0 - tail, tail), density


@kernel
def gelu(x: Floats, y: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        v = load_first(x, i, size - i)
        store_first(y, i, v * _normal(v)[0], size - i)


@kernel
def gelu_gradient(x: Floats, dy: Floats, dx: Floats, size: int) -> None:
    for i in range(0, size, LANES):
        v = load_first(x, i, size - i)
        probability, density = _normal(v)
        store_first(dx, i, load_first(dy, i, size - i) * fma(v, density, probability), size - i)


@kernel
def dropout(
    x: Floats, y: Floats, key: Longs, site: int, n: int, pixels: int, channels: int, p: float, scale: float
) -> None:
    """x and y are (n, pixels, channels), but the mask is drawn in the order (n, channels, pixels).

    `key` is (stream, position of the first row in the whole batch). The same call turns dy into dx.
    """
    for row in range(n):
        for pixel in range(pixels):
            at, drawn = (row * pixels + pixel) * channels, (key[1] + row) * channels * pixels + pixel
            for c in range(channels):
                y[at + c] = x[at + c] * (scale if uniform(key[0], site, drawn + c * pixels) >= p else np.float32(0))


@kernel
def add_bias(y: Floats, bias: Floats, rows: int, columns: int) -> None:
    """y (rows, columns) += bias (columns,)."""
    for row in range(rows):
        for j in range(0, columns, LANES):
            at, count = row * columns + j, columns - j
            store_first(y, at, load_first(y, at, count) + load_first(bias, j, count), count)


@kernel
def sum_rows(x: Floats, sums: Floats, n: int, rows: int, columns: int, scale: float) -> None:
    """sums (n, columns) = scale · x (n, rows, columns) summed over its rows."""
    for matrix in range(n):
        a, out = advance(x, matrix * rows * columns), advance(sums, matrix * columns)
        for first in range(0, rows, SUM_BLOCK):
            for j in range(0, columns, LANES):
                total, count = zeros(1), columns - j
                for row in range(first, min(rows, first + SUM_BLOCK)):
                    total += load_first(a, row * columns + j, count)
                store_first(out, j, fma(total, scale, load_first(out, j, count if first else 0)), count)


@kernel
def spread_rows(sums: Floats, x: Floats, n: int, rows: int, columns: int, scale: float) -> None:
    """Every row of x (n, rows, columns) = scale · sums (n, columns): the gradient of `sum_rows`."""
    for matrix in range(n):
        for row in range(matrix * rows, (matrix + 1) * rows):
            for j in range(0, columns, LANES):
                spread = load_first(sums, matrix * columns + j, columns - j) * scale
                store_first(x, row * columns + j, spread, columns - j)


@kernel
def cross_entropy(
    logits: Floats, labels: Longs, losses: Floats, slopes: Floats, fault: Longs, n: int, classes: int, smoothing: float
) -> None:
    """losses (n,) of logits (n, classes), and their derivatives `slopes` (n, classes). A bad label sets `fault`."""
    for row in range(n):
        x, out, label = advance(logits, row * classes), advance(slopes, row * classes), labels[row]
        if label < 0 or label >= classes:
            fault[0], label = 1, 0
        top, total, mean = x[0], 0.0, 0.0
        for j in range(classes):
            top = max(top, x[j])
        for j in range(0, classes, LANES):
            store_first(out, j, _exp(load_first(x, j, classes - j) - top), classes - j)
        for j in range(classes):
            total += out[j]
            mean += (x[j] - top) / classes if smoothing else 0.0
        for j in range(classes):
            out[j] = out[j] / total - smoothing / classes
        out[label] -= 1 - smoothing
        losses[row] = math.log(total) - (1 - smoothing) * (x[label] - top) - smoothing * mean


@kernel
def accuracy(logits: Floats, labels: Longs, out: Floats, n: int, classes: int) -> None:
    """out[0] = the share of the rows of logits (n, classes) whose first maximum is at their label."""
    correct = 0
    for row in range(n):
        x, best = advance(logits, row * classes), 0
        for j in range(1, classes):
            best = j if x[j] > x[best] or (x[j] != x[j] and x[best] == x[best]) else best  # NaN is NumPy's maximum
        correct += best == labels[row]
    out[0] = correct / n


@kernel
def scale_rows(x: Floats, scales: Floats, y: Floats, rows: int, columns: int) -> None:
    """y (rows, columns) = x · scales (rows, 1)."""
    for row in range(rows):
        for at in range(row * columns, (row + 1) * columns):
            y[at] = x[at] * scales[row]
