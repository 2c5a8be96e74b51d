"""Reductions over any axes, and running ones along an axis. Their ops always get `axis` as a sorted tuple."""

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorlite.autograd.engine import GradientRule, Op
from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.arithmetic import sqrt, square
from tensorlite.autograd.ops.comparisons import logical_not, maximum, minimum, where
from tensorlite.autograd.ops.exponentials import exp
from tensorlite.autograd.ops.indexing import flip, take_along_axis
from tensorlite.autograd.ops.joining import concatenate, pad
from tensorlite.autograd.ops.shapes import broadcast_to, expand_dims, one_axis
from tensorlite.autograd.precision import in_float64, pairwise_or_in_float64
from tensorlite.autograd.primitive import Primitive, method, numpy_function
from tensorlite.autograd.promotion import floating
from tensorlite.autograd.spellings import ValuesAndIndices, spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor
from tensorlite.axes import Axes, Shape, along, resolve_axes
from tensorlite.errors import UsageError

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumprod", "cumsum", "diff", "logsumexp", "max", "mean", "min",
    "norm", "prod", "std", "sum", "var",
]  # fmt: skip


def _reduced_shape(shape: Shape, axis: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if position in axis else size for position, size in enumerate(shape))
    return tuple(size for position, size in enumerate(shape) if position not in axis)


def _count(x: Tensor, axis: Shape) -> int:
    return math.prod(x._shape[position] for position in axis)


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
    peak = np.nan_to_num(x.max(axis, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    with np.errstate(divide="ignore"):  # the logarithm of an empty sum is −∞
        result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result.reshape(_reduced_shape(x.shape, axis, keepdims))


def _logsumexp_rule(g: Tensor, y: Tensor, x: Tensor, axis: Shape, keepdims: bool) -> Tensor:
    return _restore(g, x, axis) * exp(x - _restore(y, x, axis))


def _onnx_reduce(w: Graph, x: str, axis: Shape, keepdims: bool, kind: str) -> str:
    return w.add(kind, x, w.constant(axis, dtype=np.int64), keepdims=keepdims) if axis else x


def _onnx_sum(w: Graph, x: str, axis: Shape, keepdims: bool) -> str:
    """Integers are summed in two halves, since onnxruntime adds them as doubles."""
    if w.dtype.kind == "f":
        return _onnx_reduce(w, x, axis, keepdims, "ReduceSum")
    rest = w.add("Mod", x, 2**32)
    halves = w.add("Div", w.add("Sub", x, rest), 2**32), rest
    high, low = (_onnx_reduce(w, half, axis, keepdims, "ReduceSum") for half in halves)
    return w.add("Add", w.add("Mul", high, 2**32), low)


def _onnx_extreme(w: Graph, x: str, axis: Shape, keepdims: bool, kind: str) -> str:
    """Runtimes skip a NaN, so it is added back."""
    found = _onnx_reduce(w, x, axis, keepdims, kind)
    if w.dtype.kind != "f":
        return found
    return w.add("Add", found, _onnx_sum(w, w.add("Where", w.add("IsNaN", x), x, 0), axis, keepdims))


def _onnx_logsumexp(w: Graph, x: str, axis: Shape, keepdims: bool) -> str:
    """Written out, since runtimes' own differ where a row holds nothing but −∞."""
    peak = _onnx_reduce(w, x, axis, True, "ReduceMax")
    result = w.add("Add", w.add("Log", _onnx_sum(w, w.add("Exp", w.add("Sub", x, peak)), axis, True)), peak)
    result = w.add("Where", w.add("Equal", w.add("Abs", peak), math.inf), peak, result)
    return result if keepdims or not axis else w.add("Squeeze", result, w.constant(axis))


def _onnx_position(kind: str) -> Callable[..., str]:
    def form(w: Graph, x: str, axis: int | None, keepdims: bool) -> str:
        if axis is not None and w.shapes[x][0]:
            return w.add(kind, x, axis=axis, keepdims=bool(keepdims))
        found = w.add(kind, w.add("Reshape", x, w.constant([-1])))
        return w.reshape(found, [[1] * len(shape) if keepdims else [] for shape in w.shapes[x]])

    return form


def _reduction(
    name: str, forward: Callable[..., Any], rule: GradientRule, form: Any, linear: bool = False
) -> Primitive:
    return Primitive(
        name, forward, rule, shape=_reduced_shape, onnx=form, mixes="reduced", linear=linear, cheap_rules=linear
    )


_sum = _reduction("sum", pairwise_or_in_float64(np.add.reduce), _sum_rule, _onnx_sum, linear=True)
_mean = _reduction("mean", _mean_forward, _mean_rule, partial(_onnx_reduce, kind="ReduceMean"), linear=True)
_max = _reduction(
    "max",
    lambda x, axis, keepdims: x.max(axis, keepdims=keepdims),
    _extreme_rule,
    partial(_onnx_extreme, kind="ReduceMax"),
)
_min = _reduction(
    "min",
    lambda x, axis, keepdims: x.min(axis, keepdims=keepdims),
    _extreme_rule,
    partial(_onnx_extreme, kind="ReduceMin"),
)
_logsumexp = _reduction("logsumexp", _logsumexp_forward, _logsumexp_rule, _onnx_logsumexp)
_argmax = Primitive("argmax", np.argmax, onnx=Onnx(_onnx_position("ArgMax"), compares=True), mixes="resized")
_argmin = Primitive("argmin", np.argmin, onnx=Onnx(_onnx_position("ArgMin"), compares=True), mixes="resized")
_cumsum: Primitive = Primitive(
    "cumsum",
    in_float64(np.cumsum),
    lambda g, y, x, axis: flip(_cumsum(flip(g, axis), axis=axis), axis),
    onnx=lambda w, x, axis: w.add("CumSum", x, w.constant(axis)),
    mixes="axis",
)


def _counting(operand: Operand) -> Tensor:
    """Integers are summed as int64, where NumPy would keep them unsigned."""
    return x.astype(np.int64) if (x := as_tensor(operand)).dtype.kind == "u" else x


def _reduce(op: Op, x: Operand, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    if not isinstance(keepdims, (bool, np.bool_)):  # NumPy's own functions have `dtype` or `out` in this position
        raise TypeError(f"{op.name} takes an axis and keepdims=True or False, not {keepdims!r}")
    return op(x, axis=tuple(sorted(resolve_axes(axis, x.ndim))), keepdims=bool(keepdims))


@numpy_function(np.sum)
@method()
@spelled
def sum(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce(_sum, _counting(x), axis, keepdims)


@numpy_function(np.mean)
@method()
@spelled
def mean(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce(_mean, floating(x), axis, keepdims)


@numpy_function(np.max, np.amax)
@method()
@spelled
def amax(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest values. Ties share the gradient evenly."""
    return _reduce(_max, x, axis, keepdims)


@numpy_function(np.min, np.amin)
@method()
@spelled
def amin(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest values. Ties share the gradient evenly."""
    return _reduce(_min, x, axis, keepdims)


@method()
@spelled
def logsumexp(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log Σ exp(x), without overflow."""
    return _reduce(_logsumexp, floating(x), axis, keepdims)


@numpy_function(np.argmax)
@method()
@spelled
def argmax(x: Operand, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _argmax(x, axis=axis, keepdims=keepdims)


@numpy_function(np.argmin)
@method()
@spelled
def argmin(x: Operand, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _argmin(x, axis=axis, keepdims=keepdims)


def _extreme(name: str, reduce: Callable[..., Tensor], position: Callable[..., Tensor], pairwise: Op) -> Any:
    def extreme(x: Operand, *given: Any, **options: Any) -> Any:
        """The extreme; along one `dim`, (values, indices); with `axis=`, the values; of two tensors, of each pair."""
        if isinstance(first := given[0] if given else options.get("dim", options.get("other")), (Tensor, np.ndarray)):
            return pairwise(x, first, *given[1:], **{name: one for name, one in options.items() if name != "other"})
        if not isinstance(first, (int, np.integer)):
            return reduce(x, *given, **options)
        indices = position(x, *given, **options)
        kept = indices if indices.ndim == as_tensor(x).ndim else expand_dims(indices, int(first))
        return ValuesAndIndices(take_along_axis(x, kept, int(first)).reshape(indices.shape), indices)

    return method(name)(extreme)


max, min = _extreme("max", amax, argmax, maximum), _extreme("min", amin, argmin, minimum)


@numpy_function(np.var)
def _var(x: Operand, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """Σ (x − mean)² / (n − ddof). As in NumPy, the default is the population variance."""
    x = floating(x)
    freedom = builtins.max(_count(x, resolve_axes(axis, x.ndim)) - ddof, 0)
    return sum(square(x - mean(x, axis, keepdims=True)), axis, keepdims) / freedom


@numpy_function(np.std)
def _std(x: Operand, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """√var. Where all the values are equal, the gradient is 0, as in PyTorch."""
    variance = _var(x, axis, ddof=ddof, keepdims=keepdims)
    flat = variance == 0
    return where(flat, 0, sqrt(where(flat, 1, variance)))


def _spread(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    either = spelled(function, correction="ddof", unbiased="ddof")

    def spread(x: Operand, *given: Any, **options: Any) -> Tensor:
        """Divided by n − 1, as in PyTorch. With `axis=` or `ddof=` it is NumPy's, and divided by n − ddof."""
        names = ("unbiased",) if given and isinstance(given[0], bool) else ("dim", "unbiased", "keepdim")
        options |= zip(names[: len(given)], given, strict=True)
        options = {name: value for name, value in options.items() if value is not None or name == "axis"}
        if not options.keys() & {"axis", "ddof", "correction", "unbiased"}:
            options["ddof"] = 1
        return either(x, **options)

    return method(name)(spread)


var, std = _spread("var", _var), _spread("std", _std)


@method()
@spelled
def any(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return sum(as_tensor(x).astype(bool), axis, keepdims) > 0


@method()
@spelled
def all(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return ~any(logical_not(x), axis, keepdims)


@numpy_function(np.prod, only_for_gradient=True)
@method()
@spelled
def prod(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """By halves, so that no gradient divides by a factor, which may be 0."""
    x = as_tensor(x)
    axes, x = resolve_axes(axis, x.ndim), x.to(x.dtype if x.dtype.kind == "f" else np.int64, copy=True)
    for at in axes:
        while (size := x.shape[at]) != 1:
            x = pad(x, [(0, (size % 2 if size else 2) * (other == at)) for other in range(x.ndim)], constant_values=1)
            x = x[along(at, slice(0, None, 2))] * x[along(at, slice(1, None, 2))]
    return x if keepdims else x.squeeze(axis=axes)


@numpy_function(np.cumsum, only_for_gradient=True)
@method()
@spelled
def cumsum(x: Operand, axis: int | None = None) -> Tensor:
    x, axis = one_axis(x, axis)
    return _cumsum(_counting(x), axis=axis)


@numpy_function(np.cumprod, only_for_gradient=True)
@method()
@spelled
def cumprod(x: Operand, axis: int | None = None) -> Tensor:
    """By doubling spans, for the same reason."""
    (x, axis), span = one_axis(x, axis), 1
    x = x.to(x.dtype if x.dtype.kind == "f" else np.int64, copy=True)
    while span < x.shape[axis]:
        later = x[along(axis, slice(span, None))] * x[along(axis, slice(-span))]
        x, span = concatenate([x[along(axis, slice(span))], later], axis), 2 * span
    return x


@numpy_function(np.diff, only_for_gradient=True)
@method()
@spelled
def diff(
    x: Operand, n: int = 1, axis: int = -1, prepend: Operand | None = None, append: Operand | None = None
) -> Tensor:
    x, axis = one_axis(x, axis)
    if n and (prepend is not None or append is not None):
        parts, edge = [as_tensor(one) for one in (prepend, x, append) if one is not None], list(x.shape)
        edge[axis] = 1
        x = concatenate([one if one.ndim else broadcast_to(one, tuple(edge)) for one in parts], axis)
    for _ in range(n):
        x = x[along(axis, slice(1, None))] - x[along(axis, slice(-1))]
    return x if n else x.clone()


@numpy_function(np.linalg.vector_norm, only_for_gradient=True)
@spelled
def vector_norm(x: Operand, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """(Σ |x|^ord)^(1/ord) over any axes. The gradient of a norm of 0 is 0."""
    x = floating(x)
    if math.isinf(ord):
        return (amax if ord > 0 else amin)(abs(x), axis, keepdims)
    if ord in (0, 1):
        return sum(abs(x) if ord else (x != 0).astype(x.dtype), axis, keepdims)
    if ord < 1:  # whose slope at 0 is not finite
        powers = where(x == 0, math.inf if ord < 0 else 0, abs(where(x == 0, 1, x)) ** ord)
    else:
        powers = x * x if ord == 2 else abs(x) ** ord
    total = sum(powers, axis, keepdims)
    safe = where(total == 0, 1, total)
    return where(total == 0, 0, sqrt(safe) if ord == 2 else safe ** (1 / ord))


@method()
def norm(input: Operand, p: Any = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
    if p == "nuc":
        raise UsageError("norm has no nuclear norm, which needs a singular value decomposition")
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim)
