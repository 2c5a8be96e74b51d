"""The uniform distribution."""

import math

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.ops.draws import rand
from tensorlite.autograd.tensor import Operand
from tensorlite.axes import Shape
from tensorlite.distributions.distribution import Distribution, broadcast


class Uniform(Distribution):
    """From `low` up to but without `high`."""

    has_rsample = True

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        self._require(self.low, lambda x: x < self.high.numpy(), "a low below its high")

    mean = property(lambda self: (self.low + self.high) / 2)
    variance = property(lambda self: (self.high - self.low) ** 2 / 12)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.low + rand((*sample_shape, *self.batch_shape), dtype=self.low.dtype) * (self.high - self.low)

    def log_prob(self, value: Operand) -> Tensor:
        self._require(value, lambda x: (self.low.numpy() <= x) & (x <= self.high.numpy()), "a value from low to high")
        return where((self.low <= value) & (self.high > value), 0.0, -math.inf) - self.entropy()

    def cdf(self, value: Operand) -> Tensor:
        return ((self.low - value) / (self.low - self.high)).clamp(0, 1)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def _kl(self, other: "Uniform") -> Tensor:
        return where((other.low > self.low) | (other.high < self.high), math.inf, other.entropy() - self.entropy())
