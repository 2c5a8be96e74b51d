"""Activation functions, and a layer for each."""

import functools
import math

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd import Op, Tensor, exp, tanh, where
from tensorlite.autograd.engine import Elementwise, as_tensor
from tensorlite.autograd.precision import pairwise_or_in_float64
from tensorlite.autograd.shapes import resolve_axes
from tensorlite.autograd.tensor import Operand
from tensorlite.autograd.updating import offering_inplace, spend
from tensorlite.errors import UsageError
from tensorlite.nn.module import Module

NEGLIGIBLE = -60.0  # in float32, exp() of less counts as 0, which keeps slow denormal numbers out of the gradients
MILLS = (  # Mills's ratio over t, from the highest power down; within 1.1e-7 of its size up to |x| = 11
    0.0712899748, -0.418092877, 0.819244793, -0.609832573, 0.575451951,
    0.0504423761, 0.268997862, 0.245567582, 0.250244915,
)  # fmt: skip
CDF_LIMIT, CDF_STEPS = 40, 128  # beyond ±40 the normal distribution is exactly 0 or 1 in float64; entries a unit


@functools.cache
def _cdf_table() -> np.ndarray:
    points = np.arange(-CDF_LIMIT * CDF_STEPS, CDF_LIMIT * CDF_STEPS + 1) / CDF_STEPS
    return np.array([math.erfc(-point / math.sqrt(2)) / 2 for point in points.tolist()])


def _cdf_forward(x: np.ndarray) -> np.ndarray:
    """Φ(x). NumPy has no erf.

    In float32 the tail is the density times a fitted polynomial in 1 / (1 + |x| / 4). Float64 takes the nearest entry
    of a table, and five terms of Taylor's.
    """
    if x.dtype == np.float32:
        t = 1 / (abs(x) * 0.25 + 1)
        tail = _density_forward(x) * (t * functools.reduce(lambda total, c: total * t + c, MILLS))
        return np.where(x > 0, 1 - tail, tail)
    clipped = np.clip(x.astype(np.float64), -CDF_LIMIT, CDF_LIMIT)
    nearest = np.rint(np.nan_to_num(clipped) * CDF_STEPS)
    a = nearest / CDF_STEPS
    d, a2 = clipped - a, a * a
    series = d * (1 - d * (a / 2 - d * ((a2 - 1) / 6 - d * (a * (a2 - 3) / 24 - d * (a2 * (a2 - 6) + 3) / 120))))
    cdf = _cdf_table()[nearest.astype(np.intp) + CDF_LIMIT * CDF_STEPS] + np.exp(-a2 / 2) / math.sqrt(math.tau) * series
    return cdf.astype(np.result_type(x.dtype, 1.0))


def _density_forward(x: np.ndarray) -> np.ndarray:
    exponent = x * x * -0.5
    if x.dtype == np.float32:
        return np.where(exponent < NEGLIGIBLE, 0, np.exp(np.maximum(exponent, NEGLIGIBLE)) * math.tau**-0.5)
    return np.exp(exponent) * math.tau**-0.5


def _sigmoid_forward(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))  # never overflows
    return np.where(x < 0, small, 1) / (1 + small)


@pairwise_or_in_float64
def _softmax_forward(x: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True) if x.size else x)
    return powers * (1 / powers.sum(axis, keepdims=True)) if x.size else powers


@pairwise_or_in_float64
def _log_softmax_forward(x: np.ndarray, axis: int) -> np.ndarray:
    shifted = x - x.max(axis, keepdims=True) if x.size else x
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)) if x.size else x


_density = Elementwise("normal_density", _density_forward, lambda g, y, x: -g * x * y)
_cdf = Elementwise("normal_cdf", _cdf_forward, lambda g, y, x: g * _density(x))
_gelu = Elementwise("gelu", lambda x: x * _cdf_forward(x), lambda g, y, x: g * (_cdf(x) + x * _density(x)))
_relu = Elementwise("relu", lambda x: np.maximum(x, 0), lambda g, y, x: where(y <= 0, 0, g))
sigmoid = Elementwise("sigmoid", _sigmoid_forward, lambda g, y, x: g * y * (1 - y))
softplus = Elementwise("softplus", lambda x: np.logaddexp(x, 0), lambda g, y, x: g * sigmoid(x))
_softmax = Op(
    "softmax",
    _softmax_forward,
    lambda g, y, x, axis: y * (g - (g * y).sum(axis, keepdims=True)),
    shape=lambda x, axis: x,
)
_log_softmax = Op(
    "log_softmax",
    _log_softmax_forward,
    lambda g, y, x, axis: g - exp(y) * g.sum(axis, keepdims=True),
    shape=lambda x, axis: x,
)


def relu(input: Operand, inplace: bool = False) -> Tensor:
    """max(x, 0). `inplace` is accepted for code written for PyTorch; the input is never changed."""
    return spend(input, _relu(input)) if inplace else _relu(input)


@offering_inplace
def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    x = as_tensor(input)
    return where(x > 0, x, x * negative_slope)


def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """x Φ(x), with the exact normal distribution Φ, or with its approximation by "tanh"."""
    if approximate == "none":
        return _gelu(input)
    if approximate != "tanh":
        raise UsageError(f'approximate is "none" or "tanh", not {approximate!r}')
    x = as_tensor(input)
    return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))  # (1 + tanh(u)) / 2 is σ(2u)


def erf(input: Operand) -> Tensor:
    return _cdf(as_tensor(input) * math.sqrt(2)) * 2 - 1


def softmax(input: Operand, dim: int = -1, dtype: DTypeLike | None = None) -> Tensor:
    input = input if dtype is None else as_tensor(input).astype(dtype)
    return _softmax(input, axis=resolve_axes(dim, as_tensor(input).ndim)[0])


def log_softmax(input: Operand, dim: int = -1) -> Tensor:
    return _log_softmax(input, axis=resolve_axes(dim, as_tensor(input).ndim)[0])


class ReLU(Module):
    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is accepted for code written for PyTorch; the input is never changed."""
        self.inplace = inplace

    def forward(self, x: Operand) -> Tensor:
        return relu(x, self.inplace)


class LeakyReLU(Module):
    inplace = False

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, x: Operand) -> Tensor:
        return leaky_relu(x, self.negative_slope, self.inplace)


class GELU(Module):
    approximate = "none"

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Operand) -> Tensor:
        return gelu(x, self.approximate)


class Tanh(Module):
    def forward(self, x: Operand) -> Tensor:
        return tanh(x)


class Sigmoid(Module):
    def forward(self, x: Operand) -> Tensor:
        return sigmoid(x)


class Softmax(Module):
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Tensor:
        return softmax(x, self.dim)


class LogSoftmax(Softmax):
    def forward(self, x: Operand) -> Tensor:
        return log_softmax(x, self.dim)
