"""Convolution and pooling along one axis: (N, C, L) is taken for an image that is one pixel high."""

from typing import Any

from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import ShapeError
from tensorlite.nn.convolution import Convolution, conv2d
from tensorlite.nn.function_layer import FunctionLayer
from tensorlite.nn.pooling import Pooling, adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d
from tensorlite.nn.windows import IntOrPair, pair


def _flat(input: Operand) -> Tensor:
    if (x := as_tensor(input)).ndim not in (2, 3):
        raise ShapeError(f"a layer along one axis needs (N, C, L) or (C, L), not {x.shape}")
    return x.unsqueeze(-2)


def _across(size: Any, down: int = 1) -> Any:
    return size if size is None or isinstance(size, str) else (down, pair("a size", size, least=down)[1])


def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    geometry = _across(stride), _across(padding, 0), _across(dilation)
    return conv2d(_flat(input), _flat(weight), bias, *geometry, groups).squeeze(-2)


def max_pool1d(
    input: Operand,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    geometry = _across(kernel_size), _across(stride), _across(padding, 0)
    return max_pool2d(_flat(input), *geometry, ceil_mode=ceil_mode).squeeze(-2)


def avg_pool1d(
    input: Operand,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
) -> Tensor:
    return avg_pool2d(_flat(input), _across(kernel_size), _across(stride), _across(padding, 0), ceil_mode).squeeze(-2)


def adaptive_avg_pool1d(input: Operand, output_size: IntOrPair) -> Tensor:
    return adaptive_avg_pool2d(_flat(input), _across(output_size)).squeeze(-2)


def adaptive_max_pool1d(input: Operand, output_size: IntOrPair) -> Tensor:
    return adaptive_max_pool2d(_flat(input), _across(output_size)).squeeze(-2)


class Conv1d(Convolution):
    """(N, in_channels, L) → (N, out_channels, L')."""

    axes, function = 1, staticmethod(conv1d)


class MaxPool1d(Pooling, function=max_pool1d):
    pass


class AvgPool1d(Pooling, function=avg_pool1d):
    pass


class AdaptiveAvgPool1d(FunctionLayer, function=adaptive_avg_pool1d):
    pass


class AdaptiveMaxPool1d(FunctionLayer, function=adaptive_max_pool1d):
    pass
