"""Joining, cutting, repeating and padding."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.engine import GradientRule
from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.dtypes import clone
from tensorlite.autograd.ops.shapes import atleast_1d, atleast_2d, broadcast_to, expand_dims, flatten, one_axis
from tensorlite.autograd.primitive import Primitive, method, numpy_function
from tensorlite.autograd.spellings import spelled
from tensorlite.autograd.tensor import Operand, Tensor, as_tensor, values_of
from tensorlite.axes import Axes, Shape, along, integers, resolve_axes, sizes
from tensorlite.errors import ShapeError

__all__ = [
    "cat", "chunk", "concat", "concatenate", "hstack", "pad", "repeat", "repeat_interleave", "roll", "split", "stack",
    "tile", "unbind", "vstack",
]  # fmt: skip


class _Concatenate(Primitive):
    """It takes any number of inputs, so its rules are made on demand."""

    def rule(self, position: int) -> GradientRule:
        def own_slice(g: Tensor, y: Tensor, *parts: Tensor, axis: int) -> Tensor:
            start = sum(part.shape[axis] for part in parts[:position])
            return g[along(axis, slice(start, start + parts[position].shape[axis]))]

        return own_slice


_concatenate = _Concatenate(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    onnx=Onnx(lambda w, *parts, axis: w.add("Concat", *parts, axis=axis), booleans=True),
    mixes="resized",
    cheap_rules=True,
)


@numpy_function(np.concatenate)
@spelled
def concatenate(tensors: Iterable[Operand], axis: int | None = 0) -> Tensor:
    parts = [flatten(x) if axis is None else as_tensor(x) for x in tensors]
    if not parts:
        raise ShapeError("there is nothing to join: give at least one tensor")
    if len({x.ndim for x in parts}) > 1:  # as in PyTorch, an empty vector fits any shape
        parts = [x for x in parts if x.shape != (0,)]
    return _concatenate(*parts, axis=resolve_axes(axis, parts[0].ndim)[0])


cat = concat = concatenate


@numpy_function(np.stack)
@spelled
def stack(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(x, axis) for x in tensors], axis)


@numpy_function(np.vstack, only_for_gradient=True)
def vstack(tensors: Iterable[Operand]) -> Tensor:
    return concatenate(map(atleast_2d, tensors))


@numpy_function(np.hstack, only_for_gradient=True)
def hstack(tensors: Iterable[Operand]) -> Tensor:
    parts = [atleast_1d(x) for x in tensors]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1))


@numpy_function(np.split)
def split_at(x: Operand, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` into so many equal sections, or before each of the given indices."""
    x = as_tensor(x)
    (axis,) = resolve_axes(axis, x.ndim)
    size, cuts = x.shape[axis], integers(indices_or_sections)
    if not np.iterable(indices_or_sections):
        (sections,) = cuts
        if sections < 1 or size % sections:
            raise ShapeError(f"axis {axis} of {x.shape} does not split into {sections} equal sections")
        cuts = tuple(section * size // sections for section in range(1, sections))
    return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise((0, *cuts, size))]


@method("split")
def split_by_size(input: Operand, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of one size, of which the last may be smaller, or of the sizes that are listed."""
    x, sizes = as_tensor(input), integers(split_size)
    total = x.shape[resolve_axes(dim, x.ndim)[0]]
    if sum(sizes) != total if np.iterable(split_size) else sizes[0] < 1:
        raise ShapeError(f"axis {dim} of {x.shape} does not split into pieces of size {split_size}")
    cuts = itertools.accumulate(sizes[:-1]) if np.iterable(split_size) else range(sizes[0], total, sizes[0])
    return tuple(split_at(x, list(cuts), dim))


def split(x: Operand, *given: Any, **options: Any) -> Sequence[Tensor]:
    """Pieces of a size, or of several. With NumPy's keywords: so many sections, or cuts at these indices."""
    if options.keys() & {"axis", "indices_or_sections"}:
        return split_at(x, *given, **options)
    return split_by_size(x, *given, **{name.removesuffix("_or_sections"): value for name, value in options.items()})


@method()
def chunk(input: Operand, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split_by_size(input, -(-as_tensor(input).shape[dim] // chunks) or 1, dim)


@method()
def unbind(input: Operand, dim: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(input)
    return tuple(x[along(resolve_axes(dim, x.ndim)[0], at)] for at in range(x.shape[dim]))


@numpy_function(np.roll, only_for_gradient=True)
@method()
@spelled
def roll(x: Operand, shift: Any, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        return roll(flatten(x), shift, 0).reshape(x.shape)
    for count, given in np.broadcast(shift, axis):
        (at,) = resolve_axes(int(given), x.ndim)
        cut = -int(count) % (x.shape[at] or 1)
        x = concatenate([x[along(at, slice(cut, None))], x[along(at, slice(cut))]], at) if cut else clone(x)
    return x


@numpy_function(np.tile, only_for_gradient=True)
def _tile(x: Operand, reps: Any) -> Tensor:
    x, counts = as_tensor(x), integers(reps)
    counts, shape = (1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip(counts, shape, strict=True))
    spread = broadcast_to(x.reshape([n for size in shape for n in (1, size)]), [n for pair in pairs for n in pair])
    return clone(spread.reshape([count * size for count, size in pairs]))


tile = spelled(_tile, dims="reps")
method("tile repeat")(lambda x, *counts: _tile(x, sizes(counts)))


@numpy_function(np.repeat, only_for_gradient=True)
def repeat(x: Operand, repeats: Any, axis: int | None = None) -> Tensor:
    """Each element so many times in a row. The method `Tensor.repeat` is PyTorch's, which is `tile`."""
    x, axis = one_axis(x, axis)
    if np.ndim(repeats):
        return x[along(axis, np.repeat(np.arange(x.shape[axis]), values_of(repeats)))]
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis + 1), (*before, size, repeats, *after))
    return clone(spread.reshape((*before, size * int(repeats), *after)))


repeat_interleave = method("repeat_interleave")(spelled(repeat))


def _padded_shape(shape: Shape, widths: Sequence[tuple[int, int]], value: float) -> Shape:
    return tuple(before + size + after for size, (before, after) in zip(shape, widths, strict=True))


def _unpad(g: Tensor, y: Tensor, x: Tensor, widths: Sequence[tuple[int, int]], value: float) -> Tensor:
    return g[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True))]


def _onnx_pad(w: Graph, x: str, widths: Any, value: float) -> str:
    """Naming the axes keeps onnxruntime 1.20 from folding this into a pooling, whose padding means something else."""
    return w.add("Pad", x, w.constant(np.transpose(widths).ravel()), value, w.constant(range(len(widths))))


_pad = Primitive(
    "pad",
    lambda x, widths, value: np.pad(x, widths, constant_values=value),
    _unpad,
    shape=_padded_shape,
    onnx=_onnx_pad,
    mixes="resized",
    cheap_rules=True,
)


@numpy_function(np.pad)
def pad(x: Operand, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Tensor:
    """Pad as `np.pad` does, in the modes constant, edge, reflect, symmetric and wrap."""
    x, given = as_tensor(x), np.asarray(pad_width)
    if given.shape not in {(), (1,), (2,), (1, 2), (x.ndim, 1), (x.ndim, 2)} or np.any(given < 0):
        raise ShapeError(f"to pad {x.shape}, give one (before, after) pair of widths from 0 up, or one for each axis")
    widths = tuple(integers(pair) for pair in np.broadcast_to(given, (x.ndim, 2)))
    if mode == "constant":
        return _pad(x, widths=widths, value=float(constant_values)) if np.any(widths) else clone(x)
    if mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise ShapeError(f"pad has no mode {mode!r}; choose from constant, edge, reflect, symmetric, wrap")
    for axis, pair in enumerate(widths):
        if any(pair):
            x = x[along(axis, np.pad(np.arange(x.shape[axis]), pair, mode))]  # type: ignore[call-overload]
    return x if np.any(widths) else clone(x)
