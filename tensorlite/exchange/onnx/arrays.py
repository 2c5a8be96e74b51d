"""The ONNX forms of the ops that work along axes: rearranging, reducing, products and layers."""

import math
from functools import partial
from typing import Any

import numpy as np

from tensorlite.autograd.engine import Shape
from tensorlite.exchange.onnx.writer import Form, Writer
from tensorlite.nn.windows import Windows


def _reduce(w: Writer, x: str, axis: Shape, keepdims: bool, kind: str) -> str:
    return w.add(kind, x, w.constant(axis, dtype=np.int64), keepdims=keepdims) if axis else x


def _sum(w: Writer, x: str, axis: Shape, keepdims: bool) -> str:
    """Integers are summed in two halves, since onnxruntime adds them as doubles."""
    if w.dtype.kind == "f":
        return _reduce(w, x, axis, keepdims, "ReduceSum")
    rest = w.add("Mod", x, 2**32)
    halves = w.add("Div", w.add("Sub", x, rest), 2**32), rest
    high, low = (_reduce(w, half, axis, keepdims, "ReduceSum") for half in halves)
    return w.add("Add", w.add("Mul", high, 2**32), low)


def _extreme(w: Writer, x: str, axis: Shape, keepdims: bool, kind: str) -> str:
    """Runtimes skip a NaN, so it is added back."""
    found = _reduce(w, x, axis, keepdims, kind)
    if w.dtype.kind != "f":
        return found
    return w.add("Add", found, _sum(w, w.add("Where", w.add("IsNaN", x), x, 0), axis, keepdims))


def _logsumexp(w: Writer, x: str, axis: Shape, keepdims: bool) -> str:
    """Written out, since runtimes' own differ where a row holds nothing but −∞."""
    peak = _reduce(w, x, axis, True, "ReduceMax")
    result = w.add("Add", w.add("Log", _sum(w, w.add("Exp", w.add("Sub", x, peak)), axis, True)), peak)
    result = w.add("Where", w.add("Equal", w.add("Abs", peak), math.inf), peak, result)
    return result if keepdims or not axis else w.add("Squeeze", result, w.constant(axis))


def _position(kind: str) -> Form:
    def form(w: Writer, x: str, axis: int | None, keepdims: bool) -> str:
        if axis is not None and w.shapes[x][0]:
            return w.add(kind, x, axis=axis, keepdims=bool(keepdims))
        found = w.add(kind, w.add("Reshape", x, w.constant([-1])))
        return w.reshape(found, [[1] * len(shape) if keepdims else [] for shape in w.shapes[x]])

    return form


def _argsort(w: Writer, x: str, axis: int) -> str:
    found = w.add("TopK", x, w.sizes([[shape[axis]] for shape in w.shapes[x]]), axis=axis, largest=0)
    w.nodes[-1].output.append(f"{found}_indices")
    return f"{found}_indices"


def _pad(w: Writer, x: str, widths: Any, value: float) -> str:
    """Naming the axes keeps onnxruntime 1.20 from folding this into a pooling, whose padding means something else."""
    return w.add("Pad", x, w.constant(np.transpose(widths).ravel()), value, w.constant(range(len(widths))))


def _matmul(w: Writer, a: str, b: str) -> str:
    """onnxruntime 1.20 fuses a MatMul with its neighbours into an op that it lacks for float64."""
    if w.dtype != np.float64:
        return w.add("MatMul", a, b)
    lacking = len(w.shapes[a][0]) - len(w.shapes[b][0])
    a, b = (w.add("Unsqueeze", x, w.constant(range(n))) if n > 0 else x for x, n in ((a, -lacking), (b, lacking)))
    return w.add("Einsum", a, b, equation="...ij,...jk->...ik")


def _linear(w: Writer, x: str, weight: str) -> str:
    return w.add("Gemm", x, weight, transB=1) if w.dtype.kind == "f" else w.add("MatMul", x, w.add("Transpose", weight))


def _pool(kind: str) -> Form:
    """Runtimes disagree about ONNX's own `ceil_mode`, so the last windows' overhang is written as padding."""

    def form(w: Writer, x: str, kernel_size: tuple, stride: tuple, padding: tuple, ceil_mode: bool) -> str:
        counts = Windows(kernel_size, stride, padding, ceil_mode=ceil_mode).counts(w.shapes[x][0])
        reach = (np.array(counts) - 1) * stride + kernel_size
        overhang = np.maximum(reach - w.shapes[x][0][2:] - 2 * np.array(padding), 0)
        pads = [*padding, *(overhang + padding).tolist()]
        if kind == "MaxPool":
            return w.add(kind, x, kernel_shape=kernel_size, strides=stride, pads=pads)
        means = w.add(kind, x, kernel_shape=kernel_size, strides=stride, pads=pads, count_include_pad=1)
        if not overhang.any():
            return means
        gains = np.ones(counts)  # padding counts in a mean, but the overhang does not
        gains[-1] *= kernel_size[0] / (kernel_size[0] - overhang[0])
        gains[:, -1] *= kernel_size[1] / (kernel_size[1] - overhang[1])
        return w.add("Mul", means, w.constant(gains, dtype=w.dtype))

    return form


def _batch_norm(w: Writer, x: str, weight: str, bias: str, eps: float) -> str:
    axes = w.constant([0, *range(2, len(w.shapes[x][0]))])
    mean = w.add("ReduceMean", x, axes)
    centred = w.add("Sub", x, mean)
    var = w.add("ReduceMean", w.add("Mul", centred, centred), axes, keepdims=0)
    return w.add("BatchNormalization", x, weight, bias, w.add("Squeeze", mean, axes), var, epsilon=float(eps))


FORMS: dict[str, Form] = {
    "transpose": lambda w, x, axes: w.add("Transpose", x, perm=axes) if axes else x,
    "concatenate": lambda w, *parts, axis: w.add("Concat", *parts, axis=axis),
    "pad": _pad,
    "take_along_axis": lambda w, x, indices, axis: w.add("GatherElements", x, indices, axis=axis),
    "sum": _sum,
    "mean": partial(_reduce, kind="ReduceMean"),
    "max": partial(_extreme, kind="ReduceMax"),
    "min": partial(_extreme, kind="ReduceMin"),
    "logsumexp": _logsumexp,
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "argsort": _argsort,
    "cumsum": lambda w, x, axis: w.add("CumSum", x, w.constant(axis)),
    "softmax": lambda w, x, axis: w.add("Softmax", x, axis=axis),
    "log_softmax": lambda w, x, axis: w.add("LogSoftmax", x, axis=axis),
    "matmul": _matmul,
    "linear": _linear,
    "add_bias": lambda w, x, bias: w.add(
        "Add", x, w.add("Reshape", bias, w.constant([-1, *[1] * (len(w.shapes[x][0]) - 2)]))
    ),
    "conv2d": lambda w, x, weight, stride, padding, dilation, groups: w.add(
        "Conv", x, weight, strides=stride, pads=padding * 2, dilations=dilation, group=groups
    ),
    "max_pool2d": _pool("MaxPool"),
    "avg_pool2d": _pool("AveragePool"),
    "batch_norm": _batch_norm,
    "affine_norm": lambda w, x, mean, var, weight, bias, eps: w.add(
        "BatchNormalization", x, weight, bias, mean, var, epsilon=float(eps)
    ),
}
