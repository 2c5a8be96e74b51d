"""Activations that are composed of other ops."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.inplace import offering_inplace
from tensorlite.autograd.ops.activations import sigmoid, softplus
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.exponentials import expm1
from tensorlite.autograd.ops.trigonometry import tanh
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.nn.module import Module, Parameter

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@offering_inplace
def silu(input: Operand, inplace: bool = False) -> Tensor:
    return sigmoid(input) * input


@offering_inplace
def mish(input: Operand, inplace: bool = False) -> Tensor:
    return tanh(softplus(input)) * input


@offering_inplace
def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    x = as_tensor(input)
    return where(x > 0, x, expm1(where(x > 0, 0, x)) * alpha)


@offering_inplace
def selu(input: Operand, inplace: bool = False) -> Tensor:
    return elu(input, SELU_ALPHA) * SELU_SCALE


@offering_inplace
def hardtanh(input: Operand, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Unlike with `clip`, a value that lies on a bound has no gradient."""
    x = as_tensor(input)
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


@offering_inplace
def relu6(input: Operand, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6)


@offering_inplace
def hardsigmoid(input: Operand, inplace: bool = False) -> Tensor:
    return relu6(as_tensor(input) + 3) * (1 / 6)


@offering_inplace
def hardswish(input: Operand, inplace: bool = False) -> Tensor:
    return hardsigmoid(input) * input


def logsigmoid(input: Operand) -> Tensor:
    return -softplus(-as_tensor(input))


def scaled_softplus(input: Operand, beta: float = 1.0, threshold: float | None = None) -> Tensor:
    """log(1 + exp(βx)) / β; and x itself where βx is above a `threshold`, if one is given."""
    x = as_tensor(input)
    y = softplus(x) if beta == 1 else softplus(x * beta) / beta
    return y if threshold is None else where(x * beta > threshold, x, y)


def glu(input: Operand, dim: int = -1) -> Tensor:
    values, gates = as_tensor(input).chunk(2, dim)
    return values * sigmoid(gates)


def prelu(input: Operand, weight: Operand) -> Tensor:
    """A leaky ReLU with one slope, or one for each channel."""
    x = as_tensor(input)
    return where(x > 0, x, x * as_tensor(weight).reshape((-1, *[1] * (x.ndim - 2)) if x.ndim else ()))


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.weight = Parameter(np.full(num_parameters, init, np.float32))

    def forward(self, x: Operand) -> Tensor:
        return prelu(x, self.weight)


class _Activation(Module):
    """A function as a module, which keeps that function's other arguments as its attributes."""

    function: Callable[..., Tensor]

    def __init__(self, *given: Any, **options: Any) -> None:
        bound = inspect.signature(type(self).function).bind(None, *given, **options)
        bound.apply_defaults()
        self.settings = tuple(bound.arguments)[1:]
        vars(self).update({name: bound.arguments[name] for name in self.settings})

    def forward(self, x: Operand) -> Tensor:
        return type(self).function(x, *(getattr(self, name) for name in self.settings))


class SiLU(_Activation):
    function = silu


class Mish(_Activation):
    function = mish


class ELU(_Activation):
    function = elu


class SELU(_Activation):
    function = selu


class Hardtanh(_Activation):
    function = hardtanh


class ReLU6(_Activation):
    function = relu6


class Hardsigmoid(_Activation):
    function = hardsigmoid


class Hardswish(_Activation):
    function = hardswish


class LogSigmoid(_Activation):
    function = logsigmoid


class Softplus(_Activation):
    function = scaled_softplus


class GLU(_Activation):
    function = glu
