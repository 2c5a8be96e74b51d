"""Indexing, and its gradient: each is the other's rule.

Integer arrays are inputs of the op, so that a template can be given other indices. The rest of the index is the
setting `key`, in which ARRAY marks their places.
"""

import itertools
from typing import Any

import numpy as np

from tensorlite.autograd.engine import ViewRules
from tensorlite.autograd.modes import mode
from tensorlite.autograd.onnx import UNCHANGED, Graph, Onnx
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.dtypes import clone
from tensorlite.autograd.ops.shapes import broadcast_to, flatten, one_axis
from tensorlite.autograd.primitive import Primitive, method, numpy_function, set_method
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor, values_of, wrap
from tensorlite.axes import Axes, Shape, along, resolve_axes, sizes
from tensorlite.errors import KEEPING_INTEGERS, ShapeError, UsageError

__all__ = [
    "flip", "gather", "index_add", "index_select", "masked_select", "narrow", "nonzero", "scatter", "scatter_add",
    "take_along_axis",
]  # fmt: skip


ARRAY = "array"
SIMPLE = {int, slice, type(None), type(...)}


def _fill(key: tuple, arrays: tuple[np.ndarray, ...]) -> tuple:
    remaining = iter(arrays)
    return tuple([next(remaining) if isinstance(part, str) else part for part in key]) if arrays else key


def _scatter_forward(values: np.ndarray, *arrays: np.ndarray, key: tuple, shape: Shape) -> np.ndarray:
    result = np.zeros_like(values, shape=shape)
    if arrays:
        np.add.at(result, _fill(key, arrays), values)  # an element that was taken twice gets both gradients
    else:
        result[key] = values
    return result


def _put_forward(x: np.ndarray, values: np.ndarray, *arrays: np.ndarray, key: tuple) -> np.ndarray:
    result = np.empty_like(x)
    result[...] = x
    result[_fill(key, arrays)] = values
    return result


def _put_values_rule(g: Tensor, y: Tensor, x: Tensor, values: Tensor, *arrays: Tensor, key: tuple) -> Tensor:
    shares = gather_op(g, *arrays, key=key)
    if not arrays:
        return shares
    numbers = np.arange(shares.size).reshape(shares.shape)  # of several writes to one place, only one stays
    stayed = gather_op(_put(np.zeros(x.shape, numbers.dtype), numbers, *arrays, key=key), *arrays, key=key) == numbers
    return where(stayed, shares, 0)


def _add_slice(total: np.ndarray, g: np.ndarray, key: tuple) -> None:
    """Without this, the backward of a recurrent network would be quadratic in its length."""
    total[key] += g


def _onnx_scatter(w: Graph, values: str, *arrays: str, key: tuple, shape: Shape) -> str:
    return w.place(w.add("Expand", 0, w.sizes(w.result_shapes)), values, *arrays, reduction="add")


def _is_basic(x: Tensor, *arrays: Tensor, key: tuple) -> bool:
    return not arrays and {np.ndarray, bool}.isdisjoint(map(type, key))


gather_op: Primitive = Primitive(
    "index",
    lambda x, *arrays, key: x[_fill(key, arrays)],
    lambda g, y, x, *arrays, key: _scatter(g, *arrays, key=key, shape=x._shape),
    onnx=Onnx(lambda w, *inputs, key: w.pick(*inputs), booleans=True, indices=slice(1, None), resizes=True),
    view=ViewRules(lambda x, values, key: _put(x, values, key=key), _is_basic),
    add_rule=_add_slice,
)
_scatter: Primitive = Primitive(
    "scatter",
    _scatter_forward,
    lambda g, y, values, *arrays, key, shape: gather_op(g, *arrays, key=key),
    shape=lambda *inputs, key, shape: shape,
    onnx=Onnx(_onnx_scatter, indices=slice(1, None), resizes=True),
    mixes="key",
)
_put: Primitive = Primitive(
    "put",
    _put_forward,
    lambda g, y, x, values, *arrays, key: _put(g, 0, *arrays, key=key),
    _put_values_rule,
    onnx=Onnx(lambda w, *inputs, key: w.place(*inputs, reduction="none"), indices=slice(2, None), resizes=True),
    mixes="key",
)
_take_along_axis = Primitive(
    "take_along_axis",
    np.take_along_axis,
    lambda g, y, x, indices, axis: _add_to_zeros(g, _grid_with(indices, axis), x.shape),
    shape=lambda x, indices, axis: indices,
    onnx=Onnx(lambda w, *inputs, axis: w.add("GatherElements", *inputs, axis=axis), booleans=True, indices=slice(1, 2)),
    mixes="axis",
)


def _check_indices(indices: np.ndarray, count: int, what: str) -> np.ndarray:
    if indices.dtype.kind not in "iu":
        raise UsageError(f"each {what} must be an integer, not {indices.dtype}; {KEEPING_INTEGERS}")
    try:
        return np.ravel_multi_index((indices.astype(np.int64),), (count,))
    except ValueError:
        wrong = indices[(indices < 0) | (indices >= count)]
        raise ShapeError(f"each {what} must be from 0 to {count - 1}, and one is {wrong[0]}") from None


# An op, so that a template checks each batch too: NumPy would count a negative index from the end.
check_indices = Primitive("check_indices", _check_indices, onnx=UNCHANGED, mixes="resized")


@method("__getitem__")
def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for any index that NumPy takes."""
    if SIMPLE.issuperset(map(type, parts := key if isinstance(key, tuple) else (key,))):
        return gather_op(x, key=parts)
    first, rest = _stages(parts)
    return _gather(x if first is ... else _gather(x, first), rest)


def _gather(x: Tensor, key: Any) -> Tensor:
    parts, arrays = _parsed(key)
    return gather_op(x, *arrays, key=parts)


def _stages(key: Any) -> tuple[Any, tuple[Any, ...]]:
    """An index as two, to apply in turn. In `x[0, :, [1, 2]]` PyTorch takes `x[0]` first, which NumPy does not."""
    if SIMPLE.issuperset(map(type, parts := key if isinstance(key, tuple) else (key,))):
        return ..., parts
    parts = tuple(map(_as_part, parts))
    spans = [part.ndim if _is_mask(part) else int(part is not None) for part in parts]
    single = [isinstance(part, (int, np.integer)) or getattr(part, "shape", None) == () for part in parts]
    single = [
        is_single and not isinstance(part, bool) and not _is_mask(part)
        for part, is_single in zip(parts, single, strict=True)
    ]
    advanced = [at for at, part in enumerate(parts) if single[at] or isinstance(part, (Tensor, np.ndarray))]
    if not any(single) or all(single[at] for at in advanced) or advanced[-1] - advanced[0] < len(advanced):
        return ..., parts
    first = [[part] if single[at] or part is ... else [slice(None)] * spans[at] for at, part in enumerate(parts)]
    return tuple(itertools.chain(*first)), tuple(part for at, part in enumerate(parts) if not single[at])


def _as_part(part: Any) -> Any:
    if isinstance(part, (list, tuple, range)):
        return np.asarray(part) if len(part) else np.zeros(0, np.int64)
    if not isinstance(part, Tensor):
        return part
    if part.dtype == np.uint8:  # PyTorch's older mask
        return part.astype(bool)
    return int(part) if not (part.ndim or part.dtype.kind in "bf" or mode.recordings) else part


def _is_mask(part: Any) -> bool:
    return isinstance(part, (Tensor, np.ndarray)) and part.dtype == bool


def numpy_keys(key: Any) -> tuple[Any, tuple[Any, ...]]:
    """The same two indices, for an array."""
    first, rest = _stages(key)
    return first, tuple(values_of(part) if isinstance(part, Tensor) else part for part in rest)


def _add_to_zeros(values: Tensor, key: Any, shape: Shape) -> Tensor:
    """Zeros, to which `values` are added at `key`."""
    parts, arrays = _parsed(key)
    return _scatter(values, *arrays, key=parts, shape=shape)


def put(x: Tensor, key: Any, value: Operand) -> Tensor:
    """A copy of `x` in which `x[key]` is `value`."""
    values, (first, rest) = as_tensor(value).astype(x.dtype), _stages(key)
    if first is not ...:
        return put(x, first, put(_gather(x, first), rest, values))
    key = rest[0] if len(rest) == 1 else rest
    if getattr(key, "dtype", None) == bool and not values.ndim and key.shape == x.shape[: key.ndim]:  # noqa: E721
        return where(key.reshape((*key.shape, *[1] * (x.ndim - key.ndim))), values, x)
    while values.shape[:1] == (1,):  # NumPy lets a value have more such axes than its place has
        values = values.reshape(values.shape[1:])
    parts, arrays = _parsed(key)
    if arrays and not values.ndim:
        ones = np.ones(gather_op(x, *arrays, key=parts).shape, np.float32)
        return where(_scatter(ones, *arrays, key=parts, shape=x.shape) > 0, values, x)
    return _put(x, values, *arrays, key=parts)


def _parsed(key: Any) -> tuple[tuple, list[Any]]:
    parts, arrays = [], []
    for part in key if isinstance(key, tuple) else (key,):
        if not isinstance(part, (Tensor, np.ndarray, str)):
            parts.append(part)
        elif isinstance(part, str) or part.dtype.kind == "f":
            raise IndexError(f"an index is made of integers, slices and booleans; {KEEPING_INTEGERS}")
        elif part.dtype.kind == "b":
            parts.append(np.array(values_of(part)))  # its values decide the result's shape, so they are read now
        else:
            parts.append(ARRAY)
            arrays.append(part)
    return tuple(parts), arrays


def _grid_with(indices: Tensor, axis: int) -> tuple[Any, ...]:
    """The index that takes `indices` along one axis, and every position along the others."""
    return tuple(indices if at == axis else grid for at, grid in enumerate(np.ix_(*map(np.arange, indices.shape))))


@numpy_function(np.take_along_axis, only_for_gradient=True)
def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    (x, axis), indices = one_axis(x, axis), as_tensor(indices)
    if indices.ndim != x.ndim or indices.dtype.kind not in "iu":
        raise ShapeError(
            f"to pick from {x.shape}, give integers with as many axes, not {indices.dtype} {indices.shape}"
        )
    others = np.broadcast_shapes(*((*y.shape[:axis], *y.shape[axis + 1 :]) for y in (x, indices)))
    return _take_along_axis(
        *(broadcast_to(y, (*others[:axis], y.shape[axis], *others[axis:])) for y in (x, indices)), axis=axis
    )


@numpy_function(np.flip, only_for_gradient=True)
@spelled
def flip(x: Operand, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    axes = resolve_axes(axis, x.ndim)
    return clone(x[tuple(slice(None, None, -1 if at in axes else None) for at in range(x.ndim))])


set_method("flip", lambda x, *axes, dims=None: flip(x, sizes(axes, dims)))


@method()
def narrow(input: Operand, dim: int, start: int, length: int) -> Tensor:
    x = as_tensor(input)
    (dim,) = resolve_axes(dim, x.ndim)
    start += x.shape[dim] * (start < 0)
    if not 0 <= start <= start + length <= x.shape[dim]:
        raise ShapeError(f"axis {dim} of {x.shape} does not have {length} elements from position {start} on")
    return x[along(dim, slice(start, start + length))]


@method()
def index_select(input: Operand, dim: int, index: Operand) -> Tensor:
    x = as_tensor(input)
    return x[along(resolve_axes(dim, x.ndim)[0], _positions(flatten(index), x, dim))]


def _positions(index: Operand, x: Tensor, dim: int) -> Tensor:
    """PyTorch's functions do not count from the end, so a negative index is a mistake, such as a label of -1."""
    return check_indices(index, count=x.shape[resolve_axes(dim, x.ndim)[0]], what="index")


def _cropped(x: Tensor, index: Tensor, but: int | None = None) -> Tensor:
    """PyTorch does not broadcast against an index: it leaves out what the index does not reach."""
    key = tuple(slice(None if at == but or size == x.shape[at] else size) for at, size in enumerate(index.shape))
    return x if key == (slice(None),) * x.ndim else x[key]


@method()
def gather(input: Operand, dim: int, index: Operand) -> Tensor:
    x = as_tensor(input)
    return take_along_axis(_cropped(x, as_tensor(index), *resolve_axes(dim, x.ndim)), _positions(index, x, dim), dim)


@method("scatter scatter_")
def scatter(input: Operand, dim: int, index: Operand, src: Any = None, *, value: Any = None) -> Tensor:
    x, index, src = as_tensor(input), as_tensor(index), as_tensor(value if src is None else src)
    key = _grid_with(_positions(index, x, dim), *resolve_axes(dim, x.ndim))
    return put(x, key, _cropped(src, index) if src.ndim else src)


@method("scatter_add scatter_add_")
def scatter_add(input: Operand, dim: int, index: Operand, src: Operand) -> Tensor:
    x, index = as_tensor(input), as_tensor(index)
    key = _grid_with(_positions(index, x, dim), *resolve_axes(dim, x.ndim))
    return x + _add_to_zeros(_cropped(as_tensor(src), index), key, x.shape)


@method()
def nonzero(input: Operand, as_tuple: bool = False) -> Any:
    values = values_of(input)
    return tuple(map(wrap, np.atleast_1d(values).nonzero())) if as_tuple else wrap(np.argwhere(values))


@method()
def masked_select(input: Operand, mask: Operand) -> Tensor:
    shape = np.broadcast_shapes(as_tensor(input).shape, as_tensor(mask).shape)
    return flatten(broadcast_to(input, shape))[flatten(broadcast_to(mask, shape))]


@method("index_add index_add_")
def index_add(input: Operand, dim: int, index: Operand, source: Operand, *, alpha: float = 1) -> Tensor:
    x = as_tensor(input)
    key = along(resolve_axes(dim, x.ndim)[0], _positions(flatten(index), x, dim))
    return x + _add_to_zeros(as_tensor(source) * alpha, key, x.shape)
