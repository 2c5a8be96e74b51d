"""Dropout. The mask is a function of its key, so the gradient draws it again and nothing has to be stored."""

import math

import numpy as np

from tensorlite import random
from tensorlite.autograd import Tensor
from tensorlite.autograd.inplace import offering_inplace
from tensorlite.autograd.primitive import Primitive
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.errors import UsageError
from tensorlite.graph.context import next_draw
from tensorlite.nn.module import Module


def _forward(x: np.ndarray, key: np.ndarray, p: float, site: int) -> np.ndarray:
    draws = random.uniform(key[0], site, key[1] * math.prod(x.shape[1:]), x.size).reshape(x.shape)
    return x * (draws >= p) * (1 / (1 - p))


_dropout: Primitive = Primitive(
    "dropout",
    _forward,
    lambda g, y, x, key, p, site: _dropout(g, key, p=p, site=site),
    shape=lambda x, key, p, site: x,
    mixes="resized",
    draws=True,
)


def _checked(p: float) -> float:
    if not 0 <= p <= 1:
        raise UsageError(f"dropout's probability must be from 0 to 1, not {p}")
    return float(p)


@offering_inplace
def dropout(input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each element with probability `p` and scale the others by 1 / (1 − p)."""
    x, p = as_tensor(input), _checked(p)
    if not training or p == 0:
        return x
    if p == 1:
        return x * 0
    key, site = next_draw()
    return _dropout(x, key, p=p, site=site)


@offering_inplace
def dropout2d(input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """The same for whole channels of (N, C, ...)."""
    x = as_tensor(input)
    return x * dropout(np.ones(x.shape[:2] + (1,) * (x.ndim - 2), x.dtype), p) if training and p else x


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = _checked(p), inplace

    def extra_repr(self) -> str:
        return str(self.p)


class Dropout(_Dropout):
    def forward(self, x: Operand) -> Tensor:
        return dropout(x, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    def forward(self, x: Operand) -> Tensor:
        return dropout2d(x, self.p, self.training, self.inplace)
