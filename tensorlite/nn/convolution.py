"""Two-dimensional convolution (strictly, cross-correlation) as a matrix product over unfolded windows."""

import itertools
import math
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.joining import pad
from tensorlite.autograd.primitive import Primitive
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import Pair, Shape
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn import resampling
from tensorlite.nn.linear import add_bias
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import draw_uniformly, zero_parameter
from tensorlite.nn.windows import IntOrPair, Windows, pair, unfold

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _columns(x: Any, groups: int) -> Any:
    """(N, C, ..., down, across) → (N, groups, the rest, down × across), for an array or a tensor."""
    return x.reshape(x.shape[0], groups, math.prod(x.shape[1:-2]) // groups, math.prod(x.shape[-2:]))


def _rows(weight: Any, groups: int) -> Any:
    """(O, C / groups, height, width) → (groups, O / groups, the rest), for an array or a tensor."""
    return weight.reshape(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))


def _shape(x: Shape, weight: Shape, groups: int, **geometry: Any) -> Shape:
    return (x[0], weight[0], *Windows(weight[2:], **geometry).counts(x))


def _forward(x: np.ndarray, weight: np.ndarray, groups: int, **geometry: Any) -> np.ndarray:
    patches = unfold.forward(x, Windows(weight.shape[2:], **geometry), fill=0)
    return (_rows(weight, groups) @ _columns(patches, groups)).reshape(len(x), len(weight), *patches.shape[3:])


def _phases(size: int, count: int, taps: int, stride: int, padding: int, dilation: int) -> tuple[list[Any], Pair, int]:
    """Along one axis, every stride-th pixel is reached by the same taps, from neighbouring ones of `count` outputs.

    Return for each such phase its pixels, those outputs and its taps; the padding for the outputs; and their dilation.
    """
    gap, phases = stride // math.gcd(stride, dilation), []
    for phase in range(min(stride, size)):
        own = [tap for tap in range(taps) if (phase + padding - tap * dilation) % stride == 0]
        first, last = ((phase + padding - tap * dilation) // stride for tap in (own[-1:] + own[:1] or (0, 0)))
        phases += [(phase, first, last + len(range(phase, size, stride)), own[-1])] if own else []
    before = max([0, *(-first for _, first, _, _ in phases)])
    after = max([0, *(stop - count for _, _, stop, _ in phases)])
    parts = [
        (slice(phase, None, stride), slice(before + first, before + stop), slice(tap, None, -gap))
        for phase, first, stop, tap in phases
    ]
    return parts, (before, after), dilation * gap // stride


def _backwards(g: np.ndarray, weight: np.ndarray, size: Pair, groups: int, **geometry: Any) -> np.ndarray:
    """The gradient of images of this size: a convolution for each phase of the stride, so no pixel is written twice."""
    settings = (geometry[name] for name in ("stride", "padding", "dilation"))
    (down, across), margins, dilation = zip(*map(_phases, size, g.shape[2:], weight.shape[2:], *settings), strict=True)
    turned = (
        weight.reshape(groups, -1, *weight.shape[1:])
        .swapaxes(1, 2)
        .reshape(-1, len(weight) // groups, *weight.shape[2:])
    )
    g = np.pad(g, [(0, 0), (0, 0), *margins]) if np.any(margins) else g
    reached = len(down) * len(across) == math.prod(map(min, geometry["stride"], size))
    images = (np.empty_like if reached else np.zeros_like)(g, shape=(len(g), len(turned), *size))
    for pixels, outputs, taps in (zip(*both, strict=True) for both in itertools.product(down, across)):
        own = g[:, :, *outputs], turned[:, :, *taps]
        images[:, :, *pixels] = _forward(*own, groups, stride=(1, 1), padding=(0, 0), dilation=dilation)
    return images


_conv2d_backwards: Primitive = Primitive(
    "conv2d_backwards",
    _backwards,
    lambda g, y, x, weight, size, **settings: _conv2d(g, weight, **settings),
    lambda g, y, x, weight, size, **settings: _weight_rule(x, x, g, weight, **settings),
    shape=lambda g, weight, size, groups, **geometry: (g[0], weight[1] * groups, *size),
    mixes="features",
    channels_last=True,
)


def _weight_rule(g: Tensor, y: Tensor, x: Tensor, weight: Tensor, groups: int, **geometry: Any) -> Tensor:
    patches = unfold(x, windows=Windows(weight.shape[2:], **geometry), fill=0)
    return (_columns(g, groups) @ _columns(patches, groups).swapaxes(2, 3)).sum(0).reshape(weight.shape)


def _onnx_form(w: Graph, x: str, weight: str, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> str:
    return w.add("Conv", x, weight, strides=stride, pads=padding * 2, dilations=dilation, group=groups)


_conv2d: Primitive = Primitive(
    "conv2d",
    _forward,
    lambda g, y, x, weight, **settings: _conv2d_backwards(g, weight, size=x._shape[2:], **settings),
    _weight_rule,
    shape=_shape,
    onnx=Onnx(_onnx_form, float32=True),
    mixes="features",
    channels_last=True,
)


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """input (N, C, H, W) or (C, H, W), weight (O, C / groups, height, width), bias (O,).

    `padding` is a number of zeros on each side, "valid" for none, or "same" to keep the size at stride 1.
    """
    x, weight = as_tensor(input), as_tensor(weight)
    stride, dilation = pair("stride", stride), pair("dilation", dilation)
    if weight.ndim != 4 or groups < 1 or len(weight) % groups:
        raise ShapeError(
            f"conv2d needs weights (O, C / groups, H, W) with O a multiple of {groups}, not {weight.shape}"
        )
    if x.ndim not in (3, 4) or x.shape[-3] != weight.shape[1] * groups:
        channels = weight.shape[1] * groups
        raise ShapeError(f"a convolution with weights {weight.shape} needs images (N, {channels}, H, W), not {x.shape}")
    if x.ndim == 3:
        return conv2d(x[None], weight, bias, stride, padding, dilation, groups)[0]
    if padding == "same" and stride == (1, 1):
        spans = [step * (size - 1) for step, size in zip(dilation, weight.shape[2:], strict=True)]
        odd, padding = [(0, span % 2) for span in spans], [span // 2 for span in spans]
        x = pad(x, [(0, 0), (0, 0), *odd]) if np.any(odd) else x
    elif padding == "valid":
        padding = 0
    elif isinstance(padding, str):
        raise ShapeError(f'padding is a number, "valid", or at stride 1 "same"; not {padding!r} at stride {stride}')
    y = _conv2d(x, weight, stride=stride, padding=pair("padding", padding, least=0), dilation=dilation, groups=groups)
    return add_bias(y, bias)


class Filters(Module):
    """The channels, groups, kernel and stride of a convolution layer, ordinary or transposed."""

    axes: int

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: IntOrPair, stride: IntOrPair, groups: int
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(f"{in_channels} and {out_channels} channels cannot both be cut into {groups} groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = (
            pair("kernel_size", kernel_size)[: self.axes],
            pair("stride", stride)[: self.axes],
        )

    def _add_weights(self, rows: int, columns: int, bias: bool) -> None:
        self.weight = zero_parameter(rows, columns, *self.kernel_size)
        self.bias = zero_parameter(self.out_channels) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniformly(math.prod(self.weight.shape[1:]), self.weight, self.bias)


class Convolution(Filters):
    """What Conv1d and Conv2d share. Weights and biases start uniform within ±1/√fan-in."""

    function: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair | str = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, groups)
        if padding_mode not in PADDING_MODES:
            raise UsageError(f"the padding_mode is one of {', '.join(PADDING_MODES)}, not {padding_mode!r}")
        self.padding = padding if isinstance(padding, str) else pair("padding", padding, least=0)[: self.axes]
        self.dilation, self.padding_mode = pair("dilation", dilation)[: self.axes], padding_mode
        self._add_weights(out_channels, in_channels // groups, bias)

    def forward(self, x: Operand) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            spans = [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size, strict=True)]
            spans = spans if padding == "same" else [2 * side for side in padding]
            widths = [width for span in spans[::-1] for width in (span // 2, span - span // 2)]
            x, padding = resampling.pad(x, widths, self.padding_mode), 0
        return self.function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        usual = {"stride": (1,) * self.axes, "padding": (0,) * self.axes, "dilation": (1,) * self.axes, "groups": 1}
        unusual = [f", {name}={getattr(self, name)}" for name in usual if getattr(self, name) != usual[name]]
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_size}{''.join(unusual)}"


class Conv2d(Convolution):
    """(N, in_channels, H, W) → (N, out_channels, H', W')."""

    axes, function = 2, staticmethod(conv2d)
