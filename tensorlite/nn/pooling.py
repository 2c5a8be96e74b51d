"""Max and average pooling over (N, C, H, W) or (C, H, W). The stride defaults to the window's size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd import Op, Tensor
from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.joining import stack
from tensorlite.autograd.ops.shapes import broadcast_to
from tensorlite.autograd.primitive import Primitive
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import Shape, along
from tensorlite.errors import ShapeError
from tensorlite.nn.function_layer import FunctionLayer
from tensorlite.nn.windows import IntOrPair, Windows, fold, pair, unfold


def _shape(x: Shape, **geometry: Any) -> Shape:
    return (*x[:2], *Windows(**geometry).counts(x))


def _max_rule(g: Tensor, y: Tensor, x: Tensor, **geometry: Any) -> Tensor:
    patches = unfold(x, windows=Windows(**geometry), fill=-np.inf)
    positions = np.arange(patches.shape[2], dtype=np.int32).reshape(-1, 1, 1)
    winners = patches.argmax(2, keepdims=True).astype(np.int32) == positions
    return fold(where(winners, g[:, :, None], 0), windows=Windows(**geometry), shape=x.shape)


def _areas(windows: Windows, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """The number of pixels in each window, (down, across). Padding counts, and the overhang of `ceil_mode` does not."""
    sides = [
        np.minimum(kernel, size + 2 * padding - stride * np.arange(count))
        for size, count, kernel, stride, padding in zip(shape[2:], windows.counts(shape), *windows[:3], strict=True)
    ]
    return np.outer(*sides).astype(dtype)


def _average_forward(x: np.ndarray, **geometry: Any) -> np.ndarray:
    return unfold.forward(x, Windows(**geometry), fill=0).sum(2) / _areas(Windows(**geometry), x.shape, x.dtype)


def _average_rule(g: Tensor, y: Tensor, x: Tensor, **geometry: Any) -> Tensor:
    windows = Windows(**geometry)
    shares = (g / _areas(windows, x.shape, g.dtype))[:, :, None]
    patches = broadcast_to(shares, (*g.shape[:2], windows.kernel_size[0] * windows.kernel_size[1], *g.shape[2:]))
    return fold(patches, windows=windows, shape=x.shape)


def _onnx_pool(kind: str) -> Callable[..., str]:
    """Runtimes disagree about ONNX's own `ceil_mode`, so the last windows' overhang is written as padding."""

    def form(w: Graph, x: str, kernel_size: tuple, stride: tuple, padding: tuple, ceil_mode: bool) -> str:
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


_max_pool2d = Primitive(
    "max_pool2d",
    lambda x, **geometry: unfold.forward(x, Windows(**geometry), -np.inf).max(2),
    _max_rule,
    shape=_shape,
    onnx=_onnx_pool("MaxPool"),
    mixes="features",
    channels_last=True,
    backward_reads="saved",
)
_avg_pool2d = Primitive(
    "avg_pool2d",
    _average_forward,
    _average_rule,
    shape=_shape,
    onnx=Onnx(_onnx_pool("AveragePool"), float32=True),
    mixes="features",
    channels_last=True,
)


def _images(input: Operand) -> Tensor:
    x = as_tensor(input)
    if x.ndim not in (3, 4) or x.dtype.kind != "f":
        raise ShapeError(f"pooling needs floating-point images (N, C, H, W), not {x.dtype} of shape {x.shape}")
    return x


def _pool(
    op: Op, input: Operand, kernel_size: IntOrPair, stride: IntOrPair | None, padding: IntOrPair, ceil_mode: bool
) -> Tensor:
    x, kernel_size, padding = _images(input), pair("kernel_size", kernel_size), pair("padding", padding, least=0)
    if x.ndim == 3:
        return _pool(op, x[None], kernel_size, stride, padding, ceil_mode)[0]
    if any(2 * margin > size for margin, size in zip(padding, kernel_size, strict=True)):
        raise ShapeError(f"pooling can pad by at most half its window, {kernel_size}, not by {padding}")
    stride = kernel_size if stride is None else pair("stride", stride)
    return op(x, kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=bool(ceil_mode))


def max_pool2d(
    input: Operand,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value of each window. In a tie the first position gets the gradient, and a NaN beats all."""
    return _pool(_max_pool2d, input, kernel_size, stride, padding, ceil_mode)


def avg_pool2d(
    input: Operand,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window, in which padding counts as zeros, or with `count_include_pad=False` not at all."""
    x, geometry = _images(input), (kernel_size, stride, padding, ceil_mode)
    means = _pool(_avg_pool2d, x, *geometry)
    return means if count_include_pad else means / _pool(_avg_pool2d, np.ones((1, *x.shape[-2:]), x.dtype), *geometry)


def adaptive_avg_pool2d(input: Operand, output_size: IntOrPair) -> Tensor:
    """The means of windows that are chosen to give an output of `output_size`, whatever the input's size."""
    x, counts = _images(input), pair("output_size", output_size)
    if counts == (1, 1):
        return x.mean((-2, -1), keepdims=True)
    for axis, count in zip((x.ndim - 2, x.ndim - 1), counts, strict=True):
        x = stack([x[along(axis, span)].mean(axis) for span in _spans(x.shape[axis], count)], axis)
    return x


def adaptive_max_pool2d(input: Operand, output_size: IntOrPair) -> Tensor:
    """The largest values of the same windows. In a tie the first position gets the gradient."""
    x, counts = _images(input), pair("output_size", output_size)
    for axis, count in zip((x.ndim - 1, x.ndim - 2), counts[::-1], strict=True):
        x = stack([x[along(axis, span)].max(dim=axis).values for span in _spans(x.shape[axis], count)], axis)
    return x


def _spans(size: int, count: int) -> list[slice]:
    return [slice(n * size // count, ((n + 1) * size + count - 1) // count) for n in range(count)]


class Pooling(FunctionLayer):
    kernel_size: IntOrPair
    stride: IntOrPair | None

    def __init__(self, *given: Any, **options: Any) -> None:
        super().__init__(*given, **options)
        self.stride = self.kernel_size if self.stride is None else self.stride

    def extra_repr(self) -> str:
        usual = {"stride": self.kernel_size, "padding": 0, "ceil_mode": False}
        given = [f", {name}={value}" for name in usual if (value := getattr(self, name)) != usual[name]]
        return f"{self.kernel_size}{''.join(given)}"


class MaxPool2d(Pooling, function=max_pool2d):
    pass


class AvgPool2d(Pooling, function=avg_pool2d):
    pass


class AdaptiveAvgPool2d(FunctionLayer, function=adaptive_avg_pool2d):
    pass


class AdaptiveMaxPool2d(FunctionLayer, function=adaptive_max_pool2d):
    pass
