"""PyTorch's spellings of the array functions.

A call that only PyTorch takes has PyTorch's meaning. One that NumPy takes too has NumPy's, and warns if they differ.
"""

import builtins
import functools
import itertools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite import autograd
from tensorlite.autograd import arrays, elementwise, indexing, products, reductions, shapes
from tensorlite.autograd.elementwise import where
from tensorlite.autograd.engine import as_tensor
from tensorlite.autograd.shapes import along, flatten, integers, resolve_axes
from tensorlite.autograd.tensor import Axes, Operand, Tensor, values_of
from tensorlite.errors import ShapeError

__all__ = [
    "addcdiv", "addcmul", "allclose", "amax", "amin", "argmax", "argmin", "argsort", "baddbmm", "bmm", "cat", "chunk",
    "clamp", "clamp_max", "clamp_min", "concat", "concatenate", "cumprod", "cumsum", "diagonal", "diff", "einsum",
    "flatten", "flip", "gather", "index_select", "is_tensor", "lerp", "logsumexp", "masked_fill", "max", "mean",
    "meshgrid", "min", "narrow", "norm", "numel", "permute", "prod", "repeat_interleave", "roll", "rsqrt", "scatter",
    "scatter_add", "sort", "split", "squeeze", "stack", "std", "sum", "t", "tensordot", "tile", "topk", "transpose",
    "tril", "triu", "unbind", "unflatten", "unsqueeze", "var",
]  # fmt: skip
SYNONYMS = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "pow": "power", "mm": "matmul",
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh", "acosh": "arccosh",
    "atanh": "arctanh", "movedim": "moveaxis", "round": "rint",
}  # fmt: skip
KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "diagonal": "k", "shifts": "shift", "input": "x"}


class Found(NamedTuple):
    values: Tensor
    indices: Tensor


def spelled(function: Any, **own: str) -> Callable[..., Tensor]:
    """A function that also takes PyTorch's names for its keywords, and a `dtype` to compute in."""
    names = KEYWORDS | own

    @functools.wraps(function)
    def either(*given: Any, dtype: Any = None, **options: Any) -> Tensor:
        renamed = {names.get(name, name): value for name, value in options.items()}
        if len(renamed) < len(options):
            raise TypeError(f"{function.__name__} was given one argument under two names: {', '.join(options)}")
        return function(*(given if dtype is None else (as_tensor(given[0]).astype(dtype), *given[1:])), **renamed)

    return either


def _differs(call: str, here: str, theirs: str) -> None:
    """Warn at the user's line. Python shows that once."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "tensorlite.autograd.methods"):
        frame, level = frame.f_back, level + 1
    if not frame.f_globals.get("__name__", "").startswith("tensorlite."):
        warnings.warn(f"{call} has NumPy's meaning, not PyTorch's; write {here} for it, or {theirs}", stacklevel=level)


# Reductions

sum, mean, logsumexp, prod = map(spelled, (reductions.sum, reductions.mean, reductions.logsumexp, arrays.prod))
amax, amin, argmax, argmin = map(spelled, (reductions.max, reductions.min, reductions.argmax, reductions.argmin))
cumsum, cumprod, argsort, diff = map(spelled, (arrays.cumsum, arrays.cumprod, arrays.argsort, arrays.diff))


@spelled
def any(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reductions.sum(as_tensor(x).astype(bool), axis, keepdims) > 0


@spelled
def all(x: Operand, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return ~any(elementwise.logical_not(x), axis, keepdims)


def _extreme(name: str) -> Callable[..., Any]:
    reduce, position = getattr(reductions, name), spelled(getattr(reductions, f"arg{name}"))

    def extreme(x: Operand, *given: Any, **options: Any) -> Any:
        """The extremes; with `dim=` or `keepdim=`, their indices too; of two tensors, the extreme of each pair."""
        if given and isinstance(given[0], Tensor):
            return getattr(elementwise, f"{name}imum")(x, *given)
        if "dim" in options or "keepdim" in options:
            axis, keep = given[0] if given else options["dim"], options.get("keepdim", False)
            indices = position(x, *given, **options)
            values = arrays.take_along_axis(x, indices if keep else shapes.expand_dims(indices, axis), axis)
            return Found(values.reshape(indices.shape), indices)
        if given and isinstance(given[0], int) and not options:
            _differs(f"{name}({given[0]})", f"axis={given[0]}", f"dim={given[0]} for (values, indices)")
        return reduce(x, *given, **options)

    return extreme


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    either = spelled(function, correction="ddof", unbiased="ddof")

    def spread(x: Operand, *given: Any, **options: Any) -> Tensor:
        """Divided by n − ddof. The default is 0, but 1 with any of PyTorch's keywords."""
        if not given[1:] and options.keys() <= {"x"}:
            _differs(function.__name__, "ddof=0", "correction=1 to divide by n − 1")
        options |= dict(zip(("unbiased", "keepdim"), given[1:], strict=False))
        if options.keys() & {"dim", "keepdim"} and not options.keys() & {"ddof", "correction", "unbiased"}:
            options["ddof"] = 1
        return either(x, *given[:1], **options)

    return spread


max, min, var, std = _extreme("max"), _extreme("min"), _spread(reductions.var), _spread(reductions.std)


def norm(input: Operand, p: Any = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
    return autograd.linalg.vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim)


def sort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = True, **axis: Any) -> Any:
    """(values, indices); or with `axis=`, as in NumPy, the values alone."""
    if axis:
        return arrays.sort(input, **axis)
    return topk(input, as_tensor(input).shape[dim], dim, largest=descending)


def topk(input: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Found:
    indices = narrow(arrays.argsort(input, dim, descending=largest), dim, 0, k)
    return Found(arrays.take_along_axis(input, indices, dim), indices)


# Shapes

concatenate, stack, flip, roll = map(spelled, (shapes.concatenate, shapes.stack, arrays.flip, arrays.roll))
tril, triu, repeat_interleave = map(spelled, (arrays.tril, arrays.triu, arrays.repeat))
tile, tensordot = spelled(arrays.tile, dims="reps"), spelled(arrays.tensordot, dims="axes")
unsqueeze, permute = spelled(shapes.expand_dims), spelled(shapes.transpose, dims="axes")
diagonal, cat, concat = spelled(arrays.diagonal, dim1="axis1", dim2="axis2"), concatenate, concatenate


def t(input: Operand) -> Tensor:
    if (x := as_tensor(input)).ndim > 2:
        raise ShapeError(f"t() takes at most two axes, not {x.shape}; use transpose(a, b)")
    return x.T


def transpose(x: Operand, *given: Any, **options: Any) -> Tensor:
    """All the axes in their new order, or two to exchange."""
    pair = (*given, *(options.pop(name) for name in ("dim0", "dim1") if name in options))
    return shapes.swapaxes(x, *pair) if len(pair) == 2 else shapes.transpose(x, *given, **options)


def transpose_method(x: Tensor, *given: Any, **options: Any) -> Tensor:
    if options or (len(given) == 2 and (x.ndim != 2 or given[0] % 2 == given[1] % 2)):
        return transpose(x, *given, **options)
    if len(given) == 2 and given[0] % 2 == 0:
        _differs(f"transpose{given} of a matrix", "permute(0, 1)", "t() to exchange the axes")
    return shapes.transpose(x, given[0] if len(given) == 1 else given or None)


def squeeze(x: Operand, dim: Axes = None, *, axis: Axes = None) -> Tensor:
    """An axis whose size is not 1 stays, unless it is given as `axis=`, which is an error."""
    x = as_tensor(x)
    return shapes.squeeze(x, axis if dim is None else [at for at in resolve_axes(dim, x.ndim) if x.shape[at] == 1])


def unflatten(input: Operand, dim: int, sizes: Sequence[int]) -> Tensor:
    x = as_tensor(input)
    (dim,) = resolve_axes(dim, x.ndim)
    return x.reshape((*x.shape[:dim], *sizes, *x.shape[dim + 1 :]))


def narrow(input: Operand, dim: int, start: int, length: int) -> Tensor:
    x = as_tensor(input)
    (dim,) = resolve_axes(dim, x.ndim)
    start += x.shape[dim] * (start < 0)
    if not 0 <= start <= start + length <= x.shape[dim]:
        raise ShapeError(f"axis {dim} of {x.shape} does not have {length} elements from position {start} on")
    return x[along(dim, slice(start, start + length))]


def split_by_size(input: Operand, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of one size, of which the last may be smaller, or of the sizes that are listed."""
    x, sizes = as_tensor(input), integers(split_size)
    total = x.shape[resolve_axes(dim, x.ndim)[0]]
    if builtins.sum(sizes) != total if np.iterable(split_size) else sizes[0] < 1:
        raise ShapeError(f"axis {dim} of {x.shape} does not split into pieces of size {split_size}")
    cuts = itertools.accumulate(sizes[:-1]) if np.iterable(split_size) else range(sizes[0], total, sizes[0])
    return tuple(shapes.split(x, list(cuts), dim))


def split(x: Operand, indices_or_sections: Any, *given: int, **options: int) -> Sequence[Tensor]:
    """With `axis=`, NumPy's: so many sections, or cuts at indices. With `dim=`, PyTorch's: pieces of this size."""
    if "axis" not in options:
        x, number = as_tensor(x), indices_or_sections
        total = x.shape[resolve_axes(given[0] if given else options.get("dim", 0), x.ndim)[0]]
        if options or (not np.iterable(number) and number > 0 and total % number):
            return split_by_size(x, number, *given, **options)
        if builtins.sum(number) == total if np.iterable(number) else number * number != total:
            _differs(f"split(x, {number})", "axis=", "dim= for pieces of that size")
    return shapes.split(x, indices_or_sections, *given, **options)


def chunk(input: Operand, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split_by_size(input, -(-as_tensor(input).shape[dim] // chunks) or 1, dim)


def unbind(input: Operand, dim: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(input)
    return tuple(x[along(resolve_axes(dim, x.ndim)[0], at)] for at in range(x.shape[dim]))


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    rows = [flatten(x) for x in (tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors)]
    shape = [len(x) for x in rows]
    grids = [shapes.broadcast_to(x.reshape(-1, *[1] * (len(rows) - at - 1)), shape) for at, x in enumerate(rows)]
    return tuple(x.swapaxes(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


# Picking and placing


def index_select(input: Operand, dim: int, index: Operand) -> Tensor:
    x = as_tensor(input)
    return x[along(resolve_axes(dim, x.ndim)[0], flatten(index))]


def _cropped(x: Tensor, index: Tensor, but: int | None = None) -> Tensor:
    """PyTorch does not broadcast against an index: it leaves out what the index does not reach."""
    key = tuple(slice(None if at == but or size == x.shape[at] else size) for at, size in enumerate(index.shape))
    return x if key == (slice(None),) * x.ndim else x[key]


def gather(input: Operand, dim: int, index: Operand) -> Tensor:
    x = as_tensor(input)
    return arrays.take_along_axis(_cropped(x, as_tensor(index), *resolve_axes(dim, x.ndim)), index, dim)


def scatter(input: Operand, dim: int, index: Operand, src: Any = None, *, value: Any = None) -> Tensor:
    x, index, src = as_tensor(input), as_tensor(index), as_tensor(value if src is None else src)
    key = arrays.grid_with(index, *resolve_axes(dim, x.ndim))
    return indexing.put(x, key, _cropped(src, index) if src.ndim else src)


def scatter_add(input: Operand, dim: int, index: Operand, src: Operand) -> Tensor:
    x, index = as_tensor(input), as_tensor(index)
    key = arrays.grid_with(index, *resolve_axes(dim, x.ndim))
    return x + indexing.scatter(_cropped(as_tensor(src), index), key, x.shape)


def masked_fill(input: Operand, mask: Operand, value: Operand) -> Tensor:
    x = as_tensor(input)
    return where(mask, as_tensor(value).astype(x.dtype), x)


# Arithmetic

clamp, bmm = spelled(elementwise.clip), products.matmul


def clamp_min(input: Operand, min: Operand) -> Tensor:
    return clamp(input, min)


def clamp_max(input: Operand, max: Operand) -> Tensor:
    return clamp(input, None, max)


def rsqrt(input: Operand) -> Tensor:
    return 1 / elementwise.sqrt(input)


def lerp(input: Operand, end: Operand, weight: Operand) -> Tensor:
    return elementwise.subtract(end, input) * weight + input


def addcmul(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    return elementwise.multiply(tensor1, tensor2) * value + input


def addcdiv(input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Tensor:
    return elementwise.divide(tensor1, tensor2) * value + input


def baddbmm(input: Operand, batch1: Operand, batch2: Operand, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return bmm(batch1, batch2) * alpha + as_tensor(input) * beta


def einsum(subscripts: str, *operands: Any) -> Tensor:
    """The operands one by one, or in one list."""
    listed = len(operands) == 1 and "," in subscripts
    return products.einsum(subscripts, *(operands[0] if listed else operands))


# Questions


def numel(input: Operand) -> int:
    return int(as_tensor(input).size)


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def allclose(input: Operand, other: Operand, *given: Any, **options: Any) -> bool:
    return np.allclose(values_of(input), values_of(other), *given, **options)
