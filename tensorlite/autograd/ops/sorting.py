"""Sorting. Equal values keep their order, and NaN counts as the largest."""

from typing import Any

import numpy as np

from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.indexing import flip, narrow, take_along_axis
from tensorlite.autograd.ops.shapes import one_axis
from tensorlite.autograd.primitive import Primitive, method, numpy_function
from tensorlite.autograd.spellings import ValuesAndIndices, spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor, values_of, wrap

__all__ = ["argsort", "median", "sort", "topk", "unique"]


def _onnx_argsort(w: Graph, x: str, axis: int) -> str:
    w.add("TopK", x, w.sizes([[shape[axis]] for shape in w.shapes[x]]), axis=axis, largest=0)
    return w.second_output()


_argsort = Primitive(
    "argsort", lambda x, axis: np.argsort(x, axis, kind="stable"), onnx=Onnx(_onnx_argsort, compares=True), mixes="axis"
)


@numpy_function(np.argsort, only_for_gradient=True)
@method()
@spelled
def argsort(x: Operand, axis: int | None = -1, descending: bool = False, stable: bool = True) -> Tensor:
    x, axis = one_axis(x, axis)
    return x.shape[axis] - 1 - flip(_argsort(flip(x, axis), axis=axis), axis) if descending else _argsort(x, axis=axis)


@numpy_function(np.sort, only_for_gradient=True)
def _sorted(x: Operand, axis: int | None = -1) -> Tensor:
    return take_along_axis(x, argsort(x, axis), axis)


@method()
def sort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = True, **axis: Any) -> Any:
    """(values, indices); or with `axis=`, as in NumPy, the values alone."""
    if axis:
        return _sorted(input, **axis)
    return topk(input, as_tensor(input).shape[dim], dim, largest=descending)


@method()
def topk(input: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    indices = narrow(argsort(input, dim, descending=largest), dim, 0, k)
    return ValuesAndIndices(take_along_axis(input, indices, dim), indices)


@method()
def median(input: Operand, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the two middle values, or NaN if there is one; along a `dim`, (values, indices)."""
    x, axis = one_axis(input, dim)
    middle = narrow(argsort(x, axis), axis, (x.shape[axis] - 1) // 2, 1)
    indices = where(x.isnan().any(axis, keepdim=True), x.isnan().argmax(axis, keepdim=True), middle)
    values = take_along_axis(x, indices, axis)
    if dim is None:  # equal values share the gradient
        return where((x == values) | x.isnan(), x, -np.inf if x.dtype.kind == "f" else values).max()
    return ValuesAndIndices(*(y if keepdim else y.squeeze(axis) for y in (values, indices)))


@method()
def unique(
    input: Operand,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    found = np.unique(values_of(input), False, return_inverse, return_counts, dim, equal_nan=False)  # type: ignore[call-overload]
    return tuple(map(wrap, found)) if isinstance(found, tuple) else wrap(found)
