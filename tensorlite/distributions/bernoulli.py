"""The Bernoulli distribution."""

import math

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.activations import sigmoid, softplus
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.draws import bernoulli
from tensorlite.autograd.tensor import Operand
from tensorlite.axes import Shape
from tensorlite.distributions.distribution import Distribution, broadcast, given_one, inside


class Bernoulli(Distribution):
    """1 with the probability `probs`, and otherwise 0."""

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        given = given_one(probs, logits)
        super().__init__(given.shape, validate_args=validate_args)
        if probs is None:
            self._require(given, lambda x: x == x, "logits that are numbers")
            self.logits, self.probs = given, sigmoid(given)
        else:
            self._require(given, lambda x: (x >= 0) & (x <= 1), "probs from 0 to 1")
            self.probs, self.logits = given, (p := inside(given)).log() - (-p).log1p()

    mean = property(lambda self: self.probs)
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return bernoulli(self.probs.expand((*sample_shape, *self.batch_shape)))

    def log_prob(self, value: Operand) -> Tensor:
        self._require(value, lambda x: (x == 0) | (x == 1), "values of 0 or 1")
        return -self._surprise(broadcast(self.probs, value)[1].astype(self.probs.dtype))

    def entropy(self) -> Tensor:
        return self._surprise(self.probs)

    def _surprise(self, ones: Tensor) -> Tensor:
        return ones * softplus(-self.logits) + (1 - ones) * softplus(self.logits)

    def _kl(self, other: "Bernoulli") -> Tensor:
        impossible = ((other.probs == 0) & (self.probs != 0)) | ((other.probs == 1) & (self.probs != 1))
        return where(impossible, math.inf, other._surprise(self.probs) - self.entropy())
