"""Fully connected layers, look-up tables, and the layers that only pass their input on."""

import math

import numpy as np

from tensorlite import portable, random
from tensorlite.autograd import Tensor
from tensorlite.autograd.onnx import UNCHANGED, Graph, Onnx
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.primitive import Primitive
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn.module import Module, Parameter, uniform_parameter


def _onnx_linear(w: Graph, x: str, weight: str) -> str:
    return w.add("Gemm", x, weight, transB=1) if w.dtype.kind == "f" else w.add("MatMul", x, w.add("Transpose", weight))


def _onnx_bias(w: Graph, x: str, bias: str) -> str:
    return w.add("Add", x, w.add("Reshape", bias, w.constant([-1, *[1] * (len(w.shapes[x][0]) - 2)])))


_linear = Primitive(
    "linear",
    lambda x, weight: x @ weight.T,
    lambda g, y, x, weight: g @ weight,
    lambda g, y, x, weight: g.T @ x,
    shape=lambda x, weight: (x[0], weight[0]),
    onnx=Onnx(_onnx_linear, overflows=True),
    mixes="resized",
)
_add_bias = Primitive(
    "add_bias",
    lambda x, bias: x + bias.reshape(-1, *[1] * (x.ndim - 2)),
    lambda g, y, x, bias: g,
    lambda g, y, x, bias: g.sum((0, *range(2, g.ndim))),
    shape=lambda x, bias: x,
    onnx=_onnx_bias,
    mixes="resized",
    cheap_rules=True,
)


def add_bias(x: Tensor, bias: Operand | None) -> Tensor:
    """Add one number to each channel, which is axis 1."""
    if bias is None:
        return x
    if (bias := as_tensor(bias)).shape != x.shape[1:2]:
        raise ShapeError(f"a bias for outputs of shape {x.shape} must have shape {x.shape[1:2]}, not {bias.shape}")
    return _add_bias(x, bias)


def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """input (..., in) @ weight (out, in)ᵀ + bias (out,)."""
    x, weight = as_tensor(input), as_tensor(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(f"a linear layer with weights {weight.shape} needs (..., {weight.shape[-1]}), not {x.shape}")
    *batch, features = x.shape
    y = add_bias(_linear(x.reshape(math.prod(batch), features), weight), bias)
    return y.reshape((*batch, weight.shape[0]))


class Linear(Module):
    """(..., in_features) → (..., out_features). Weights and biases start uniform within ±1/√in_features."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform_parameter((out_features, in_features), in_features)
        self.bias = uniform_parameter((out_features,), in_features) if bias else None

    def forward(self, x: Operand) -> Tensor:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}"


def _check_indices(indices: np.ndarray, count: int, what: str) -> np.ndarray:
    if indices.dtype.kind not in "iu":
        raise UsageError(f"each {what} must be an integer, not {indices.dtype}")
    try:
        return np.ravel_multi_index((indices.astype(np.int64),), (count,))
    except ValueError:
        wrong = indices[(indices < 0) | (indices >= count)]
        hint = "; pass ignore_index=-100 to leave it out" * (what == "label" and int(wrong[0]) == -100)
        raise ShapeError(f"each {what} must be from 0 to {count - 1}, and one is {wrong[0]}{hint}") from None


# An op, so that a template checks each batch too: NumPy would count a negative index from the end.
check_indices = Primitive("check_indices", _check_indices, onnx=UNCHANGED, mixes="resized")


def embedding(input: Operand, weight: Operand, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that the integers in `input` name. Row `padding_idx` gets no gradient."""
    weight = as_tensor(weight)
    indices = check_indices(input, count=len(weight), what="index of an embedding")
    rows = weight[indices]
    if padding_idx is None:
        return rows
    return where((indices == padding_idx % len(weight))[..., None], rows.detach(), rows)


def one_hot(tensor: Operand, num_classes: int = -1) -> Tensor:
    count = int(as_tensor(tensor).max()) + 1 if num_classes == -1 else num_classes
    return (check_indices(tensor, count=count, what="class")[..., None] == np.arange(count)).astype(np.int64)


class Embedding(Module):
    """Integers (...) → vectors (..., embedding_dim). The vectors start standard normal, and at `padding_idx` zero."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.weight = Parameter(
            portable.normal(random.default_generator(), (num_embeddings, embedding_dim)), dtype=np.float32
        )
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    def forward(self, indices: Operand) -> Tensor:
        return embedding(indices, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    def __init__(self, dim: int, unflattened_size: tuple[int, ...]) -> None:
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(self.dim, self.unflattened_size)


class Identity(Module):
    def __init__(self, *unused: object, **options: object) -> None:
        """It can stand in for any layer, so it takes any arguments."""

    def forward(self, x: Tensor) -> Tensor:
        return x
