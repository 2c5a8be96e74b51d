"""The categorical distribution."""

import math

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.activations import softmax
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.draws import multinomial
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import Shape
from tensorlite.distributions.distribution import Distribution, broadcast, given_one, inside
from tensorlite.errors import ShapeError


class Categorical(Distribution):
    """Over the positions along the last axis of `probs` or `logits`, which need not be normalised."""

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        if not (given := given_one(probs, logits)).ndim:
            raise ShapeError("a Categorical needs an axis of classes")
        super().__init__(given.shape[:-1], validate_args=validate_args)
        if probs is None:
            self.logits = given.log_softmax(-1)
            self.probs = softmax(self.logits, -1)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self.logits = inside(self.probs).log()
        self._require(self.probs, lambda x: x >= 0, "probabilities from 0 up, or logits that are numbers")

    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rows = self.probs.reshape(-1, self.probs.shape[-1])
        return multinomial(rows, math.prod(sample_shape), True).T.reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Operand) -> Tensor:
        count = self.probs.shape[-1]
        self._require(value, lambda x: (x % 1 == 0) & (x >= 0) & (x < count), f"whole values from 0 to {count - 1}")
        chosen, logits = broadcast(as_tensor(value).long()[..., None], self.logits)
        return logits.gather(-1, chosen[..., :1])[..., 0]

    def entropy(self) -> Tensor:
        return -(self.logits.clamp(min=float(np.finfo(self.logits.dtype).min)) * self.probs).sum(-1)

    def _kl(self, other: "Categorical") -> Tensor:
        terms = self.probs * where(self.probs == 0, 0, self.logits - other.logits)
        return where((other.probs == 0) & (self.probs != 0), math.inf, terms).sum(-1)
