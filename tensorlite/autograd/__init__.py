"""Tensors, ops and reverse-mode differentiation, in NumPy alone. Start reading at `engine`."""

# Tensor comes first: it imports the ops in the order that they need.
# ruff: noqa: I001
from tensorlite.autograd.tensor import Tensor
from tensorlite.autograd.differentiation import grad, gradcheck, value_and_grad
from tensorlite.autograd.elementwise import (
    abs, add, arccos, arcsin, arctan, clip, cos, cosh, divide, equal, exp, expm1, greater, greater_equal, less,
    less_equal, log, log1p, logical_and, logical_not, logical_or, maximum, minimum, multiply, negative, not_equal,
    power, sign, sin, sinh, sqrt, square, subtract, tan, tanh, where,
)  # fmt: skip
from tensorlite.autograd.engine import Op, no_grad
from tensorlite.autograd.products import dot, einsum, matmul
from tensorlite.autograd.reductions import argmax, argmin, logsumexp, max, mean, min, std, sum, var
from tensorlite.autograd.shapes import (
    broadcast_to, concatenate, expand_dims, pad, reshape, split, squeeze, stack, swapaxes, transpose,
)  # fmt: skip
from tensorlite.autograd import arrays, linalg, methods, shorthands  # noqa: F401

__all__ = [
    "Op", "Tensor", "abs", "add", "arccos", "arcsin", "arctan", "argmax", "argmin", "broadcast_to", "clip",
    "concatenate", "cos", "cosh", "divide", "dot", "einsum", "equal", "exp", "expand_dims", "expm1", "grad",
    "gradcheck", "greater", "greater_equal", "less", "less_equal", "log", "log1p", "logical_and", "logical_not",
    "logical_or", "logsumexp", "matmul", "max", "maximum", "mean", "min", "minimum", "multiply", "negative", "no_grad",
    "not_equal", "pad", "power", "reshape", "sign", "sin", "sinh", "split", "sqrt", "square", "squeeze", "stack", "std",
    "subtract", "sum", "swapaxes", "tan", "tanh", "transpose", "value_and_grad", "var", "where",
]  # fmt: skip


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """What older PyTorch code wraps its tensors in."""
    return data.detach().requires_grad_() if requires_grad else data
