"""Indexing a symbol: slices are views, and arrays of integers gather or scatter."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tensorlite import loops
from tensorlite.compiler.tracing import symbols
from tensorlite.compiler.tracing.code import Unlowerable
from tensorlite.loops import INDEX, Axis, Expr


def _is_array(part: Any) -> bool:
    return isinstance(part, (symbols.Symbol, np.ndarray, list, tuple, range, bool, np.bool_))


def _parts(x: symbols.Symbol, key: Any) -> list[Any]:
    """The key with one part for each axis, and None for each new one."""
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        part = np.asarray(part) if _is_array(part) and not isinstance(part, symbols.Symbol) else part
        is_mask = _is_array(part) and part.dtype == bool
        if is_mask and (isinstance(part, symbols.Symbol) or not part.ndim):
            raise Unlowerable("an index of booleans")
        parts += np.nonzero(part) if is_mask else [part]
    at = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    missing = x.ndim - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or (at < len(parts) and not missing and any(map(_is_array, parts))):
        raise Unlowerable("this kind of index")  # an empty ellipsis still decides where the arrays' axes go
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def index(x: symbols.Symbol, key: Any) -> symbols.Symbol:
    parts = _parts(x, key)
    if any(map(_is_array, parts)):
        return _gather(x, parts)
    real = [part for part in parts if part is not None]
    if cut := [axis for axis, part in enumerate(real) if isinstance(part, slice) and part != slice(None)]:
        x = x.joined(*cut)
    groups: list[list[Axis]] = []
    starts: list[tuple[int, int]] = []
    axes = iter(zip(x.own_axes(), x.shape, strict=True))
    for part in parts:
        own, size = ([], 1) if part is None else next(axes)
        if part is None or part == slice(None):
            groups.append(own)
        elif isinstance(part, slice):
            taken, old = range(size)[part], own[0].old if own else None
            groups.append([Axis(len(taken), old, taken.step)])
            starts += [] if old is None else [(old, taken.start)]
        elif own:
            digits = np.unravel_index(range(size)[operator.index(part)], [factor.size for factor in own])
            starts += [(factor.old or 0, int(digit)) for factor, digit in zip(own, digits, strict=True)]
    return x.view(groups, starts)


def _gather(x: symbols.Symbol, parts: list[Any], writing: bool = False) -> symbols.Symbol:
    """The arrays' indices become one offset, which is added to a view along the other axes."""
    tracer, picking = x.tracer, [at for at, part in enumerate(parts) if not isinstance(part, (slice, type(None)))]
    x = index(
        x.joined() if writing else x.stored().joined(),
        tuple(slice(None) if at in picking else p for at, p in enumerate(parts)),
    )
    offset: Any = 0
    for at in picking:
        size, indices = x.shape[at], tracer.symbol(parts[at], INDEX)
        if isinstance(parts[at], symbols.Symbol):
            tracer.require((indices < -size) | (indices >= size))
            indices = np.where(indices < 0, indices + size, indices)  # type: ignore[assignment]
        else:
            indices = tracer.symbol(np.arange(size)[parts[at]])
        offset = offset + indices * sum(x.expr.detail.strides[position] for position in x.positions(at))
    others = [own for at, own in enumerate(x.own_axes()) if at not in picking]
    first = picking[0] if picking[-1] - picking[0] < len(picking) else 0  # NumPy's rule for where the new axes go
    base = x.view([*others[:first], *([Axis(size, None)] for size in offset.shape), *others[first:]])
    base, offset = symbols.aligned(
        base, offset.reshape(*offset.shape, *[1] * (len(others) - first)) if offset.ndim else offset
    )
    return base.computed(base.axes, Expr("load", x.dtype, (offset.value(),), base.expr.detail))


def assign(x: symbols.Symbol, key: Any, value: Any) -> None:
    if isinstance(key, symbols.Symbol) and key.dtype == bool and key.shape == x.shape and not np.ndim(value):
        overwrite(x, np.where(key, x.tracer.symbol(value, x.dtype), x))
    elif any(map(_is_array, _parts(x, key))):
        raise Unlowerable("assigning through an array of indices")
    else:
        index(_writable(x), key).assign(value)


def add_at(x: symbols.Symbol, key: Any, value: Any) -> None:
    parts, x = _parts(x, key), _writable(x)
    (_gather(x, parts, writing=True) if any(map(_is_array, parts)) else index(x, key)).assign(value, add=True)


def overwrite(x: symbols.Symbol, value: Any) -> None:
    """`x[...] = value`, where the value may have been computed from x."""
    if not x.private:
        _writable(x).assign(value)
        return
    value = x.tracer.symbol(value, x.dtype).broadcast_to(x.shape)
    x.axes, x.expr, x.writable = value.axes, value.value(), False


def _writable(x: symbols.Symbol) -> symbols.Symbol:
    if x.private and not x.writable:
        (copy := x.tracer.empty(x.shape, x.dtype, x.order())).assign(x)
        x.axes, x.expr, x.writable = copy.axes, copy.expr, True
    if not x.writable or max(map(len, x.axes), default=0) > 1:
        raise Unlowerable("writing to an input, or to a view of a result")
    return x


def positions(x: symbols.Symbol, axis: int, dtype: np.dtype = INDEX) -> symbols.Symbol:
    """Each element's index along an axis, in a shape that broadcasts against x."""
    counting = symbols.Symbol(x.tracer, ((x.shape[axis],),), loops.load(None, dtype, [1]))
    return counting.view([Axis(x.shape[axis], 0)] if other == axis else [] for other in range(x.ndim))
