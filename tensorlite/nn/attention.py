"""Attention, composed of other ops, with PyTorch's arguments and parameter names."""

import math

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.activations import softmax
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import ShapeError
from tensorlite.nn import init
from tensorlite.nn.dropout import dropout
from tensorlite.nn.linear import Linear, linear
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import fill, zero_parameter


def _additive(mask: Operand, dtype: np.dtype) -> Tensor:
    """A mask to add to the scores, from one that is so already or is True where attention is barred."""
    if (mask := as_tensor(mask)).dtype.kind not in "bf":
        raise ShapeError(
            f"an attention mask holds booleans, or floats to add to the scores, not {mask.dtype}; call .bool()"
        )
    return where(mask, -math.inf, np.zeros((), dtype)) if mask.dtype == bool else mask.astype(dtype)


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None) -> Tensor:
    """A query that may attend to nothing gets weights of 0."""
    scores = query @ key.swapaxes(-1, -2) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        causal = as_tensor(np.triu(np.full(scores.shape[-2:], -np.inf, scores.dtype), 1))
        if mask is None:
            return softmax(scores + causal, -1)
        mask = mask + causal
    if mask is None:
        return softmax(scores, -1)
    blind = mask.max(axis=-1, keepdims=True) == -math.inf
    return where(blind, 0, softmax(scores + where(blind, 0, mask), -1))


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query keyᵀ / √E + mask) value. Here, unlike in the layers, a boolean mask is True where it may attend."""
    query, key, value = map(as_tensor, (query, key, value))
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    mask = None if attn_mask is None else as_tensor(attn_mask)
    mask = None if mask is None else _additive(~mask if mask.dtype == bool else mask, query.dtype)
    return dropout(_weights(query, key, mask, is_causal, scale), dropout_p) @ value


class MultiheadAttention(Module):
    """Queries (L, N, E), keys and values (S, N, E) → outputs (L, N, E), and the weights (N, L, S).

    With `batch_first`, N comes first; for one sample it is optional. A boolean mask is True where it bars attention.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ShapeError(f"a width of {embed_dim} cannot be cut into {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = dropout, batch_first
        widths = {"q": embed_dim, "k": kdim or embed_dim, "v": vdim or embed_dim}
        self.packed = len(set(widths.values())) == 1
        for name, width in ({"in": embed_dim} if self.packed else widths).items():
            weight = zero_parameter(embed_dim * (3 if self.packed else 1), width)
            setattr(self, f"{name}_proj_weight", init.xavier_uniform_(weight))
        self.in_proj_bias = zero_parameter(3 * embed_dim) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if bias:
            init.zeros_(self.out_proj.bias)

    def _reset_parameters(self) -> None:
        """Under PyTorch's name. The weights of `out_proj` are that layer's to reset."""
        for weight in self.parameters(recurse=False):
            (init.xavier_uniform_ if weight.ndim > 1 else init.zeros_)(weight)
        fill(0, self.out_proj.bias)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        joined = getattr(self, "in_proj_weight", None)
        if joined is not None and query is key is value:
            return linear(query, joined, self.in_proj_bias).chunk(3, -1)
        weights = [getattr(self, f"{name}_proj_weight") for name in "qkv"] if joined is None else joined.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(linear, (query, key, value), weights, biases))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            raise ShapeError(
                f"attention needs three inputs of 2 or 3 axes, not {query.shape}, {key.shape}, {value.shape}"
            )
        time = int(self.batch_first and query.ndim == 3)
        q, k, v = (  # (N, heads, length, head_dim), or without N
            x.unflatten(-1, (self.num_heads, self.head_dim)).movedim(time, -2)
            for x in self._projected(query, key, value)
        )
        mask = None if attn_mask is None else _additive(attn_mask, q.dtype)
        if mask is not None and mask.ndim == 3:
            mask = mask.reshape(*q.shape[:-1], k.shape[-2])
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask, q.dtype)[..., None, None, :]
            mask = padding if mask is None else mask + padding
        weights = dropout(_weights(q, k, mask, is_causal and attn_mask is None, None), self.dropout, self.training)
        outputs = self.out_proj((weights @ v).movedim(-2, time).flatten(-2))
        return outputs, (weights.mean(-3) if average_attn_weights else weights) if need_weights else None
