"""What all distributions share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor, no_grad
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.creation import tensor
from tensorlite.autograd.ops.shapes import broadcast_to
from tensorlite.autograd.tensor import Operand, defaults, values_of
from tensorlite.axes import Shape, Size
from tensorlite.errors import UsageError


class Distribution:
    """A batch of distributions. Outside a capture, parameters and values are checked unless `validate_args=False`."""

    has_rsample = False
    _validate_args = True

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample through which the parameters get a gradient."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()  # type: ignore[attr-defined]

    def _kl(self, other: Any) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no KL divergence")

    def _require(self, x: Operand, holds: Callable[[np.ndarray], Any], what: str) -> None:
        if self._validate_args and not mode.tracer and not (fine := np.asarray(holds(values_of(x)))).all():
            found = np.broadcast_to(values_of(x), fine.shape)[~fine][0]
            raise UsageError(f"{type(self).__name__} needs {what}, but found {found}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"


class Independent(Distribution):
    """The last axes of a batch, taken as one event."""

    def __init__(
        self, base_distribution: Any, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        base = self.base_dist = base_distribution
        cut, self._axes = len(base.batch_shape) - reinterpreted_batch_ndims, range(-reinterpreted_batch_ndims, 0)
        super().__init__(base.batch_shape[:cut], base.batch_shape[cut:] + base.event_shape, validate_args)
        self.sample, self.rsample, self.has_rsample = base.sample, base.rsample, base.has_rsample  # type: ignore[method-assign]

    mean = property(lambda self: self.base_dist.mean)
    variance = property(lambda self: self.base_dist.variance)

    def log_prob(self, value: Operand) -> Tensor:
        return self.base_dist.log_prob(value).sum(axis=self._axes)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy().sum(axis=self._axes)

    def _kl(self, other: "Independent") -> Tensor:
        return kl_divergence(self.base_dist, other.base_dist).sum(axis=self._axes)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    if type(p)._kl is not type(q)._kl or p.event_shape != q.event_shape:
        raise NotImplementedError(f"there is no KL divergence between {p} and {q}")
    return p._kl(q)


def broadcast(*given: Operand) -> list[Tensor]:
    """Tensors of one shape. Numbers take the dtype of the floats beside them."""
    dtype = next((x.dtype for x in given if isinstance(x, Tensor) and x.dtype.kind == "f"), defaults.float)
    tensors = [x if isinstance(x, Tensor) else tensor(x, dtype) for x in given]
    return [broadcast_to(x, np.broadcast_shapes(*(x.shape for x in tensors))) for x in tensors]


def given_one(probs: Operand | None, logits: Operand | None) -> Tensor:
    if (probs is None) == (logits is None):
        raise UsageError("give either probs or logits")
    return broadcast(logits if probs is None else probs)[0]  # type: ignore[arg-type]


def inside(probs: Tensor) -> Tensor:
    """Kept from 0 and 1, so that their logarithms are finite."""
    eps = float(np.finfo(probs.dtype).eps)
    return probs.clamp(eps, 1 - eps)
