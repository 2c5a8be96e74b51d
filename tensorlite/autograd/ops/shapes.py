"""Changing a tensor's shape. Settings are resolved first: no negative axis and no -1 reaches an op."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.engine import ViewRules
from tensorlite.autograd.modes import mode
from tensorlite.autograd.onnx import Onnx
from tensorlite.autograd.ops.dtypes import clone
from tensorlite.autograd.primitive import Primitive, method, numpy_function, set_method
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor, read
from tensorlite.axes import Axes, Shape, integers, resolve_axes, sizes
from tensorlite.errors import ShapeError

__all__ = [
    "atleast_1d", "atleast_2d", "broadcast_to", "expand_dims", "flatten", "meshgrid", "moveaxis", "movedim", "numel",
    "permute", "ravel", "reshape", "squeeze", "swapaxes", "t", "transpose", "unflatten", "unsqueeze",
]  # fmt: skip


@functools.cache
def _undoing(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(axes.index, range(len(axes))))


@functools.cache
def _reversing(count: int) -> tuple[int, ...]:
    return tuple(range(count - 1, -1, -1))


def _layout(x: Tensor) -> np.ndarray:
    """An empty array with the strides that `x` has in PyTorch, where no kernel chooses another layout."""
    pending = []
    while x.base is not None and x.base.layout is None:
        pending.append(x.base)
        x = x.base.parent
    array = np.empty(x.shape, bool) if x.base is None else x.base.layout
    for base in reversed(pending):
        array = base.layout = np.asarray(base.op.forward(array.reshape(base.shape), **base.settings))
    return array


def _reshapes_without_copy(x: Tensor, shape: Shape) -> bool:
    try:
        return x.base is None or _layout(x).reshape(shape, copy=False) is not None
    except ValueError:
        return False


def _unbroadcast(x: Tensor, values: Tensor, shape: Shape) -> Tensor:
    if math.prod(shape) not in (0, x.size):
        raise ShapeError(f"elements of this tensor, expanded from {x.shape}, share memory; clone() it before a change")
    return values.reshape(x.shape) if values.size else clone(x)


_reshape: Primitive = Primitive(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, y, x, shape: _reshape(g, shape=x._shape),
    shape=lambda x, shape: shape,
    onnx=Onnx(lambda w, x, shape: w.reshape(x, w.result_shapes), booleans=True, resizes=True),
    linear=True,
    view=ViewRules(lambda x, values, shape: values.reshape(x.shape), _reshapes_without_copy),
)
_transpose: Primitive = Primitive(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, y, x, axes: _transpose(g, axes=_undoing(axes)),
    onnx=Onnx(lambda w, x, axes: w.add("Transpose", x, perm=axes) if axes else x, booleans=True),
    mixes="resized",
    linear=True,
    view=ViewRules(lambda x, values, axes: _transpose(values, axes=_undoing(axes))),
)
broadcast_op: Primitive = Primitive(
    "broadcast_to",
    lambda x, shape: np.broadcast_to(x, shape),
    lambda g, y, x, shape: g,
    onnx=Onnx(lambda w, x, shape: w.add("Expand", x, w.sizes(w.result_shapes)), booleans=True, resizes=True),
    mixes="resized",
    view=ViewRules(_unbroadcast),
)


@numpy_function(np.reshape)
def reshape(x: Operand, shape: int | Sequence[int]) -> Tensor:
    x = as_tensor(x)
    shape = wanted = integers(shape)
    if shape == x._shape:
        return x
    if wanted.count(-1) == 1 and (known := -math.prod(wanted)):
        shape = tuple(math.prod(x.shape) // known if size == -1 else size for size in wanted)
    if math.prod(shape) != math.prod(x._shape) or (shape and min(shape) < 0):
        raise ShapeError(f"cannot reshape {x.shape}, which has {x.size:,} elements, to {wanted}")
    y = _reshape(x, shape=shape)
    if y.base is None and mode.following and type(y._values) is np.ndarray and np.may_share_memory(y.array, x.array):
        y.array = y.array.copy()  # as in PyTorch, though this layout would allow a view
    return y


def _distinct(x: Tensor, view: Tensor) -> Tensor:
    """Another tensor even if the shape is the same, since `requires_grad_` or `unsqueeze_` would change both."""
    return _reshape(x, shape=tuple(x.shape)) if view is x else view


@method()
def is_contiguous(x: Tensor, memory_format: Any = None) -> bool:
    made_otherwise = x.op is None and not x.abstract and x.ndim != 4 and not read(x).flags.c_contiguous
    return not made_otherwise and (x.base is None or _layout(x).flags.c_contiguous)


@method()
def contiguous(x: Tensor, memory_format: Any = None) -> Tensor:
    return x if is_contiguous(x) else clone(x)


@method()
def flatten(x: Operand, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, both included."""
    shape = as_tensor(x).shape or (1,)
    (start,), (end,) = resolve_axes(start_dim, len(shape)), resolve_axes(end_dim, len(shape))
    if start > end:
        raise ShapeError(f"cannot flatten {shape} from axis {start_dim} to the earlier axis {end_dim}")
    return reshape(x, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@numpy_function(np.ravel, only_for_gradient=True)
@method()
def ravel(x: Operand) -> Tensor:
    return flatten(x)


@method()
def unflatten(input: Operand, dim: int, sizes: Sequence[int]) -> Tensor:
    x = as_tensor(input)
    (dim,) = resolve_axes(dim, x.ndim)
    return x.reshape((*x.shape[:dim], *sizes, *x.shape[dim + 1 :]))


@numpy_function(np.expand_dims)
def expand_dims(x: Operand, axis: int | Sequence[int]) -> Tensor:
    x = as_tensor(x)
    ndim = x.ndim + len(integers(axis))
    added, sizes = resolve_axes(axis, ndim), iter(x.shape)
    return reshape(x, [1 if position in added else next(sizes) for position in range(ndim)])


unsqueeze = method("unsqueeze")(spelled(expand_dims))


@numpy_function(np.atleast_1d, only_for_gradient=True)
def atleast_1d(x: Operand) -> Tensor:
    return as_tensor(x).reshape(as_tensor(x).shape or 1)


@numpy_function(np.atleast_2d, only_for_gradient=True)
def atleast_2d(x: Operand) -> Tensor:
    return expand_dims(x, range(2 - as_tensor(x).ndim))


@numpy_function(np.squeeze)
def _squeeze(x: Operand, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    axes = resolve_axes(axis, x.ndim)
    if axis is not None and any(x.shape[position] != 1 for position in axes):
        raise ShapeError(f"cannot squeeze axis {axis} of {x.shape}: its size is not 1")
    return reshape(x, [size for position, size in enumerate(x.shape) if size != 1 or position not in axes])


@method()
def squeeze(x: Operand, dim: Axes = None, *, axis: Axes = None) -> Tensor:
    """An axis whose size is not 1 stays, unless it is given as `axis=`, which is an error."""
    x = as_tensor(x)
    return _distinct(
        x, _squeeze(x, axis if dim is None else [at for at in resolve_axes(dim, x.ndim) if x.shape[at] == 1])
    )


@numpy_function(np.transpose)
def _permute(x: Operand, axes: Axes = None) -> Tensor:
    """Put the axes in the given order, or reverse them."""
    x = as_tensor(x)
    if axes is None:
        return _transpose(x, axes=_reversing(x.ndim))
    if len(order := resolve_axes(axes, x.ndim)) != x.ndim:
        raise ShapeError(f"transpose needs all {x.ndim} axes of {x.shape}, not {axes}; swapaxes exchanges two")
    return _transpose(x, axes=order)


permute = spelled(_permute, dims="axes")


@numpy_function(np.swapaxes)
@method()
def swapaxes(x: Operand, axis1: int, axis2: int) -> Tensor:
    order = list(range(as_tensor(x).ndim))
    (first,), (second,) = resolve_axes(axis1, len(order)), resolve_axes(axis2, len(order))
    order[first], order[second] = second, first
    return _transpose(x, axes=tuple(order))


def transpose(x: Operand, *given: Any, **options: Any) -> Tensor:
    """Two axes to exchange; or, as in NumPy, a sequence of all the axes in their new order."""
    pair = (*given, *(options.pop(name) for name in ("dim0", "dim1") if name in options))
    return swapaxes(x, *pair) if len(pair) == 2 else _permute(x, *given, **options)


method("transpose")(lambda x, *given, **named: transpose(x, *((given,) if len(given) > 2 else given), **named))


@method()
def t(input: Operand) -> Tensor:
    if (x := as_tensor(input)).ndim > 2:
        raise ShapeError(f"t() takes at most two axes, not {x.shape}; use transpose(a, b)")
    return x.T


@numpy_function(np.moveaxis, only_for_gradient=True)
@method("movedim")
def moveaxis(x: Operand, source: Axes, destination: Axes) -> Tensor:
    x = as_tensor(x)
    moved = dict(zip(resolve_axes(destination, x.ndim), resolve_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return _permute(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


movedim = moveaxis


@numpy_function(np.broadcast_to)
def broadcast_to(x: Operand, shape: int | Sequence[int]) -> Tensor:
    x, shape = as_tensor(x), integers(shape)
    return x if shape == x.shape else broadcast_op(x, shape=shape)


@method()
def expand(x: Tensor, *shape: Any, size: Any = None) -> Tensor:
    wanted = sizes(shape, size)
    return broadcast_to(x, [x.shape[at] if n == -1 else n for at, n in enumerate(wanted, -len(wanted))])


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    rows = [flatten(x) for x in (tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors)]
    shape = [len(x) for x in rows]
    grids = [broadcast_to(x.reshape(-1, *[1] * (len(rows) - at - 1)), shape) for at, x in enumerate(rows)]
    return tuple(x.swapaxes(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


@method("numel nelement")
def numel(input: Operand) -> int:
    return int(as_tensor(input).size)


def one_axis(x: Operand, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, NumPy works on the flattened array."""
    return (flatten(x), 0) if axis is None else (as_tensor(x), resolve_axes(axis, as_tensor(x).ndim)[0])


method("reshape")(lambda x, *given, shape=None: reshape(x, sizes(given, shape)))
method("view")(lambda x, *given, size=None: _distinct(x, reshape(x, sizes(given, size))))
method("reshape_as view_as")(lambda x, other: reshape(x, other.shape))
set_method("expand_as", lambda x, other: broadcast_to(x, other.shape))
set_method("permute", lambda x, *order, dims=None: _permute(x, sizes(order, dims)))
method("dim ndimension")(lambda x: x.ndim)
set_method("T", property(_permute))
set_method("mT", property(lambda x: swapaxes(x, -1, -2)))
