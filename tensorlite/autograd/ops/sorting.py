"""Sorting. Equal values keep their order, and NaN counts as the largest."""

from typing import Any

import numpy as np

from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.indexing import flip, narrow, take_along_axis
from tensorlite.autograd.ops.shapes import one_axis
from tensorlite.autograd.primitive import Primitive, method, numpy_function
from tensorlite.autograd.spellings import ValuesAndIndices, spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor

__all__ = ["argsort", "sort", "topk"]


def _onnx_argsort(w: Graph, x: str, axis: int) -> str:
    w.add("TopK", x, w.sizes([[shape[axis]] for shape in w.shapes[x]]), axis=axis, largest=0)
    return w.second_output()


_argsort = Primitive(
    "argsort", lambda x, axis: np.argsort(x, axis, kind="stable"), onnx=Onnx(_onnx_argsort, compares=True), mixes="axis"
)


@numpy_function(np.argsort, only_for_gradient=True)
@method()
@spelled
def argsort(x: Operand, axis: int | None = -1, descending: bool = False) -> Tensor:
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
