"""Fully connected layers, look-up tables, and the layers that only pass their input on."""

import math
from typing import Self

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.onnx import Graph, Onnx
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.indexing import check_indices
from tensorlite.autograd.primitive import Primitive
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import ShapeError
from tensorlite.nn import init
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import Parameter, draw_uniformly, zero_parameter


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
    if (bias := as_tensor(bias))._shape != x._shape[1:2]:
        raise ShapeError(f"a bias for outputs of shape {x.shape} must have shape {x.shape[1:2]}, not {bias.shape}")
    return _add_bias(x, bias)


def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """input (..., in) @ weight (out, in)ᵀ + bias (out,)."""
    x, weight = as_tensor(input), as_tensor(weight)
    if weight.ndim != 2 or x._shape[-1:] != weight._shape[1:]:
        raise ShapeError(f"a linear layer with weights {weight.shape} needs (..., {weight.shape[-1]}), not {x.shape}")
    if x.ndim == 2:
        return add_bias(_linear(x, weight), bias)
    *batch, features = x._shape
    y = add_bias(_linear(x.reshape(math.prod(batch), features), weight), bias)
    return y.reshape((*batch, len(weight)))


class Linear(Module):
    """(..., in_features) → (..., out_features). Weights and biases start uniform within ±1/√in_features."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight, self.bias = (
            zero_parameter(out_features, in_features),
            zero_parameter(out_features) if bias else None,
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniformly(self.weight.shape[1], self.weight, self.bias)

    def forward(self, input: Operand) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}"


def embedding(input: Operand, weight: Operand, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that the integers in `input` name. Row `padding_idx` gets no gradient."""
    weight = as_tensor(weight)
    indices = check_indices(input, count=len(weight), what="index of an embedding")
    rows = weight[indices] if indices.ndim else weight[indices].clone()
    if padding_idx is None:
        return rows
    return where((indices == padding_idx % len(weight))[..., None], rows.detach(), rows)


def one_hot(tensor: Operand, num_classes: int = -1) -> Tensor:
    count = int(as_tensor(tensor).max()) + 1 if num_classes == -1 else num_classes
    return (check_indices(tensor, count=count, what="class")[..., None] == np.arange(count)).astype(np.int64)


class Embedding(Module):
    """Integers (...) → vectors (..., embedding_dim). The vectors start standard normal, and at `padding_idx` zero."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ShapeError(f"padding_idx must name one of the {num_embeddings} embeddings, not {padding_idx}")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = zero_parameter(num_embeddings, embedding_dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    @classmethod
    def from_pretrained(cls, embeddings: Operand, freeze: bool = True, padding_idx: int | None = None) -> Self:
        rows, width = as_tensor(embeddings).shape
        layer = cls(rows, width, padding_idx)
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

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
