"""The activation functions that are composed of ops, and a layer for every one."""

import math

from tensorlite.autograd import Tensor
from tensorlite.autograd.inplace import offering_inplace
from tensorlite.autograd.ops.activations import exact_gelu, log_softmax, relu, sigmoid, softmax, softplus
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.exponentials import expm1
from tensorlite.autograd.ops.trigonometry import tanh
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import UsageError
from tensorlite.nn.function_layer import FunctionLayer
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import fill, zero_parameter


@offering_inplace
def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    x = as_tensor(input)
    return where(x > 0, x, x * negative_slope)


def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """x Φ(x), with the exact normal distribution Φ, or with its approximation by "tanh"."""
    if approximate == "none":
        return exact_gelu(input)
    if approximate != "tanh":
        raise UsageError(f'approximate is "none" or "tanh", not {approximate!r}')
    x = as_tensor(input)
    return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))  # (1 + tanh(u)) / 2 is σ(2u)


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
    if (x := as_tensor(input)).dtype.kind != "f":
        min_val, max_val = int(min_val), int(max_val)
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
        self.num_parameters, self.init, self.weight = num_parameters, init, zero_parameter(num_parameters)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill(self.init, self.weight)

    def forward(self, x: Operand) -> Tensor:
        return prelu(x, self.weight)


class ReLU(FunctionLayer, function=relu):
    pass


class LeakyReLU(FunctionLayer, function=leaky_relu):
    pass


class GELU(FunctionLayer, function=gelu):
    pass


class Tanh(FunctionLayer, function=tanh):
    pass


class Sigmoid(FunctionLayer, function=sigmoid):
    pass


class Softmax(FunctionLayer, function=softmax):
    pass


class LogSoftmax(FunctionLayer, function=log_softmax):
    pass


class SiLU(FunctionLayer, function=silu):
    pass


class Mish(FunctionLayer, function=mish):
    pass


class ELU(FunctionLayer, function=elu):
    pass


class SELU(FunctionLayer, function=selu):
    pass


class Hardtanh(FunctionLayer, function=hardtanh):
    pass


class ReLU6(FunctionLayer, function=relu6):
    pass


class Hardsigmoid(FunctionLayer, function=hardsigmoid):
    pass


class Hardswish(FunctionLayer, function=hardswish):
    pass


class LogSigmoid(FunctionLayer, function=logsigmoid):
    pass


class Softplus(FunctionLayer, function=scaled_softplus):
    pass


class GLU(FunctionLayer, function=glu):
    pass
