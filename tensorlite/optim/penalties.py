"""Penalties and clipping, reduced to three numbers so that they cost an update no pass of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorlite.errors import UsageError

KERNEL_SIZE = 1 << 15  # elements from which a kernel is worth its call


@dataclass(frozen=True)
class Penalties:
    """l1·Σ|w| and l2·√Σw² over all weights join the loss; the gradient of that total is clipped to `clip_norm`."""

    l1: float = 0.0
    l2: float = 0.0
    clip_norm: float | None = None  # None and 0 do not clip

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= (value or 0) < math.inf:
                raise UsageError(f"{name} must be finite and 0 or more, not {value}")

    def factors(self, weights: Sequence[np.ndarray], gradients: Sequence[np.ndarray]) -> tuple[float, float, float]:
        """(a, b, c) such that the gradient to follow is a·g + b·sign(w) + c·w. Only clipping reads `gradients`."""
        length = norm(weights) if self.l2 else 0.0
        pull = self.l2 / length if length else 0.0
        if not self.clip_norm:
            return 1.0, self.l1, pull
        if self.l1 or pull:
            gradients = [g + self.l1 * np.sign(w) + pull * w for w, g in zip(weights, gradients, strict=True)]
        scale = min(self.clip_norm / (norm(gradients) + 1e-6), 1.0)  # as PyTorch's clip_grad_norm_
        return scale, scale * self.l1, scale * pull


def norm(arrays: Sequence[np.ndarray]) -> float:
    """The Euclidean norm of all the arrays together, summed in float64 so that float32 cannot overflow it."""
    return math.sqrt(np.sum([_squared_length(array) for array in arrays]))


def _squared_length(array: np.ndarray) -> float:
    """Not by einsum or BLAS, whose order of summing depends on the CPU."""
    if array.dtype != np.float32 or array.size < KERNEL_SIZE:
        with np.errstate(over="ignore"):
            return float(np.square(array.ravel(), dtype=np.float64).sum())
    from tensorlite.cpu.tuned.squares import squared_length  # late, so that small models in eager mode need no Numba

    squared_length(array.ravel("K"), array.size, total := np.zeros(1))
    return float(total[0])
