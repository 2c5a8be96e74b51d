"""The normal distribution."""

import math

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.activations import erf
from tensorlite.autograd.ops.draws import randn
from tensorlite.autograd.tensor import Operand
from tensorlite.axes import Shape
from tensorlite.distributions.distribution import Distribution, broadcast


class Normal(Distribution):
    has_rsample = True

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)
        self._require(self.loc, lambda x: x == x, "a loc that is a number")
        self._require(self.scale, lambda x: x > 0, "a scale above 0")

    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + randn((*sample_shape, *self.batch_shape), dtype=self.loc.dtype) * self.scale

    def log_prob(self, value: Operand) -> Tensor:
        self._require(value, lambda x: x == x, "a value that is a number")
        return -((self.loc - value) ** 2) / (2 * self.variance) - self.scale.log() - math.log(math.tau) / 2

    def cdf(self, value: Operand) -> Tensor:
        return (1 - erf((self.loc - value) / (self.scale * math.sqrt(2)))) / 2

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + math.log(math.tau)) / 2

    def _kl(self, other: "Normal") -> Tensor:
        ratio = (self.scale / other.scale) ** 2
        return (ratio + ((self.loc - other.loc) / other.scale) ** 2 - 1 - ratio.log()) / 2
