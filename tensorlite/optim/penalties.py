"""Penalties and clipping, reduced to three numbers so that they cost an update no pass of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorlite.cpu.lengths import norm
from tensorlite.errors import UsageError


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
