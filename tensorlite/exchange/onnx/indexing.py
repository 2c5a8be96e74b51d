"""The ONNX forms of reading and writing at an index. `keys` and `shapes` have an entry for each capture."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.ops.indexing import gather_op
from tensorlite.autograd.tensor import Spec
from tensorlite.axes import Shape
from tensorlite.exchange.onnx.writer import BATCH_SIZES, Unexportable, Writer


class IndexingWriter(Writer):
    """Also has the forms of the ops whose setting `key` is an index."""

    def pick(self, x: str, *arrays: str) -> str:
        keys = [settings["key"] for settings in self.settings]
        return self.reshape(_pick(self, keys, self.shapes[x], x, *arrays), self.result_shapes)

    def place(self, x: str, values: str, *arrays: str, reduction: str) -> str:
        """`x` with one of the `values` at each place. Indexing the elements' numbers finds the places."""
        keys, shapes = [settings["key"] for settings in self.settings], self.result_shapes
        picked = [
            gather_op.infer(
                *(Spec(each[at], np.dtype(int)) for each in (shapes, *map(self.shapes.__getitem__, arrays))), key=key
            ).shape
            for at, key in enumerate(keys)
        ]
        if not any(map(math.prod, picked)):
            return x
        count, flat = self.varying([np.array(math.prod(shape)) for shape in shapes]), self.constant([-1])
        numbers = self.reshape(self.add("Range", self.constant(0), count, self.constant(1)), shapes)
        parts = x, _pick(self, keys, shapes, numbers, *arrays), self.add("Expand", values, self.sizes(picked))
        rows = [self.add("Reshape", each, flat) for each in parts]
        return self.reshape(self.add("ScatterElements", *rows, reduction=reduction), shapes)


def _pick(w: Writer, keys: Sequence[tuple], shapes: Sequence[Shape], x: str, *arrays: str) -> str:
    """The elements that an index picks, in order, but without its new or dropped axes."""
    key = keys[0]
    advanced = [n for n, part in enumerate(key) if not (part is None or part is ... or isinstance(part, slice))]
    if any(isinstance(part, (np.ndarray, bool, np.bool_)) for part in key):
        raise Unexportable("its index is a mask")
    if arrays and advanced[-1] - advanced[0] >= len(advanced):
        raise Unexportable("its index has arrays that a slice separates")
    bounds = [_slice_bounds(*each) for each in zip(keys, shapes, strict=True)]
    starts, stops, steps = (w.sizes([[axis[column] for axis in each] for each in bounds]) for column in range(3))
    _check_one_image(bounds, shapes)
    result = w.add("Slice", x, starts, stops, w.constant(range(len(shapes[0]))), steps) if shapes[0] else x
    if not arrays:
        return result
    # Their axes are merged into one, and they into one index.
    axes = [at for at, part in enumerate(_one_per_axis(key, len(shapes[0]))) if isinstance(part, str)]
    first, end, offset = axes[0], axes[-1] + 1, w.constant(0)
    sliced = [[len(range(start, max(stop, -1), step)) for start, stop, step in each] for each in bounds]
    for axis, array in zip(axes, arrays, strict=True):
        size = w.varying([np.array(shape[axis]) for shape in sliced])
        negative = w.cast(w.add("Less", array, w.constant(0)), bool, np.int64)
        offset = w.add("Add", w.add("Mul", w.add("Add", offset, negative), size), array)
    before, after = (w.sizes([shape[part] for shape in sliced]) for part in (slice(first), slice(end, None)))
    merged = w.add("ReduceProd", w.sizes([shape[first:end] for shape in sliced]))
    result = w.add("Reshape", result, w.add("Concat", before, merged, after, axis=0), allowzero=1)
    return w.add("Gather", result, offset, axis=first)


def _check_one_image(bounds: list[list[tuple[int, int, int]]], shapes: Sequence[Shape]) -> None:
    """A slice such as `x[:5]` is cut short in a small batch, so its size is not a × N + b."""
    first, second = (np.column_stack([np.reshape(bounds[at], (-1, 3)), shapes[at]]) for at in (0, 1))
    for start, stop, step, size in first + (second - first) * (1 - BATCH_SIZES[0]) // (BATCH_SIZES[1] - BATCH_SIZES[0]):
        if step > 0 and not 0 <= start <= stop <= size:
            raise Unexportable("it reaches past the end of a small batch")


def _one_per_axis(key: tuple, ndim: int) -> list[Any]:
    parts = [part for part in key if part is not None]
    dots = parts.index(...) if ... in parts else len(parts)
    return [*parts[:dots], *[slice(None)] * (ndim - len(parts) + (... in parts)), *parts[dots + 1 :]]


def _slice_bounds(key: tuple, shape: tuple[int, ...]) -> list[tuple[int, int, int]]:
    bounds = []
    for part, size in zip(_one_per_axis(key, len(shape)), shape, strict=True):
        if not isinstance(part, slice):
            part = slice(None) if isinstance(part, str) else slice(part, part + 1 or None)
        start, stop, step = part.indices(size)
        if not range(start, stop, step):
            start, stop, step = 0, 0, 1
        bounds.append((start, stop if stop >= 0 else -size - 1, step))  # to ONNX, −1 is the last and not "before 0"
    return bounds
