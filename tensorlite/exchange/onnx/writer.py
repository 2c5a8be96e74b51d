"""The nodes and constants of an ONNX graph that takes any number of images, N.

A template has fixed shapes. So the model is captured at three batch sizes, and each size that differs between them is
written as a × N + b: two captures find a and b, the third checks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

# Unlikely to equal another size by chance, and not all odd. Capture is abstract, so they cost nothing.
BATCH_SIZES = (101, 103, 108)


class Unexportable(Exception):
    """Says why. Whoever catches it knows which op it is about."""


def stored(dtype: DTypeLike) -> np.dtype:
    """The type that holds a dtype's values in the file. Of the integers, runtimes have the most ops for int64."""
    kind = np.dtype(dtype).kind
    return np.dtype(np.int64) if kind in "iu" else np.promote_types(dtype, np.float32 if kind == "f" else bool)


class Writer:
    """Collects ONNX nodes. A method that adds a value returns its name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.shapes: dict[str, list[tuple[int, ...]]] = {}  # of each op's inputs, in each capture
        self.result_shapes: list[tuple[int, ...]] = []  # of the op being written, likewise
        self.settings: list[dict[str, Any]] = []
        self.op, self.dtype = "images", np.dtype(np.float32)  # the op being written, and the type that it computes in
        self.count = self.add("Shape", "images", end=1)

    def add(self, kind: str, *inputs: str | float, **attributes: Any) -> str:
        """A bare number among the inputs becomes a constant of `self.dtype`."""
        names = [x if isinstance(x, str) else self.constant(x, dtype=self.dtype) for x in inputs]
        output = f"{self.op}/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def second_output(self) -> str:
        """Of the latest node."""
        self.nodes[-1].output.append(name := f"{self.nodes[-1].name}_second")
        return name

    def constant(self, values: Any, name: str | None = None, dtype: Any = None) -> str:
        array, name = np.asarray(values, dtype), name or f"constant_{len(self.initializers)}"
        if array.dtype == np.uint64 and (array >> 63).any():
            raise Unexportable("it reads a uint64 that int64 cannot hold")
        self.initializers.append(numpy_helper.from_array(array.astype(stored(array.dtype), order="C"), name))
        return name

    def cast(self, x: str, source: DTypeLike, target: DTypeLike) -> str:
        if np.dtype(source) == np.dtype(target):
            return x
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))

    def reshape(self, x: str, shapes: Sequence[Sequence[int]]) -> str:
        return self.add("Reshape", x, self.sizes(shapes), allowzero=1)  # or else 0 would mean "as it was"

    def sizes(self, captured: Sequence[Sequence[int]]) -> str:
        """A list of integers, given as it was in each capture."""
        return self.varying([np.array(each, np.int64) for each in captured])

    def varying(self, captured: list[np.ndarray], name: str | None = None) -> str:
        """An array, given as it was in each capture: a constant, a × N + b, those repeated, or a count from 0."""
        first, second, third = captured
        if all(np.array_equal(first, other, equal_nan=True) for other in captured):
            return self.constant(first, name)
        if first.shape != second.shape:
            if first.dtype.kind == "i" and all(np.array_equal(x.ravel(), np.arange(x.size)) for x in captured):
                count = self.varying([np.array(x.size) for x in captured])
                numbers = self.add("Range", self.constant(0), count, self.constant(1))
                return self.reshape(numbers, [x.shape for x in captured])
            cores = [
                x[tuple(slice(None) if a == b else slice(1) for a, b in zip(first.shape, second.shape, strict=True))]
                for x in captured
            ]
            if all((x == core).all() for x, core in zip(captured, cores, strict=True)):
                return self.add("Expand", self.varying(cores), self.sizes([x.shape for x in captured]))
        elif first.dtype != bool:
            slope = ((second - first) / (BATCH_SIZES[1] - BATCH_SIZES[0])).astype(first.dtype)
            offset = first - slope * BATCH_SIZES[0]
            if np.allclose(slope * BATCH_SIZES[2] + offset, third, rtol=1e-6, atol=0):
                count = self.cast(self.add("Squeeze", self.count), np.int64, stored(first.dtype))
                return self.add("Add", self.add("Mul", self.constant(slope), count), self.constant(offset))
        raise Unexportable("it uses a size or a constant that changes with the batch size, N, but not as a × N + b")
