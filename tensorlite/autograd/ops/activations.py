"""The activation functions that are ops. `nn` has their layers, and those that are composed of other ops."""

import functools
import math

import numpy as np
from numpy.typing import DTypeLike

from tensorlite.autograd.onnx import Graph, Onnx, in_float32
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.exponentials import exp, onnx_logaddexp
from tensorlite.autograd.precision import pairwise_or_in_float64
from tensorlite.autograd.primitive import Elementwise, Primitive, method
from tensorlite.autograd.promotion import floating
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor
from tensorlite.axes import resolve_axes

__all__ = ["erf", "log_softmax", "relu", "sigmoid", "softmax"]


NEGLIGIBLE = -60.0  # in float32, exp() of less counts as 0, which keeps slow denormal numbers out of the gradients


MILLS = (  # Mills's ratio over t, from the highest power down; within 1.1e-7 of its size up to |x| = 11
    0.0712899748, -0.418092877, 0.819244793, -0.609832573, 0.575451951,
    0.0504423761, 0.268997862, 0.245567582, 0.250244915,
)  # fmt: skip


def _cdf_forward(x: np.ndarray) -> np.ndarray:
    """Φ(x). So that float32 has a kernel, its tail is the density times a fitted polynomial in 1 / (1 + |x| / 4)."""
    if x.dtype == np.float32:
        t = 1 / (abs(x) * 0.25 + 1)
        tail = _density_forward(x) * (t * functools.reduce(lambda total, c: total * t + c, MILLS))
        return np.where(x > 0, 1 - tail, tail)
    from scipy.special import ndtr  # late: it is slow to import

    return ndtr(x.astype(np.float64))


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
def log_softmax_forward(x: np.ndarray, axis: int) -> np.ndarray:
    shifted = x - x.max(axis, keepdims=True) if x.size else x
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)) if x.size else x


def _onnx_sigmoid(w: Graph, x: str) -> str:
    """Written out, since onnxruntime's own is 0 below −18, and its logarithm −∞."""
    return w.add("Reciprocal", w.add("Add", w.add("Exp", w.add("Neg", x)), 1))


def _onnx_doubled_cdf(w: Graph, x: str) -> str:
    return w.add("Add", w.add("Erf", w.add("Div", x, 2**0.5)), 1)


_density = Elementwise("normal_density", _density_forward, lambda g, y, x: -g * x * y)
_cdf = Elementwise(
    "normal_cdf",
    _cdf_forward,
    lambda g, y, x: g * _density(x),
    onnx=Onnx(lambda w, x: w.add("Mul", _onnx_doubled_cdf(w, x), 0.5), float32=True),
)
exact_gelu = Elementwise(
    "gelu",
    lambda x: x * _cdf_forward(x),
    lambda g, y, x: g * (_cdf(x) + x * _density(x)),
    onnx=Onnx(lambda w, x: w.add("Mul", w.add("Mul", x, _onnx_doubled_cdf(w, x)), 0.5), float32=True),
)
_relu = Elementwise(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, y, x: where(y <= 0, 0, g),
    onnx=in_float32("Relu", lambda w, x: w.add("Max", x, 0)),
)
sigmoid = Elementwise(
    "sigmoid", _sigmoid_forward, lambda g, y, x: g * y * (1 - y), method="sigmoid sigmoid_", onnx=_onnx_sigmoid
)
softplus = Elementwise(
    "softplus",
    lambda x: np.logaddexp(x, 0),
    lambda g, y, x: g * sigmoid(x),
    onnx=in_float32("Softplus", lambda w, x: onnx_logaddexp(w, x, 0)),
)
_softmax = Primitive(
    "softmax",
    _softmax_forward,
    lambda g, y, x, axis: y * (g - (g * y).sum(axis, keepdims=True)),
    shape=lambda x, axis: x,
    onnx=lambda w, x, axis: w.add("Softmax", x, axis=axis),
    mixes="axis",
)
_log_softmax = Primitive(
    "log_softmax",
    log_softmax_forward,
    lambda g, y, x, axis: g - exp(y) * g.sum(axis, keepdims=True),
    shape=lambda x, axis: x,
    onnx=lambda w, x, axis: w.add("LogSoftmax", x, axis=axis),
    mixes="axis",
)


@method("relu relu_")
def relu(input: Operand, inplace: bool = False) -> Tensor:
    return input._change(_relu) if inplace and isinstance(input, Tensor) else _relu(input)


@method("erf erf_")
def erf(input: Operand) -> Tensor:
    return _cdf(as_tensor(input) * math.sqrt(2)) * 2 - 1


def _along(op: Primitive, input: Operand, dim: int | None, dtype: DTypeLike | None) -> Tensor:
    x = floating(input) if dtype is None else as_tensor(input).astype(dtype)
    if not x.ndim:
        return op(x.reshape(1), axis=0).reshape(())
    return op(x, axis=resolve_axes(int(x.ndim not in (1, 3)) if dim is None else dim, x.ndim)[0])


@method()
def softmax(input: Operand, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Without `dim`, as in PyTorch: along axis 0 of one or three, and otherwise along axis 1."""
    return _along(_softmax, input, dim, dtype)


@method()
def log_softmax(input: Operand, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    return _along(_log_softmax, input, dim, dtype)
