"""Transposed convolution, as an ordinary one that has a filter for each phase of the stride, and a pixel shuffle."""

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.indexing import flip
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import Pair
from tensorlite.errors import ShapeError
from tensorlite.nn.convolution import Filters, conv2d
from tensorlite.nn.linear import add_bias
from tensorlite.nn.resampling import pad
from tensorlite.nn.windows import IntOrPair, pair


def _dilated(weight: Tensor, dilation: Pair) -> Tensor:
    if dilation == (1, 1):
        return weight
    *channels, height, width = weight.shape
    spread = pad(weight[:, :, :, None, :, None], (0, dilation[1] - 1, 0, 0, 0, dilation[0] - 1))
    return pad(
        spread.reshape(*channels, height * dilation[0], width * dilation[1]), (0, 1 - dilation[1], 0, 1 - dilation[0])
    )


def conv_transpose2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
) -> Tensor:
    """input (N, C, H, W) or (C, H, W), weight (C, O / groups, height, width), bias (O,)."""
    x, weight = as_tensor(input), as_tensor(weight)
    if weight.ndim != 4 or x.ndim not in (3, 4) or x.shape[-3] != len(weight) or len(weight) % groups:
        raise ShapeError(
            f"transposed convolution by {weight.shape} needs images (N, {len(weight)}, H, W), not {x.shape}"
        )
    if x.ndim == 3:
        return conv_transpose2d(x[None], weight, bias, stride, padding, output_padding, groups, dilation)[0]
    weight, stride = _dilated(weight, pair("dilation", dilation)), pair("stride", stride)
    taps, spare, margins, crops = [], [], [], []
    settings = stride, pair("padding", padding, least=0), pair("output_padding", output_padding, least=0)
    for size, kernel, step, cut, extra in zip(x.shape[2:], weight.shape[2:], *settings, strict=True):
        if (size - 1) * step + kernel + extra <= 2 * cut:
            raise ShapeError(f"a padding of {padding} leaves nothing of the transposed convolution of {x.shape}")
        taps.append(-(-kernel // step))
        spare.append(taps[-1] * step - kernel)
        behind = spare[-1] + cut - extra
        skipped = max(0, min(taps[-1] - 1, cut // step, behind // step))  # whole strides that would only be cropped
        margins.append(taps[-1] - 1 - skipped)
        crops.append((skipped * step - cut, skipped * step - behind))
    given, made = len(weight) // groups, weight.shape[1]
    filters = pad(weight, (0, spare[1], 0, spare[0])).reshape(
        groups, given, made, taps[0], stride[0], taps[1], stride[1]
    )
    filters = flip(filters, (3, 5)).transpose(0, 4, 6, 2, 1, 3, 5).reshape(-1, given, *taps)
    phases = conv2d(x, filters, padding=margins, groups=groups)
    height, width = phases.shape[2:]
    y = phases.reshape(len(x), groups, *stride, made, height, width).transpose(0, 1, 4, 5, 2, 6, 3)
    y = y.reshape(len(x), groups * made, height * stride[0], width * stride[1])
    return add_bias(pad(y, (*crops[1], *crops[0])), bias)


def conv_transpose1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
) -> Tensor:
    x, weight = as_tensor(input)[..., None, :], as_tensor(weight)[..., None, :]
    stride, dilation = (1, pair("stride", stride)[1]), (1, pair("dilation", dilation)[1])
    padding, output_padding = ((0, pair("padding", one, least=0)[1]) for one in (padding, output_padding))
    return conv_transpose2d(x, weight, bias, stride, padding, output_padding, groups, dilation).squeeze(axis=-2)


class _Transposed(Filters):
    """(N, in_channels, H, W) → (N, out_channels, H', W'), where H' is (H − 1) stride − 2 padding + the kernel."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair = 0,
        output_padding: IntOrPair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrPair = 1,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, groups)
        self.padding, self.output_padding = (
            pair("padding", x, least=0)[: self.axes] for x in (padding, output_padding)
        )
        self.dilation = pair("dilation", dilation)[: self.axes]
        self._add_weights(in_channels, out_channels // groups, bias)

    def forward(self, x: Operand) -> Tensor:
        function = conv_transpose2d if self.axes == 2 else conv_transpose1d
        return function(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_size}, stride={self.stride}"


class ConvTranspose2d(_Transposed):
    axes = 2


class ConvTranspose1d(_Transposed):
    axes = 1
