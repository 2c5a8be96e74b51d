"""An optimizer over one flat float32 vector, whose update is cut into chunks and reaches all weights or none."""

from typing import Any

import numpy as np

from tensorlite.cpu.runtime.arena import floats
from tensorlite.cpu.runtime.kernels import Call
from tensorlite.cpu.tuned import optimizers
from tensorlite.errors import ShapeError
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import Rule


class FlatOptimizer:
    """Updates `weights` in place: `begin`, then the `calls` of every chunk on any threads, then `finish`.

    If any of an update is not finite, the weights are put back. The running values are not, since a second copy
    would slow every step: the run has to end without saving them.
    """

    def __init__(self, weights: np.ndarray, rule: Rule, penalties: Penalties | None = None) -> None:
        self.weights, self.rule, self.penalties = weights, rule, penalties or Penalties()
        self.count = 0  # updates that have taken effect
        names = [name for name in rule.slots() if name]
        self._kernel = optimizers.update_kernel(rule.formula, tuple(name is not None for name in rule.slots()))
        self._running = floats(len(names), weights.size)
        self.state = dict(zip(names, self._running, strict=True))  # the running values, each flat like the weights
        self._old_weights = floats(weights.size)
        self._scalars = np.zeros(optimizers.SCALARS, np.float32)
        self._settable: Any = np.ctypeslib.as_ctypes(self._scalars)  # quiet about overflow, which `finish` reports
        self._failed = np.zeros(1, np.int32)
        for name, values in self.state.items():
            values.fill(rule.initial(name))

    def begin(self, rate: float, gradient: np.ndarray) -> None:
        """Fix this update's numbers. Only clipping reads `gradient`: without it, it may still be unwritten."""
        scale, l1, pull = self.penalties.factors([self.weights], [gradient])
        decay, shrink = self.rule.decay(rate)
        scalars = (scale, l1, pull + decay, shrink, *self.rule.constants(rate, self.count + 1))
        self._settable[: len(scalars)] = scalars
        self._failed[0] = 0

    def calls(self, gradient: np.ndarray, start: int, stop: int) -> list[Call]:
        """The update of weights[start:stop] from the same part of `gradient`; bind it once and run it every step."""
        size = self.weights.size
        for array in (self.weights, gradient):
            if array.shape != (size,) or array.dtype != np.float32 or not 0 <= start <= stop <= size:
                raise ShapeError(f"cannot update {start}:{stop} of {size} float32 from {array.dtype} {array.shape}")
        arrays = (self.weights, gradient, self._old_weights, self._running, self._scalars, self._failed)
        return [self._kernel.bind(*arrays, size, start, stop)]

    def finish(self) -> bool:
        """Whether the update took effect. If any of it was not finite, the weights are as they were before `begin`."""
        if self._failed[0]:
            self.weights[:] = self._old_weights
            return False
        self.count += 1
        return True
