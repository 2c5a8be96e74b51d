"""Attention, with PyTorch's arguments and parameter names."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.activations import softmax
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.joining import concatenate, pad
from tensorlite.autograd.ops.shapes import atleast_2d
from tensorlite.autograd.primitive import Joint
from tensorlite.autograd.tensor import Operand, Spec, as_tensor
from tensorlite.axes import Shape
from tensorlite.errors import ShapeError
from tensorlite.graph.capture import capture
from tensorlite.graph.template import Template
from tensorlite.nn import init
from tensorlite.nn.dropout import dropout
from tensorlite.nn.linear import Linear, linear
from tensorlite.nn.module import Module
from tensorlite.nn.parameter import fill, zero_parameter

TILE, MOST_TILES = 64, 16  # the fewest queries that go through at a time


def _additive(mask: Operand, dtype: np.dtype) -> Tensor:
    """A mask to add to the scores, from one that is so already or is True where attention is barred."""
    if (mask := as_tensor(mask)).dtype.kind not in "bf":
        raise ShapeError(
            f"an attention mask holds booleans, or floats to add to the scores, not {mask.dtype}; call .bool()"
        )
    return where(mask, -math.inf, np.zeros((), dtype)) if mask.dtype == bool else mask.astype(dtype)


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float, first: int = 0) -> Tensor:
    """Of the queries from the `first` on. One that may attend to nothing gets weights of 0."""
    scores = query @ key.swapaxes(-1, -2) * scale
    if causal:
        rows, columns = scores.shape[-2:]
        later = as_tensor(np.arange(columns, dtype=np.int32)) > np.arange(first, first + rows, dtype=np.int32)[:, None]
        if mask is None:
            return softmax(where(later, -math.inf, scores), -1)
        mask = where(later, -math.inf, mask)
    if mask is None:
        return softmax(scores, -1)
    blind = mask.max(axis=-1, keepdims=True) == -math.inf
    return where(blind, 0, softmax(scores + where(blind, 0, mask), -1))


def _tiles(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Iterator[tuple[Any, Any, Tensor]]:
    """For each tile of queries: its index, that of the keys which it can see, and its weights."""
    length = query.shape[-2]
    height = -(-length // min(MOST_TILES, max(1, length // TILE)))
    for first in range(0, length, height):
        rows, seen = slice(first, first + height), slice(first + height if causal else None)
        own = None if mask is None else mask[..., rows if mask.shape[-2] > 1 else slice(None), seen]
        queries, keys = (..., rows, slice(None)), (..., seen, slice(None))
        yield queries, keys, _weights(query[queries], key[keys], own, causal, scale, first)


@functools.lru_cache(256)
def _tiled(specs: tuple[Spec, ...], causal: bool, scale: float) -> Template:
    def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        tiles = _tiles(query, key, mask, causal, scale)
        return concatenate([(weights @ value[keys]).clone() for _, keys, weights in tiles], -2)

    return capture(attend, *specs)


def _rule(
    g: Tensor, y: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *,
    causal: bool, scale: float, axis: Shape,
) -> list[Tensor]:  # fmt: skip
    """The weights are computed again, so no more than a tile of them ever exists."""
    expected, of_queries, sums = (g * y).sum(-1, keepdims=True), [], list[Tensor]()
    for queries, keys, weights in _tiles(query, key, mask, causal, scale):
        of_scores = weights * (g[queries] @ value[keys].mT - expected[queries]) * scale
        of_queries.append((of_scores @ key[keys]).clone())
        shares = [of_scores.mT @ query[queries], weights.mT @ g[queries]]
        sums = [_extended(total, share) for total, share in zip(sums, shares, strict=True)] if sums else shares
    unseen = [(0, 0)] * (y.ndim - 2) + [(0, key.shape[-2] - sums[0].shape[-2]), (0, 0)]
    return [concatenate(of_queries, -2), *(pad(total, unseen) if unseen[-2][1] else total for total in sums)]


def _extended(total: Tensor, share: Tensor) -> Tensor:
    """Their sum, where the share may be for more keys."""
    if (count := total.shape[-2]) == share.shape[-2]:
        return (total + share).clone()
    share = share.clone()
    return concatenate([total + share[..., :count, :], share[..., count:, :]], -2)


_attention = Joint(
    "attention",
    lambda *given, causal, scale, axis: _tiled(tuple(Spec(x.shape, x.dtype) for x in given), causal, scale).forward(
        *given
    )[0],
    _rule,
    3,
    shape=lambda *given, **settings: (*np.broadcast_shapes(*(x[:-2] for x in given)), given[0][-2], given[2][-1]),
    mixes="axis",
)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float | None, dropout_p: float
) -> Tensor:
    given = [query, key, value, *([] if mask is None else [atleast_2d(mask)])]
    scale = float(1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if dropout_p or not (mode.fusing and _fit_together(*given)):
        return dropout(_weights(query, key, mask, causal, scale), dropout_p) @ value
    return _attention(*given, causal=bool(causal), scale=scale, axis=(-2, -1))


def _fit_together(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> bool:
    """If not, the parts will name what is wrong, or give the mask its gradient."""
    if any(x.ndim < 2 or not x.size for x in (query, key, value)) or query.dtype.kind != "f":
        return False
    wanted = query.shape[-2], key.shape[-2]
    suits = mask is None or (
        not mask.requires_grad and all(a in (1, b) for a, b in zip(mask.shape[-2:], wanted, strict=True))
    )
    return suits and query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2]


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
    return _attend(query, key, value, mask, is_causal, scale, dropout_p)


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
        causal, dropped, weights = is_causal and attn_mask is None, self.dropout * self.training, None
        if need_weights:
            weights = dropout(_weights(q, k, mask, causal, 1 / math.sqrt(self.head_dim)), dropped)
        mixed = _attend(q, k, v, mask, causal, None, dropped) if weights is None else weights @ v
        outputs = self.out_proj(mixed.movedim(-2, time).flatten(-2))
        return outputs, weights.mean(-3) if weights is not None and average_attn_weights else weights
