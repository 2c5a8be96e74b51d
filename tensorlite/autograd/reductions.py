"""Reductions over any axes. Their ops always get `axis` as a sorted tuple."""

import builtins
import math

import numpy as np

from tensorlite.autograd.elementwise import exp, sqrt, square, where
from tensorlite.autograd.engine import Op, Shape, as_tensor
from tensorlite.autograd.precision import pairwise_or_in_float64
from tensorlite.autograd.shapes import broadcast_to, resolve_axes
from tensorlite.autograd.tensor import Axes, Operand, Tensor


def _reduced_shape(shape: Shape, axis: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if position in axis else size for position, size in enumerate(shape))
    return tuple(size for position, size in enumerate(shape) if position not in axis)


def _count(x: Tensor, axis: Shape) -> int:
    return math.prod(x.shape[position] for position in axis)


def _restore(reduced: Tensor, x: Tensor, axis: Shape) -> Tensor:
    """Give back the axes that a reduction of `x` took away, with size 1."""
    return reduced.reshape(_reduced_shape(x.shape, axis, keepdims=True))


def _sum_rule(g: Tensor, y: Tensor, x: Tensor, axis: Shape, keepdims: bool) -> Tensor:
    lines_up = not g.shape or axis == tuple(range(len(axis)))  # broadcasting restores leading axes by itself
    return broadcast_to(g if lines_up else _restore(g, x, axis), x.shape)


@pairwise_or_in_float64
def _mean_forward(x: np.ndarray, axis: Shape, keepdims: bool) -> np.ndarray:
    return x.mean(axis, keepdims=keepdims)


def _mean_rule(g: Tensor, y: Tensor, x: Tensor, axis: Shape, keepdims: bool) -> Tensor:
    return _sum_rule(g / (_count(x, axis) or 1), y, x, axis, keepdims)


def _extreme_rule(g: Tensor, y: Tensor, x: Tensor, axis: Shape, keepdims: bool) -> Tensor:
    winners = (x == _restore(y, x, axis)).astype(x.dtype)
    return winners * (_restore(g, x, axis) / winners.sum(axis, keepdims=True))


@pairwise_or_in_float64
def _logsumexp_forward(x: np.ndarray, axis: Shape, keepdims: bool) -> np.ndarray:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peak = np.nan_to_num(x.max(axis, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    with np.errstate(divide="ignore"):  # the logarithm of an empty sum is −∞
        result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result.reshape(_reduced_shape(x.shape, axis, keepdims))


def _logsumexp_rule(g: Tensor, y: Tensor, x: Tensor, axis: Shape, keepdims: bool) -> Tensor:
    return _restore(g, x, axis) * exp(x - _restore(y, x, axis))


_sum = Op("sum", pairwise_or_in_float64(np.add.reduce), _sum_rule, shape=_reduced_shape)
_mean = Op("mean", _mean_forward, _mean_rule, shape=_reduced_shape)
_max = Op("max", lambda x, axis, keepdims: x.max(axis, keepdims=keepdims), _extreme_rule, shape=_reduced_shape)
_min = Op("min", lambda x, axis, keepdims: x.min(axis, keepdims=keepdims), _extreme_rule, shape=_reduced_shape)
_logsumexp = Op("logsumexp", _logsumexp_forward, _logsumexp_rule, shape=_reduced_shape)
_argmax = Op("argmax", np.argmax)
_argmin = Op("argmin", np.argmin)


def _reduce(op: Op, x: Operand, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    if not isinstance(keepdims, (bool, np.bool_)):  # NumPy's own functions have `dtype` or `out` in this position
        raise TypeError(f"{op.name} takes an axis and keepdims=True or False, not {keepdims!r}")
    return op(x, axis=tuple(sorted(resolve_axes(axis, x.ndim))), keepdims=bool(keepdims))


def sum(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce(_sum, x, axis, keepdims)


def mean(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce(_mean, x, axis, keepdims)


def max(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest values. Ties share the gradient evenly."""
    return _reduce(_max, x, axis, keepdims)


def min(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest values. Ties share the gradient evenly."""
    return _reduce(_min, x, axis, keepdims)


def logsumexp(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log Σ exp(x), without overflow."""
    return _reduce(_logsumexp, x, axis, keepdims)


def var(x: Operand, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """Σ (x − mean)² / (n − ddof). As in NumPy, the default is the population variance."""
    x = as_tensor(x)
    freedom = builtins.max(_count(x, resolve_axes(axis, x.ndim)) - ddof, 0)
    return sum(square(x - mean(x, axis, keepdims=True)), axis, keepdims) / freedom


def std(x: Operand, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """√var. Where all the values are equal, the gradient is 0, as in PyTorch."""
    variance = var(x, axis, ddof=ddof, keepdims=keepdims)
    flat = variance == 0
    return where(flat, 0, sqrt(where(flat, 1, variance)))


def argmax(x: Operand, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _argmax(x, axis=axis, keepdims=keepdims)


def argmin(x: Operand, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _argmin(x, axis=axis, keepdims=keepdims)
