"""From a template's nodes to ONNX's, with NumPy's dtypes.

ONNX promotes nothing, and its runtimes have each op for a few types only. So an op's inputs are cast to a type that it
can be computed in, and the result to the dtype that NumPy gives it: True + True is True, and a uint8 wraps at 256.
"""

import math
from collections.abc import Sequence

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.engine import Shape
from tensorlite.autograd.indexing import _gather
from tensorlite.errors import UsageError
from tensorlite.exchange.onnx import arrays, elementwise, indexing
from tensorlite.exchange.onnx.writer import Unexportable, Writer, stored
from tensorlite.graph.capture import Trace
from tensorlite.graph.template import Node

# fmt: off
UNCHANGED = {"astype", "clone", "identity", "detach", "check_indices"}  # but for their dtype
TAKING_BOOLEANS = {
    *UNCHANGED, "logical_and", "logical_or", "logical_not",
    "reshape", "broadcast_to", "transpose", "concatenate", "index", "take_along_axis",
}
COMPARING = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "argmax", "argmin", "argsort"}
FLOAT32_ONLY = {  # in runtimes
    "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "arcsinh", "arccosh", "arctanh", "normal_cdf", "gelu",
    "conv2d", "avg_pool2d",
}
OVERFLOWING = {"astype", "subtract", "negative", "multiply", "power", "fixed_power", "matmul", "linear"}  # in uint64
DATA = {  # the positions of the inputs that are computed with, where the others are masks or indices
    "where": (1, 2), "index": (0,), "take_along_axis": (0,), "scatter": (0,), "put": (0, 1),
}
# fmt: on
FORMS = elementwise.FORMS | arrays.FORMS


class Conversion:
    """Writes a model that was captured at each of the batch sizes. Weights keep their names."""

    def __init__(self, traces: list[Trace], weight_names: dict[Tensor, str]) -> None:
        self.writer, self.templates = Writer(), [each.template for each in traces]
        inputs = self.templates[0].inputs
        self.names = {inputs[0]: "images"}
        self.constants = [
            {**each.template.constants, **dict(zip(inputs[2:], [x.data for x in each.free], strict=True))}
            for each in traces
        ]
        weights = zip(inputs[2:], traces[0].free, strict=True)
        self.weight_names = {value: f"model.{weight_names[x]}" for value, x in weights if x in weight_names}

    def write(self) -> Writer:
        """Add every node, and name the result `logits`."""
        w, template = self.writer, self.templates[0]
        line = ""
        try:
            for nodes in zip(*[each.nodes for each in self.templates], strict=True):
                w.op, line = nodes[0].op.name, template.lines.get(nodes[0].output, "")
                self.names[nodes[0].output] = self._convert(nodes)
            w.op, line = "return", ""
            w.add("Identity", self._value(template.outputs[0], np.dtype(np.float32)))
        except Unexportable as error:
            raise UsageError(
                f"the op {w.op}{line and f' at {line}'} cannot be exported to ONNX: {error}; "
                "write that step in another way, or export the weights alone as .safetensors"
            ) from None
        w.nodes[-1].output[0] = "logits"
        return w

    def _dtype(self, value: int) -> np.dtype:
        return self.templates[0].specs[value].dtype

    def _shapes(self, value: int) -> list[Shape]:
        return [each.specs[value].shape for each in self.templates]

    def _value(self, value: int, dtype: np.dtype | None = None) -> str:
        """A value's name, cast to `dtype` if one is given. A constant is written when it is first read."""
        if value not in self.names:
            captured = [each[value] for each in self.constants]
            self.names[value] = self.writer.varying(captured, self.weight_names.get(value))
        name = self.names[value]
        return name if dtype is None else self.writer.cast(name, stored(self._dtype(value)), dtype)

    def _convert(self, nodes: Sequence[Node]) -> str:
        """Add one node, given as it was in each capture."""
        w, node = self.writer, nodes[0]
        name, dtype, shapes = node.op.name, self._dtype(node.output), self._shapes(node.output)
        if not node.op.built_in:
            raise Unexportable("it is a custom op")  # whose name says nothing about what it computes
        if dtype == np.uint64 and name in OVERFLOWING:
            raise Unexportable("its uint64 result may not fit the int64 that runtimes compute in")
        if name == "uniform":
            return w.add("RandomUniformLike", w.add("ConstantOfShape", w.sizes(shapes)))
        if all(0 in shape for shape in shapes):  # runtimes fail on many ops of empty arrays
            return w.add("Expand", w.constant(0, dtype=dtype), w.sizes(shapes))
        if all(0 in shape for value in node.inputs for shape in self._shapes(value)):
            return w.varying([self._of_nothing(one, at) for at, one in enumerate(nodes)])
        w.dtype = self._computed_in(node)
        result = self._form(nodes)
        if name in COMPARING:
            return result
        if dtype.kind in "iu" and dtype.itemsize < 8:
            return w.cast(w.cast(result, w.dtype, dtype), dtype, np.int64)  # the first drops the higher bits
        return w.cast(result, w.dtype, stored(dtype))

    def _of_nothing(self, node: Node, capture: int) -> np.ndarray:
        """The result of an op whose inputs are all empty, such as a sum of no terms."""
        empty = [np.zeros(*self.templates[capture].specs[value]) for value in node.inputs]
        return np.asarray(node.op.forward(*empty, **node.settings))

    def _computed_in(self, node: Node) -> np.dtype:
        name, dtype = node.op.name, self._dtype(node.output)
        if name in COMPARING:
            dtype = np.result_type(*map(self._dtype, node.inputs))
        if name in FLOAT32_ONLY:
            if dtype.kind != "f":
                raise Unexportable(f"runtimes have it for floats, but not for {dtype}")
            return np.dtype(np.float32)
        return stored(np.int64 if dtype.kind == "b" and name not in TAKING_BOOLEANS else dtype)

    def _form(self, nodes: Sequence[Node]) -> str:
        w, node = self.writer, nodes[0]
        name, shapes = node.op.name, self._shapes(node.output)
        if name not in {*UNCHANGED, *DATA, "reshape", "broadcast_to", *FORMS}:
            raise Unexportable("it has no ONNX form")
        other = np.dtype(bool if name == "where" else np.int64)
        inputs = [self._value(x, w.dtype if at in DATA.get(name, [at]) else other) for at, x in enumerate(node.inputs)]
        if name in UNCHANGED:
            return inputs[0]
        if name in ("reshape", "broadcast_to"):
            return w.reshape(inputs[0], shapes) if name == "reshape" else w.add("Expand", *inputs, w.sizes(shapes))
        if name == "index":
            keys = [one.settings["key"] for one in nodes]
            return w.reshape(indexing.pick(w, keys, self._shapes(node.inputs[0]), *inputs), shapes)
        if name in ("put", "scatter"):
            return self._place(nodes, inputs)
        if any(one.settings != node.settings for one in nodes):
            raise Unexportable("one of its settings changes with the batch size")
        w.shapes |= zip(inputs, map(self._shapes, node.inputs), strict=True)
        return FORMS[name](w, *inputs, **node.settings)

    def _place(self, nodes: Sequence[Node], inputs: list[str]) -> str:
        """A put, which overwrites a copy of its first input, or a scatter, which adds to zeros."""
        w, node, adding = self.writer, nodes[0], nodes[0].op.name == "scatter"
        keys, shapes = [one.settings["key"] for one in nodes], self._shapes(node.output)
        x, values, *indices = [w.add("Expand", 0, w.sizes(shapes)), *inputs] if adding else inputs
        picked = [
            _gather.infer(*(each.specs[value] for value in (node.output, *node.inputs[2 - adding :])), key=key).shape
            for each, key in zip(self.templates, keys, strict=True)
        ]
        if not any(map(math.prod, picked)):
            return x
        values = w.add("Expand", values, w.sizes(picked))
        return indexing.place(w, keys, shapes, x, values, *indices, reduction="add" if adding else "none")
