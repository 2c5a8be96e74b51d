"""Activation functions, and a layer for each."""

import math

from tensorlite.autograd import Tensor
from tensorlite.autograd.inplace import offering_inplace
from tensorlite.autograd.ops.activations import exact_gelu, log_softmax, relu, sigmoid, softmax
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.trigonometry import tanh
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import UsageError
from tensorlite.nn.module import Module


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


class ReLU(Module):
    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is accepted for code written for PyTorch; the input is never changed."""
        self.inplace = inplace

    def forward(self, x: Operand) -> Tensor:
        return relu(x, self.inplace)


class LeakyReLU(Module):
    inplace = False

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, x: Operand) -> Tensor:
        return leaky_relu(x, self.negative_slope, self.inplace)


class GELU(Module):
    approximate = "none"

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Operand) -> Tensor:
        return gelu(x, self.approximate)


class Tanh(Module):
    def forward(self, x: Operand) -> Tensor:
        return tanh(x)


class Sigmoid(Module):
    def forward(self, x: Operand) -> Tensor:
        return sigmoid(x)


class Softmax(Module):
    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Operand) -> Tensor:
        return softmax(x, self.dim)


class LogSoftmax(Softmax):
    def forward(self, x: Operand) -> Tensor:
        return log_softmax(x, self.dim)
