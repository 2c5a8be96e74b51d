"""A model as an ONNX file: its template, node by node, with the normalising in front.

A template has fixed shapes, and the file must take any number of images, N. So the model is captured at three batch
sizes, and each size that differs between them is written as a × N + b: two captures find a and b, the third checks.
"""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorlite import __version__
from tensorlite.autograd import Tensor, where
from tensorlite.autograd.engine import Spec
from tensorlite.autograd.indexing import _gather
from tensorlite.datasets import DEVIATION, MEAN, Preparation
from tensorlite.datasets.preparation import PAPER, PAPER_SHARE, border
from tensorlite.errors import CaptureError, UsageError
from tensorlite.graph.capture import Trace, trace
from tensorlite.graph.template import Node
from tensorlite.nn import Module
from tensorlite.nn.loading import blame
from tensorlite.nn.losses import LEAST_LOG
from tensorlite.nn.module import in_mode
from tensorlite.nn.windows import Windows
from tensorlite.store.files import write_atomically

OPSET, IR_VERSION = 19, 9
BATCH_SIZES = (101, 103, 107)  # unlikely to equal another size by chance; capture is abstract, so they cost nothing

# fmt: off
SAME = {  # ops that ONNX has as they are
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "power": "Pow",
    "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "abs": "Abs", "sign": "Sign", "maximum": "Max", "minimum": "Min",
    "sin": "Sin", "cos": "Cos", "tan": "Tan", "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan",
    "sinh": "Sinh", "cosh": "Cosh", "tanh": "Tanh", "relu": "Relu", "sigmoid": "Sigmoid", "softplus": "Softplus",
    "softmax": "Softmax", "log_softmax": "LogSoftmax", "matmul": "MatMul", "concatenate": "Concat",
    "logical_and": "And", "logical_or": "Or", "logical_not": "Not",
    "arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh", "floor": "Floor", "ceil": "Ceil", "rint": "Round",
    "clone": "Identity", "astype": "Identity",
    "identity": "Identity", "detach": "Identity", "check_indices": "Identity",
}
COMPARISONS = {
    "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual",
    "greater": "Greater", "greater_equal": "GreaterOrEqual",
}
REDUCTIONS = {
    "sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin", "logsumexp": "ReduceLogSumExp",
}
# fmt: on


def export_onnx(
    model: Module,
    path: Path | str,
    image_shape: Sequence[int],
    classes: Sequence[str],
    preparation: Preparation | None = None,
) -> None:
    """Write `model`, in eval mode: upright float32 `images` (N, C, H, W) in 0..1 → `logits` (N, classes).

    What a `preparation` does to a whole picture of the right size is in the file; the rest is told in its metadata.
    """
    traces = _capture(model, tuple(image_shape), preparation)
    writer = _Writer(traces, {x: name for name, x in [*model.named_parameters(), *model.named_buffers()]})
    template = traces[0].template
    for nodes in zip(*[each.template.nodes for each in traces], strict=True):
        writer.names[nodes[0].output] = writer.convert(nodes)
    writer.nodes.append(helper.make_node("Identity", [writer.value(template.outputs[0], np.float32)], ["logits"]))
    ends = {"images": image_shape, "logits": template.specs[template.outputs[0]].shape[1:]}
    images, logits = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["N", *s]) for n, s in ends.items())
    graph = helper.make_graph(writer.nodes, type(model).__name__, [images], [logits], writer.initializers)
    exported = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    exported.producer_name, exported.producer_version = "tensorlite", __version__
    facts = {"classes": list(classes)} | ({"preparation": preparation.as_json()} if preparation else {})
    helper.set_model_props(exported, {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()})
    onnx.checker.check_model(exported)
    write_atomically(Path(path), exported.SerializeToString())


def _prepare(images: Tensor, preparation: Preparation | None) -> Tensor:
    if preparation is None or preparation.find_letters:
        return images
    if preparation.transpose_pictures:
        if images.shape[2] != images.shape[3]:
            raise UsageError("this model cannot be exported to ONNX: it transposes pictures that are not square")
        images = images.swapaxes(2, 3)
    if preparation.invert != "paper":
        return 1 - images if preparation.invert == "always" else images
    height, width = images.shape[2:]
    edges = border(np.arange(height * width).reshape(height, width))
    counts = np.bincount(edges, minlength=height * width).reshape(height, width).astype(np.float32)
    light = where(images > (PAPER + 0.5) / 255, counts, 0).mean(1, keepdims=True).sum((2, 3), keepdims=True)
    return where(light > math.ceil(PAPER_SHARE * len(edges)) - 0.5, 1 - images, images)


def _normalise(images: Tensor) -> Tensor:
    axes = (1, 2, 3)
    varied = images.max(axes, keepdims=True) > images.min(axes, keepdims=True)
    gain = where(varied, DEVIATION / images.std(axes, keepdims=True), 0)
    return (images - images.mean(axes, keepdims=True)) * gain + MEAN


def _capture(model: Module, image_shape: tuple[int, ...], preparation: Preparation | None) -> list[Trace]:
    try:
        with blame(), in_mode(model, training=False):
            specs = [Spec((count, *image_shape), np.dtype(np.float32)) for count in BATCH_SIZES]
            traces = [trace(lambda images: model(_normalise(_prepare(images, preparation))), spec) for spec in specs]
    except CaptureError as error:
        raise UsageError(f"this model cannot be exported to ONNX: {error}") from error
    if len({tuple((node.op.name, node.inputs) for node in each.template.nodes) for each in traces}) > 1:
        raise UsageError("this model cannot be exported to ONNX: which ops it runs depends on the number of images")
    return traces


def _portable(dtype: Any) -> np.dtype:
    """Runtimes have the most ops for float32 and int64."""
    return np.dtype({"f": np.float32, "b": np.bool_}.get(np.dtype(dtype).kind, np.int64))


class _Writer:
    """Collects ONNX nodes. A method that adds a value returns its name."""

    def __init__(self, traces: list[Trace], weight_names: dict[Tensor, str]) -> None:
        self.specs = [each.template.specs for each in traces]
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.names = {traces[0].template.inputs[0]: "images"}
        self.count = self.add("Shape", "images", end=1)
        arrays = [
            {**each.template.constants, **dict(zip(each.template.inputs[2:], [x.data for x in each.free], strict=True))}
            for each in traces
        ]
        weights = dict(zip(traces[0].template.inputs[2:], traces[0].free, strict=True))
        for value in arrays[0]:
            name = weight_names.get(weights[value]) if value in weights else None
            self.names[value] = self.varying([each[value] for each in arrays], name and f"model.{name}")

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"{kind}_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, values: Any, name: str | None = None, dtype: Any = None) -> str:
        array, name = np.asarray(values, dtype), name or f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array.astype(_portable(array.dtype), order="C"), name))
        return name

    def cast(self, name: str, dtype: Any) -> str:
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(_portable(dtype)))

    def value(self, value: int, dtype: Any) -> str:
        same = _portable(self.specs[0][value].dtype) == _portable(dtype)
        return self.names[value] if same else self.cast(self.names[value], dtype)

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
                return self.add("Reshape", numbers, self.sizes([x.shape for x in captured]))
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
                count = self.cast(self.add("Squeeze", self.count), first.dtype)
                return self.add("Add", self.add("Mul", self.constant(slope), count), self.constant(offset))
        raise UsageError(f"this model cannot be exported to ONNX: a constant {first.shape} changes with the batch size")

    def convert(self, nodes: Sequence[Node]) -> str:
        """Add one node, given as it was in each capture."""
        node, name = nodes[0], nodes[0].op.name
        if not node.op.built_in:
            name = f"{name} (a custom one)"  # its name says nothing about what it computes
        dtype, shapes = self.specs[0][node.output].dtype, [specs[node.output].shape for specs in self.specs]
        if name in (*COMPARISONS, "not_equal"):
            common = np.result_type(np.int8, *[self.specs[0][value].dtype for value in node.inputs])
            result = self.add(COMPARISONS.get(name, "Equal"), *[self.value(value, common) for value in node.inputs])
            return self.add("Not", result) if name == "not_equal" else result
        if name == "index":
            return self.add(
                "Reshape",
                self.index(nodes, self.names[node.inputs[0]], node.inputs[0], node.inputs[1:]),
                self.sizes(shapes),
                allowzero=1,
            )
        if name in ("put", "scatter"):
            return self.add("Reshape", self.place(nodes), self.sizes(shapes))
        if name == "take_along_axis":
            return self.add("GatherElements", *[self.names[value] for value in node.inputs], axis=node.settings["axis"])
        if name == "argsort":
            x, axis = self.names[node.inputs[0]], node.settings["axis"]
            found = self.add("TopK", x, self.sizes([[shape[axis]] for shape in shapes]), axis=axis, largest=0)
            self.nodes[-1].output.append(f"{found}_indices")
            return f"{found}_indices"
        if name == "uniform":
            return self.add("RandomUniformLike", self.add("ConstantOfShape", self.sizes(shapes)))
        if name in ("argmax", "argmin"):
            x, axis = self.value(node.inputs[0], np.float32), node.settings["axis"]
            x = self.add("Flatten", x, axis=0) if axis is None else x
            found = self.add(f"Arg{name[3:].title()}", x, axis=1 if axis is None else axis)
            return self.add("Reshape", found, self.sizes(shapes))
        if name == "where":
            mask, *choices = node.inputs
            return self.add("Where", self.value(mask, bool), *[self.value(value, dtype) for value in choices])
        if name in ("reshape", "broadcast_to"):
            return self.add(
                "Reshape" if name == "reshape" else "Expand", self.names[node.inputs[0]], self.sizes(shapes)
            )
        if name not in {*SAME, *REDUCTIONS, *CONVERTERS}:
            raise UsageError(f"the op {name} cannot be exported to ONNX; build the model from tensorlite's own layers")
        if any(other.settings != node.settings for other in nodes):
            raise UsageError(f"the op {name} cannot be exported to ONNX: its settings change with the batch size")
        inputs, settings = [self.value(value, dtype) for value in node.inputs], node.settings
        if name in SAME:
            return self.add(SAME[name], *inputs, **({"axis": settings["axis"]} if "axis" in settings else {}))
        if name in REDUCTIONS:
            axes = self.constant(settings["axis"], dtype=np.int64)
            return self.add(REDUCTIONS[name], *inputs, axes, keepdims=settings["keepdims"], noop_with_empty_axes=1)
        return CONVERTERS[name](self, [self.specs[0][value] for value in node.inputs], *inputs, **settings)

    def place(self, nodes: Sequence[Node]) -> str:
        """A put or a scatter, flat. Its index is applied to the elements' numbers, to find the places."""
        node, adding = nodes[0], nodes[0].op.name == "scatter"
        values, *arrays = node.inputs[not adding :]
        dtype, shapes = self.specs[0][node.output].dtype, [specs[node.output].shape for specs in self.specs]
        count, flat = self.varying([np.array(math.prod(shape)) for shape in shapes]), self.constant([-1])
        numbers = self.add("Reshape", self.add("Range", self.constant(0), count, self.constant(1)), self.sizes(shapes))
        places = self.add("Reshape", self.index(nodes, numbers, node.output, arrays), flat)
        picked = [
            _gather.infer(*(specs[value] for value in (node.output, *arrays)), key=one.settings["key"]).shape
            for one, specs in zip(nodes, self.specs, strict=True)
        ]
        updates = self.add("Reshape", self.add("Expand", self.value(values, dtype), self.sizes(picked)), flat)
        start = (
            self.add("Expand", self.constant(0, dtype=dtype), self.sizes(shapes))
            if adding
            else self.names[node.inputs[0]]
        )
        return self.add(
            "ScatterElements", self.add("Reshape", start, flat), places, updates, reduction="add" if adding else "none"
        )

    def index(self, nodes: Sequence[Node], name: str, source: int, arrays: Sequence[int]) -> str:
        """The elements that an index picks, in order, but without its new or dropped axes."""
        key = nodes[0].settings["key"]
        advanced = [n for n, part in enumerate(key) if not (part is None or part is ... or isinstance(part, slice))]
        masked = any(isinstance(part, (np.ndarray, bool)) for part in key)
        if masked or (arrays and advanced[-1] - advanced[0] >= len(advanced)):
            raise UsageError(
                "the op index can be exported to ONNX with slices and adjacent integer arrays, but no more"
            )
        bounds = [
            _slice_bounds(n.settings["key"], specs[source].shape) for n, specs in zip(nodes, self.specs, strict=True)
        ]
        starts, stops, steps = (self.sizes([[axis[column] for axis in each] for each in bounds]) for column in range(3))
        axes = self.constant(range(len(bounds[0])), dtype=np.int64)
        result = self.add("Slice", name, starts, stops, axes, steps) if bounds[0] else name
        if arrays:  # their axes are merged into one, and they into one index
            axes_of = [at for at, part in enumerate(_one_per_axis(key, len(bounds[0]))) if isinstance(part, str)]
            first, end, offset = axes_of[0], axes_of[-1] + 1, self.constant(0)
            shapes = [[len(range(start, max(stop, -1), step)) for start, stop, step in each] for each in bounds]
            for axis, array in zip(axes_of, arrays, strict=True):
                size = self.varying([np.array(shape[axis]) for shape in shapes])
                negative = self.cast(self.add("Less", self.names[array], self.constant(0)), np.int64)
                offset = self.add("Add", self.add("Mul", self.add("Add", offset, negative), size), self.names[array])
            merged = self.sizes([[*shape[:first], -1, *shape[end:]] for shape in shapes])
            result = self.add("Gather", self.add("Reshape", result, merged), offset, axis=first)
        return result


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
        bounds.append((start, stop if stop >= 0 else -size - 1, step))  # to ONNX, −1 is the last and not "before 0"
    return bounds


def _pool(kind: str) -> Callable[..., str]:
    """Runtimes disagree about ONNX's own `ceil_mode`, so the last windows' overhang is written as padding."""

    def convert(
        w: _Writer, specs: list[Spec], x: str, kernel_size: tuple, stride: tuple, padding: tuple, ceil_mode: bool
    ) -> str:
        counts = Windows(kernel_size, stride, padding, ceil_mode=ceil_mode).counts(specs[0].shape)
        reach = (np.array(counts) - 1) * stride + kernel_size
        overhang = np.maximum(reach - specs[0].shape[2:] - 2 * np.array(padding), 0)
        pads = [*padding, *(overhang + padding).tolist()]
        if kind == "MaxPool":
            return w.add(kind, x, kernel_shape=kernel_size, strides=stride, pads=pads)
        means = w.add(kind, x, kernel_shape=kernel_size, strides=stride, pads=pads, count_include_pad=1)
        if not overhang.any():
            return means
        gains = np.ones(counts)  # padding counts in a mean, but the overhang does not
        gains[-1] *= kernel_size[0] / (kernel_size[0] - overhang[0])
        gains[:, -1] *= kernel_size[1] / (kernel_size[1] - overhang[1])
        return w.add("Mul", means, w.constant(gains))

    return convert


def _gelu(w: _Writer, specs: list[Spec], x: str) -> str:
    doubled_cdf = w.add("Add", w.add("Erf", w.add("Div", x, w.constant(2**0.5))), w.constant(1.0))
    return w.add("Mul", w.add("Mul", x, doubled_cdf), w.constant(0.5))


def _batch_norm(w: _Writer, specs: list[Spec], x: str, weight: str, bias: str, eps: float) -> str:
    axes = w.constant([0, *range(2, len(specs[0].shape))])
    mean = w.add("ReduceMean", x, axes)
    centred = w.add("Sub", x, mean)
    var = w.add("ReduceMean", w.add("Mul", centred, centred), axes, keepdims=0)
    return w.add("BatchNormalization", x, weight, bias, w.add("Squeeze", mean, axes), var, epsilon=float(eps))


def _floor_divide(w: _Writer, specs: list[Spec], a: str, b: str) -> str:
    if all(spec.dtype.kind != "f" for spec in specs):
        return w.add("Div", w.add("Sub", a, w.add("Mod", a, b)), b)
    return w.add("Floor", w.add("Div", a, b))


def _arctan2(w: _Writer, specs: list[Spec], a: str, b: str) -> str:
    zero = w.constant(0.0)
    half_turn = w.add("Where", w.add("Less", a, zero), w.constant(-math.pi), w.constant(math.pi))
    angle = w.add("Atan", w.add("Where", w.add("Equal", a, zero), zero, w.add("Div", a, b)))
    return w.add("Where", w.add("Less", b, zero), w.add("Add", angle, half_turn), angle)


def _bce(w: _Writer, specs: list[Spec], p: str, target: str) -> str:
    one, least = w.constant(1.0), w.constant(LEAST_LOG)
    yes, no = (w.add("Max", w.add("Log", x), least) for x in (p, w.add("Sub", one, p)))
    return w.add("Sub", w.add("Mul", w.add("Sub", target, one), no), w.add("Mul", target, yes))


# Each takes the writer, the inputs' specs, the inputs' names and the op's settings.
CONVERTERS: dict[str, Callable[..., str]] = {
    "expm1": lambda w, specs, x: w.add("Sub", w.add("Exp", x), w.constant(1.0)),
    "log1p": lambda w, specs, x: w.add("Log", w.add("Add", x, w.constant(1.0))),
    "exp2": lambda w, specs, x: w.add("Pow", w.constant(2.0), x),
    "log2": lambda w, specs, x: w.add("Div", w.add("Log", x), w.constant(math.log(2))),
    "log10": lambda w, specs, x: w.add("Div", w.add("Log", x), w.constant(math.log(10))),
    "hypot": lambda w, specs, a, b: w.add("Sqrt", w.add("Add", w.add("Mul", a, a), w.add("Mul", b, b))),
    "logaddexp": lambda w, specs, a, b: w.add(
        "Add", w.add("Max", a, b), w.add("Softplus", w.add("Neg", w.add("Abs", w.add("Sub", a, b))))
    ),
    "arctan2": _arctan2,
    "floor_divide": _floor_divide,
    "remainder": lambda w, specs, a, b: w.add("Sub", a, w.add("Mul", _floor_divide(w, specs, a, b), b)),
    "cumsum": lambda w, specs, x, axis: w.add("CumSum", x, w.constant(axis)),
    "normal_cdf": lambda w, specs, x: w.add(
        "Mul", w.add("Add", w.add("Erf", w.add("Div", x, w.constant(2**0.5))), w.constant(1.0)), w.constant(0.5)
    ),
    "binary_cross_entropy": _bce,
    "fixed_power": lambda w, specs, x, exponent: w.add("Pow", x, w.constant(float(exponent))),
    "transpose": lambda w, specs, x, axes: w.add("Transpose", x, perm=axes or None),
    "pad": lambda w, specs, x, widths, value: w.add(
        "Pad", x, w.constant(np.transpose(widths).ravel()), w.constant(value, dtype=specs[0].dtype)
    ),
    "linear": lambda w, specs, x, weight: w.add("Gemm", x, weight, transB=1),
    "add_bias": lambda w, specs, x, bias: w.add(
        "Add", x, w.add("Reshape", bias, w.constant([-1, *[1] * (len(specs[0].shape) - 2)]))
    ),
    "conv2d": lambda w, specs, x, weight, stride, padding, dilation, groups: w.add(
        "Conv", x, weight, strides=stride, pads=padding * 2, dilations=dilation, group=groups
    ),
    "max_pool2d": _pool("MaxPool"),
    "avg_pool2d": _pool("AveragePool"),
    "gelu": _gelu,
    "batch_norm": _batch_norm,
    "affine_norm": lambda w, specs, x, mean, var, weight, bias, eps: w.add(
        "BatchNormalization", x, weight, bias, mean, var, epsilon=float(eps)
    ),
}
