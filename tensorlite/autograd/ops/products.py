"""The matrix product, and the other products, which are composed of it."""

import functools
import math
import re
from typing import Any

import numpy as np

from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.shapes import broadcast_to, flatten, moveaxis
from tensorlite.autograd.primitive import Primitive, method, numpy_function
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor
from tensorlite.axes import Shape, integers
from tensorlite.errors import ShapeError

__all__ = ["addmm", "baddbmm", "bmm", "dot", "einsum", "inner", "matmul", "mm", "mv", "outer", "tensordot"]


Labels = list[str]  # one for each axis of an operand


def _onnx_matmul(w: Graph, a: str, b: str) -> str:
    """onnxruntime 1.20 fuses a MatMul with its neighbours into an op that it lacks for float64."""
    if w.dtype != np.float64:
        return w.add("MatMul", a, b)
    lacking = len(w.shapes[a][0]) - len(w.shapes[b][0])
    a, b = (w.add("Unsqueeze", x, w.constant(range(n))) if n > 0 else x for x, n in ((a, -lacking), (b, lacking)))
    return w.add("Einsum", a, b, equation="...ij,...jk->...ik")


_matmul = Primitive(
    "matmul",
    np.matmul,
    lambda g, y, a, b: g @ b.swapaxes(-1, -2),
    lambda g, y, a, b: a.swapaxes(-1, -2) @ g,
    shape=lambda a, b: (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]),
    onnx=Onnx(_onnx_matmul, overflows=True),
    mixes="resized",
)


@numpy_function(np.matmul)
@method("matmul mm bmm mv", operator="matmul")
def matmul(a: Operand, b: Operand) -> Tensor:
    """`a @ b` as in NumPy: leading axes broadcast, and a vector is a row on the left and a column on the right."""
    a, b = as_tensor(a), as_tensor(b)
    left, right = a._shape, b._shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ShapeError(f"cannot multiply {left} by {right}: the first needs as many columns as the second has rows")
    if len(left) == 1:
        return matmul(a.reshape(1, *left), b).squeeze(axis=-2 if len(right) > 1 else -1)
    if len(right) == 1:
        return _matmul(a, b.reshape(*right, 1)).squeeze(axis=-1)
    return _matmul(a, b)


mm = bmm = mv = matmul


@method("baddbmm addmm")
def baddbmm(input: Operand, batch1: Operand, batch2: Operand, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if as_tensor(input).dtype.kind != "f" and (alpha % 1 or beta % 1):
        raise ShapeError(f"integers need a whole alpha and beta, not {alpha} and {beta}; call .float() first")
    product = bmm(batch1, batch2) * alpha
    return product + (as_tensor(input) * beta if beta else np.zeros(as_tensor(input).shape, product.dtype))


addmm = baddbmm


@method()
def dot(input: Operand, tensor: Operand) -> Tensor:
    """Of two vectors."""
    if as_tensor(input).ndim != 1 or as_tensor(tensor).ndim != 1:
        shapes = as_tensor(input).shape, as_tensor(tensor).shape
        raise ShapeError(f"dot takes two vectors, not {shapes[0]} and {shapes[1]}; use `a @ b`, or np.dot(a, b)")
    return matmul(input, tensor)


@numpy_function(np.dot)
def _numpy_dot(a: Operand, b: Operand) -> Tensor:
    """NumPy's `dot`: a sum over the last axis of `a` and the last but one of `b`."""
    a, b = as_tensor(a), as_tensor(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else (a.reshape(*a.shape[:-1], *[1] * (b.ndim - 1), a.shape[-1]) @ b).squeeze(-2)


@numpy_function(np.outer, only_for_gradient=True)
@method()
def outer(a: Operand, b: Operand) -> Tensor:
    return flatten(a)[:, None] * flatten(b)


@numpy_function(np.inner, only_for_gradient=True)
def inner(a: Operand, b: Operand) -> Tensor:
    return tensordot(a, b, (-1, -1) if as_tensor(a).ndim and as_tensor(b).ndim else 0)


@numpy_function(np.tensordot, only_for_gradient=True)
@functools.partial(spelled, dims="axes")
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    mine, theirs = map(integers, axes if np.iterable(axes) else (range(-axes, 0), range(axes)))
    count = len(mine)
    a, b = moveaxis(a, mine, range(-count, 0)), moveaxis(b, theirs, range(count))
    rows, summed, columns = a.shape[: a.ndim - count], b.shape[:count], b.shape[count:]
    if a.shape[len(rows) :] != summed:
        raise ShapeError(f"tensordot cannot sum axes of sizes {a.shape[len(rows) :]} against {summed}")
    product = a.reshape(math.prod(rows), math.prod(summed)) @ b.reshape(math.prod(summed), math.prod(columns))
    return product.reshape((*rows, *columns))


@numpy_function(np.einsum)
def einsum(subscripts: str, *operands: Any) -> Tensor:
    """NumPy's `einsum`, with ellipses, diagonals and broadcasting. Operands are multiplied from left to right."""
    listed = (
        len(operands) == 1 and isinstance(operands[0], (list, tuple)) and hasattr(operands[0][0], "shape")
    )  # as PyTorch allows
    tensors = [as_tensor(x) for x in (operands[0] if listed else operands)]
    inputs, output = parse_subscripts(subscripts, [x.shape for x in tensors])
    sizes: dict[str, int] = {}
    for x, labels in zip(tensors, inputs, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = " and ".join(str(x.shape) for x in tensors)
                raise ShapeError(f"einsum {subscripts!r} cannot take {shapes}: {label} is {sizes[label]} and {size}")
    terms = [_diagonal(x, labels, sizes) for x, labels in zip(tensors, inputs, strict=True)]
    result, labels = terms.pop(0)
    while terms:
        term = terms.pop(0)
        needed_later = {*output, *(label for _, later in terms for label in later)}
        result, labels = _contract((result, labels), term, needed_later, sizes)
    return _arrange(result, labels, [[label] for label in output], sizes)


def parse_subscripts(subscripts: str, shapes: list[Shape]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the result. The axes under an ellipsis are labelled ..., -2, -1."""

    def expand(term: str, hidden: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *(map(str, range(-hidden, 0)) if dots else ()), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) == len(shapes) and all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*terms, right]):
        hidden = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes, strict=True)]
        inputs = [expand(term, count) for term, count in zip(terms, hidden, strict=True)]
        if not arrow:
            right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
        output = expand(right, max(hidden))
        known = {label for labels in inputs for label in labels}
        if list(map(len, inputs)) == list(map(len, shapes)) and len(known.intersection(output)) == len(output):
            return inputs, output
    raise ShapeError(f"the einsum subscripts {subscripts!r} do not fit operands of shapes {shapes}")


def _diagonal(x: Tensor, labels: Labels, sizes: dict[str, int]) -> tuple[Tensor, Labels]:
    """Broadcast an operand to its labels' sizes, and take the diagonal wherever a label is repeated."""
    x = broadcast_to(x, [sizes[label] for label in labels])
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    grids = np.ix_(*[np.arange(sizes[label]) for label in distinct])
    return x[tuple(grids[distinct.index(label)] for label in labels)], distinct


def _contract(
    left: tuple[Tensor, Labels], right: tuple[Tensor, Labels], kept: set[str], sizes: dict[str, int]
) -> tuple[Tensor, Labels]:
    """Multiply two operands as one batch of matrices, summing over the labels that are not kept."""
    (a, a_labels), (b, b_labels) = left, right
    batch = [label for label in a_labels if label in b_labels and label in kept]
    inner = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels and label in kept]
    columns = [label for label in b_labels if label not in a_labels and label in kept]
    product = _arrange(a, a_labels, [batch, rows, inner], sizes) @ _arrange(b, b_labels, [batch, inner, columns], sizes)
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), labels


def _arrange(x: Tensor, labels: Labels, groups: list[Labels], sizes: dict[str, int]) -> Tensor:
    """Make one axis of each group of labels, and sum over the labels that are in none."""
    order = [label for group in groups for label in group]
    if unused := [axis for axis, label in enumerate(labels) if label not in order]:
        x, labels = x.sum(unused), [label for label in labels if label in order]
    x = x.transpose([labels.index(label) for label in order])
    return x.reshape([math.prod(sizes[label] for label in group) for group in groups])
