"""The NumPy calls that become loops. A forward that makes any other call runs in NumPy, as a callback.

Most are written here in terms of the others, as they would be for arrays.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorlite import loops
from tensorlite.autograd.ops.products import parse_subscripts
from tensorlite.compiler.tracing import indexing, symbols, ufuncs
from tensorlite.compiler.tracing.code import Unlowerable, dot
from tensorlite.loops import ON_FLOAT32, Axis

if TYPE_CHECKING:
    from tensorlite.compiler.tracing.symbols import Tracer

Array = Any  # NumPy's stubs do not know that its functions give symbols for symbols
FUNCTIONS: dict[str, Callable[..., Any]] = {}
METHODS = (
    "all", "any", "argmax", "argmin", "clip", "dot", "max", "mean", "min", "prod", "ravel", "repeat", "round",
    "squeeze", "std", "sum", "swapaxes", "take", "var",
)  # fmt: skip
REDUCTIONS = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "amax": "maximum",
    "amin": "minimum",
}


def known(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stand in for NumPy's function of this name. The parameters have NumPy's names and order."""
    FUNCTIONS[function.__name__.lstrip("_")] = function
    return function


def call(tracer: Tracer, name: str, function: Callable[..., Any], given: tuple, keywords: dict[str, Any]) -> Any:
    if name in ("shape", "ndim", "size", "result_type"):
        return function(*(x.dummy() if isinstance(x, symbols.Symbol) else x for x in given), **keywords)
    if name not in FUNCTIONS or function not in (getattr(np, name, None), getattr(np.lib.stride_tricks, name, None)):
        raise Unlowerable(f"{function.__module__}.{name}")
    try:
        _signature(name).bind(tracer, *given, **keywords)
    except TypeError:
        raise Unlowerable(f"numpy.{name} with these arguments") from None
    return FUNCTIONS[name](tracer, *given, **keywords)


@functools.cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(FUNCTIONS[name])


def call_ufunc(tracer: Tracer, ufunc: np.ufunc, method: str, given: tuple, keywords: dict[str, Any]) -> Any:
    name, (out,) = ufunc.__name__, keywords.pop("out", (None,))
    if getattr(np, name, None) is not ufunc:
        raise Unlowerable(name)
    if method == "reduce" and name in REDUCTIONS.values() and out is None:
        return reduce(name, tracer, *given, **{"axis": 0, **keywords})
    if (name, method) == ("add", "at") and isinstance(given[0], symbols.Symbol):
        return indexing.add_at(*given)
    if method != "__call__" or keywords or not isinstance(out, (symbols.Symbol, type(None))):
        raise Unlowerable(f"numpy.{name} with these arguments")
    if name == "add" and out is given[0] and out.writable:
        indexing.add_at(out, ..., given[1])
        return out
    result = _matmul(tracer, *given) if name == "matmul" else ufuncs.apply(tracer, ufunc, given)
    if out is not None:
        indexing.overwrite(out, result)
    return result if out is None else out


# Element by element


def _common(tracer: Tracer, *given: Any) -> list[Array]:
    dtype = np.result_type(
        *(x.dtype if isinstance(x, symbols.Symbol) else np.asarray(x) if np.ndim(x) else x for x in given)
    )
    return [tracer.symbol(x, dtype) for x in given]


@known
def _where(tracer: Tracer, condition: Any, x: Any, y: Any) -> Array:
    return ufuncs.each(loops.where, tracer.symbol(condition, bool), *_common(tracer, x, y))


@known
def _clip(tracer: Tracer, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, bound)
    return a


@known
def _nan_to_num(tracer: Tracer, x: Array, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    most = np.finfo(x.dtype).max
    x = np.where(x == np.inf, most if posinf is None else posinf, np.where(x != x, nan, x))
    return np.where(x == -np.inf, -most if neginf is None else neginf, x)


@known
def _round(tracer: Tracer, a: Array, decimals: int = 0) -> Array:
    if decimals < 0 or a.dtype.kind != "f":
        raise Unlowerable("numpy.round with these arguments")
    return np.rint(a * 10**decimals) / 10**decimals


FUNCTIONS |= {"copy": lambda tracer, a: a.copy(), "astype": lambda tracer, x, dtype: x.astype(dtype)}


# Reductions


def _axes(a: Array, axis: Any) -> tuple[int, ...]:
    return tuple(sorted(normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)))


def reduce(
    combine: str, tracer: Tracer, a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False,
    initial: Any = None,
) -> Array:  # fmt: skip
    axes, dtype = _axes(a, axis), getattr(np, combine).reduce(np.zeros(1, a.dtype), dtype=dtype).dtype
    a = a.astype(np.uint8 if dtype.kind == "b" else dtype, copy=False)
    if (combine, a.expr.op) != ("add", "dot") and _costly(a.value()):
        a.stored()  # it is often needed again, as a softmax's is; if not, merging drops the store
    expr = tracer.code.reduce(a.factors, a.expr, a.positions(*axes), combine)
    result = a.computed(
        tuple(() if at in axes else own for at, own in enumerate(a.axes) if keepdims or at not in axes), expr
    )
    return result.astype(dtype, copy=False) if initial is None else getattr(np, combine)(result, initial).astype(dtype)


def _costly(expr: loops.Expr, depth: int = 3) -> bool:
    return expr.op in ON_FLOAT32 or (depth > 0 and any(_costly(part, depth - 1) for part in expr.arguments))


FUNCTIONS |= {name: functools.partial(reduce, combine) for name, combine in REDUCTIONS.items()}
FUNCTIONS["any"] = lambda tracer, a, axis=None, *, keepdims=False: a.astype(bool).max(axis, keepdims=keepdims)
FUNCTIONS["all"] = lambda tracer, a, axis=None, *, keepdims=False: a.astype(bool).min(axis, keepdims=keepdims)


@known
def _mean(tracer: Tracer, a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    total = a.sum(axis, dtype or (a.dtype if a.dtype.kind == "f" else np.float64), keepdims=keepdims)
    return total / (a.size // total.size)


@known
def _var(tracer: Tracer, a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    centred = a - a.mean(axis, keepdims=True)
    total = (centred * centred).sum(axis, keepdims=keepdims)
    return total / max(0, a.size // total.size - ddof)


FUNCTIONS["std"] = lambda tracer, a, axis=None, **options: np.sqrt(a.var(axis, **options))


def _position_of(extreme: str, tracer: Tracer, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first position of the extreme, or of a NaN. It is kept as a byte if it fits: pooling saves it."""
    if axis is None:
        return _position_of(extreme, tracer, a.ravel(), 0).reshape((1,) * a.ndim * keepdims)
    axis = normalize_axis_index(axis, a.ndim)
    found, count = (a == getattr(a, extreme)(axis, keepdims=True)) | (a != a), a.shape[axis]
    first: Array = np.where(found, indexing.positions(a, axis, np.dtype(np.int32)), count).min(axis, keepdims=keepdims)
    return first.astype(np.uint8 if count < 256 else np.int32).stored().astype(np.int64)


FUNCTIONS |= {f"arg{extreme}": functools.partial(_position_of, extreme) for extreme in ("max", "min")}


@known
def _cumsum(tracer: Tracer, a: Array, axis: int) -> Array:
    """By doubling spans, since no loop of ours carries a value from one element to the next."""
    a, span = a.astype(np.cumsum(np.zeros(1, a.dtype)).dtype), 1
    while span < a.shape[axis]:
        later = _along(a, axis, slice(span, None)) + _along(a, axis, slice(-span))
        a, span = np.concatenate([_along(a, axis, slice(span)), later], axis), 2 * span
    return a


# Products


def _product(tracer: Tracer, a: Any, b: Any, spread: Callable[[Array, Array], Sequence[Array]]) -> Array:
    """Σ over the last axis of the two factors, once `spread` has given them axes that broadcast."""
    a, b = symbols.aligned(*spread(*(x.stored() for x in _common(tracer, a, b))))
    return a.computed(a.axes, dot(a.value(), b.value()))


@known
def _matmul(tracer: Tracer, a: Any, b: Any) -> Array:
    if np.ndim(a) == 1 or np.ndim(b) == 1:
        return _product(tracer, a, b, lambda a, b: (a, b.swapaxes(-1, -2) if b.ndim > 1 else b)).sum(-1)
    return _product(tracer, a, b, lambda a, b: (a[..., None, :], b.swapaxes(-1, -2)[..., None, :, :])).sum(-1)


@known
def _einsum(tracer: Tracer, subscripts: str, *operands: Any, optimize: Any = False) -> Array:
    """The operands are multiplied from left to right, and a label is summed as soon as nothing later has it."""
    terms, output = parse_subscripts(subscripts, [np.shape(x) for x in operands])
    order = list(dict.fromkeys([*output, *(label for labels in terms for label in labels)]))
    spread = []
    for x, labels in zip(_common(tracer, *operands), terms, strict=True):
        if len(set(labels)) < len(labels):
            raise Unlowerable("a diagonal in numpy.einsum")
        own = x.own_axes()
        spread.append(x.view(own[labels.index(label)] if label in labels else [] for label in order))
    result = spread[0]
    for done, x in enumerate(spread[1:], 2):
        needed = {*output, *(label for labels in terms[done:] for label in labels)}
        unneeded = tuple(axis for axis, label in enumerate(order) if label not in needed)
        result = _product(tracer, result, x, lambda *pair: pair).sum(unneeded, keepdims=True)
    return result.sum(tuple(range(len(output), len(order))))


@known
def _tensordot(tracer: Tracer, a: Any, b: Any, axes: Any = 2) -> Array:
    mine, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    a, b = (np.moveaxis(x, tuple(own), range(-len(own), 0)) for x, own in ((a, mine), (b, theirs)))
    room = (*[slice(None)] * (a.ndim - len(mine)), *[None] * (b.ndim - len(mine)))
    return _product(tracer, a, b, lambda a, b: (a[room], b)).sum(tuple(range(-len(mine), 0)))


FUNCTIONS["dot"] = lambda tracer, a, b: (
    np.tensordot(a, b, (-1, -min(2, np.ndim(b)))) if np.ndim(a) * np.ndim(b) else a * b
)
FUNCTIONS["outer"] = lambda tracer, a, b: np.ravel(a)[:, None] * np.ravel(b)


# Views


def _permuting(function: Callable[..., np.ndarray]) -> Callable[..., Array]:
    """NumPy's own function shows what it does to the axes of an empty array, whose sizes are their numbers."""
    return lambda tracer, a, *given, **keywords: a.transpose(
        function(np.empty(range(a.ndim)), *given, **keywords).shape
    )


def _reshaping(function: Callable[..., np.ndarray]) -> Callable[..., Array]:
    return lambda tracer, a, axis=None: a.reshape(function(a.dummy(), axis).shape)


FUNCTIONS |= {function.__name__: _permuting(function) for function in (np.transpose, np.swapaxes, np.moveaxis)}
FUNCTIONS |= {function.__name__: _reshaping(function) for function in (np.squeeze, np.expand_dims)}
FUNCTIONS |= {
    "reshape": lambda tracer, a, shape: a.reshape(shape),
    "ravel": lambda tracer, a: a.reshape(-1),
    "broadcast_to": lambda tracer, array, shape: array.broadcast_to(np.broadcast_to(array.dummy(), shape).shape),
    "flip": lambda tracer, m, axis=None: m[
        tuple(slice(None, None, -1 if at in _axes(m, axis) else None) for at in range(m.ndim))
    ],
}


def _along(a: Array, axis: int, part: Any) -> Array:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), part)]


@known
def _sliding_window_view(tracer: Tracer, x: Array, window_shape: Any, axis: Any = None) -> Array:
    shape = np.lib.stride_tricks.sliding_window_view(x.dummy(), window_shape, axis).shape
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    x = x.stored().joined(*axes)
    own = x.own_axes()
    windows = [
        [factor._replace(size=size) for factor in own[at]] for at, size in zip(axes, shape[x.ndim :], strict=True)
    ]
    return x.view(
        [[f._replace(size=shape[at]) if at in axes else f for f in own[at]] for at in range(x.ndim)] + windows
    )


@known
def _repeat(tracer: Tracer, a: Array, repeats: int, axis: int | None = None) -> Array:
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return (
        a.stored().view(own + [Axis(int(repeats), None)] * (at == axis) for at, own in enumerate(a.own_axes())).copy()
    )


@known
def _tile(tracer: Tracer, A: Array, reps: Any) -> Array:
    counts = [1] * (A.ndim - np.size(reps)) + np.ravel(reps).tolist()
    own = [[]] * (len(counts) - A.ndim) + A.own_axes()
    return A.stored().view([Axis(count, None), *axis] for count, axis in zip(counts, own, strict=True)).copy()


@known
def _split(tracer: Tracer, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = np.split(np.arange(ary.shape[axis]), indices_or_sections)
    return [_along(ary, axis, slice(part[0], part[-1] + 1)) for part in parts]


@known
def _take(tracer: Tracer, a: Any, indices: Any, axis: int | None = None) -> Array:
    return tracer.symbol(a).ravel()[indices] if axis is None else _along(tracer.symbol(a), axis, indices)


@known
def _take_along_axis(tracer: Tracer, arr: Any, indices: Any, axis: int = -1) -> Array:
    key: list[Any] = list(np.ix_(*map(np.arange, np.shape(arr))))
    key[axis] = indices
    return tracer.symbol(arr)[tuple(key)]


@known
def _ravel_multi_index(tracer: Tracer, multi_index: Sequence[Any], dims: Sequence[int]) -> Array:
    total: Any = 0
    for indices, size in zip(multi_index, dims, strict=True):
        indices = tracer.symbol(indices, np.int64)
        tracer.require((indices < 0) | (indices >= size))
        total = total * size + indices
    return total


# New arrays


@known
def _empty_like(tracer: Tracer, prototype: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    dtype = tracer.symbol(0, dtype or prototype.dtype).dtype
    if shape is None:
        return tracer.empty(prototype.shape, dtype, prototype.order())
    return tracer.empty(np.broadcast_shapes(shape), dtype)


@known
def _full_like(tracer: Tracer, a: Array, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    (result := _empty_like(tracer, a, dtype, shape=shape)).assign(fill_value)
    result.private = True
    return result


FUNCTIONS["zeros_like"] = lambda tracer, a, dtype=None, *, shape=None: _full_like(tracer, a, 0, dtype, shape=shape)
FUNCTIONS["ones_like"] = lambda tracer, a, dtype=None, *, shape=None: _full_like(tracer, a, 1, dtype, shape=shape)


@known
def _concatenate(tracer: Tracer, arrays: Sequence[Any], axis: int = 0) -> Array:
    parts = _common(tracer, *arrays)
    shape, largest, end = list(parts[0].shape), max(parts, key=lambda part: part.size), 0
    shape[axis] = sum(part.shape[axis] for part in parts)
    result = tracer.empty(tuple(shape), largest.dtype, None if largest.shape[axis] == 1 else largest.order())
    for part in parts:
        _along(result, axis, slice(end, end := end + part.shape[axis])).assign(part)
    return result


FUNCTIONS["stack"] = lambda tracer, arrays, axis=0: np.concatenate([np.expand_dims(x, axis) for x in arrays], axis)


@known
def _roll(tracer: Tracer, a: Array, shift: Any, axis: Any) -> Array:
    for count, at in np.broadcast(shift, axis):
        if count := -int(count) % a.shape[at]:
            a = np.concatenate([_along(a, at, slice(count, None)), _along(a, at, slice(count))], at)
    return a.copy()


@known
def _pad(tracer: Tracer, array: Array, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Array:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.ndim(constant_values) or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Unlowerable("numpy.pad with these arguments")
    if mode != "constant" or not np.any(widths):
        for axis, pair in enumerate(widths):
            array = _along(array, axis, np.pad(np.arange(array.shape[axis]), pair, mode)) if any(pair) else array  # type: ignore[call-overload]
        return array.copy()
    inner = [slice(before, before + size) for size, (before, _) in zip(array.shape, widths, strict=True)]
    shape = tuple(size + sum(pair) for size, pair in zip(array.shape, widths, strict=True))
    result = tracer.empty(shape, array.dtype, array.order() if math.prod(array.shape[1:2]) > 1 else None)
    result[tuple(inner)] = array
    for axis, (part, pair) in enumerate(zip(inner, widths, strict=True)):
        for side, width in zip((slice(part.start), slice(part.stop, None)), pair, strict=True):
            if width:
                result[(*inner[:axis], side)] = constant_values
    return result


def _method(x: Array, name: str) -> Callable[..., Any]:
    """An array's other methods are NumPy's functions of the same names."""
    if name not in METHODS:
        raise AttributeError(name) if name.startswith("_") else Unlowerable(f"an array's {name}")
    return lambda *given, **keywords: getattr(np, name)(x, *given, **keywords)


for _name, _protocol in {
    "__getitem__": indexing.index,
    "__setitem__": indexing.assign,
    "__getattr__": _method,
    "__array_ufunc__": lambda x, ufunc, method, *given, **named: call_ufunc(x.tracer, ufunc, method, given, named),
    "__array_function__": lambda x, function, _, given, named: call(
        x.tracer, function.__name__, function, given, named
    ),
}.items():
    setattr(symbols.Symbol, _name, _protocol)
