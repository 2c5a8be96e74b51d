"""From a template's nodes to ONNX's, with NumPy's dtypes.

ONNX promotes nothing, and its runtimes have each op for a few types only. So an op's inputs are cast to a type that it
can be computed in, and the result to the dtype that NumPy gives it: True + True is True, and a uint8 wraps at 256.
"""

from collections.abc import Sequence

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.onnx import Onnx
from tensorlite.autograd.primitive import traits
from tensorlite.axes import Shape
from tensorlite.errors import UsageError
from tensorlite.exchange.onnx.indexing import IndexingWriter
from tensorlite.exchange.onnx.writer import Unexportable, Writer, stored
from tensorlite.graph.capture import Trace
from tensorlite.graph.template import Node


class Conversion:
    """Writes a model that was captured at each of the batch sizes. Weights keep their names."""

    def __init__(self, traces: list[Trace], weight_names: dict[Tensor, str]) -> None:
        self.writer, self.templates = IndexingWriter(), [each.template for each in traces]
        inputs = self.templates[0].inputs
        self.names, self.key = {inputs[0]: "images"}, inputs[1]  # a runtime draws without our random key
        self.constants = [
            {**each.template.constants, **dict(zip(inputs[2:], [x.array for x in each.free], strict=True))}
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
        onnx, dtype, shapes = traits(node.op).onnx, self._dtype(node.output), self._shapes(node.output)
        if not node.op.built_in:
            raise Unexportable("it is a custom op")
        if all(0 in shape for shape in shapes):  # runtimes fail on many ops of empty arrays
            return w.add("Expand", w.constant(0, dtype=dtype), w.sizes(shapes))
        if all(0 in shape for value in node.inputs for shape in self._shapes(value)):
            return w.varying([self._of_nothing(one, at) for at, one in enumerate(nodes)])
        if onnx is None:
            raise Unexportable("it has no ONNX form")
        if not onnx.resizes and any(one.settings != node.settings for one in nodes):
            raise Unexportable("one of its settings changes with the batch size")
        w.dtype, w.result_shapes = self._computed_in(node, onnx), shapes
        w.settings = [one.settings for one in nodes]
        indices = range(len(node.inputs))[onnx.indices]
        values = [value for value in node.inputs if value != self.key]
        inputs = [
            self._value(x, np.dtype(onnx.index_type) if at in indices else w.dtype) for at, x in enumerate(values)
        ]
        w.shapes |= zip(inputs, map(self._shapes, values), strict=True)
        result = w.add(onnx.form, *inputs) if isinstance(onnx.form, str) else onnx.form(w, *inputs, **node.settings)
        if onnx.compares:
            return result
        if dtype.kind in "iu" and dtype.itemsize < 8:
            return w.cast(w.cast(result, w.dtype, dtype), dtype, np.int64)  # the first drops the higher bits
        return w.cast(result, w.dtype, stored(dtype))

    def _computed_in(self, node: Node, onnx: Onnx) -> np.dtype:
        dtype = np.result_type(*map(self._dtype, node.inputs)) if onnx.compares else self._dtype(node.output)
        if dtype == np.uint64 and onnx.overflows:
            raise Unexportable("its uint64 result may not fit the int64 that runtimes compute in")
        if onnx.float32 and dtype.kind != "f":
            raise Unexportable(f"runtimes have it for floats, but not for {dtype}")
        return stored(np.float32 if onnx.float32 else np.int64 if dtype.kind == "b" and not onnx.booleans else dtype)

    def _of_nothing(self, node: Node, capture: int) -> np.ndarray:
        """The result of an op whose inputs are all empty, such as a sum of no terms."""
        empty = [np.zeros(*self.templates[capture].specs[value]) for value in node.inputs]
        return np.asarray(node.op.forward(*empty, **node.settings))
