"""An optimizer over one flat float32 vector, whose update is cut into chunks and takes effect whole or not at all."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlite.errors import ShapeError
from tensorlite.graph.arena import floats
from tensorlite.kernels import optimizers
from tensorlite.kernels.compiler import Call, Program
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import Rule


class FlatOptimizer:
    """Updates `weights` in place: `begin`, then the `calls` of every chunk on any threads, then `finish`.

    The running values are kept twice. An update reads one copy and writes the other, so that only the weights have
    to be copied in case the update must be taken back.
    """

    def __init__(self, weights: np.ndarray, rule: Rule, penalties: Penalties | None = None) -> None:
        self.weights, self.rule, self.penalties = weights, rule, penalties or Penalties()
        self.count = 0  # updates that have taken effect
        self._names = [name for name in rule.slots() if name]
        self._kernel = optimizers.update_kernel(rule.formula, tuple(name is not None for name in rule.slots()))
        self._running = floats(2, len(self._names), weights.size)
        self._old_weights = floats(weights.size)
        self._scalars = np.zeros(optimizers.SCALARS, np.float32)
        self._settable: Any = np.ctypeslib.as_ctypes(self._scalars)  # quiet about overflow, which `finish` reports
        self._flags = np.zeros(2, np.int32)
        for name, values in self.state.items():
            values.fill(rule.initial(name))

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The running values by name, each flat like the weights: views that hold until the next update."""
        return dict(zip(self._names, self._running[self._flags[optimizers.CURRENT]], strict=True))

    def load_state(self, state: Mapping[str, np.ndarray], count: int) -> None:
        for name, values in self.state.items():
            values[:] = state[name]
        self.count = count

    def begin(self, rate: float, gradient: np.ndarray) -> None:
        """Fix this update's numbers. Only clipping reads `gradient`: without it, it may still be unwritten."""
        scale, l1, pull = self.penalties.factors([self.weights], [gradient])
        decay, shrink = self.rule.decay(rate)
        scalars = (scale, l1, pull + decay, shrink, *self.rule.constants(rate, self.count + 1))
        self._settable[: len(scalars)] = scalars
        self._flags[optimizers.FAILED] = 0

    def calls(self, gradient: np.ndarray, start: int, stop: int) -> list[Call]:
        """The update of weights[start:stop] from the same part of `gradient`; bind it once and run it every step."""
        size = self.weights.size
        for array in (self.weights, gradient):
            if array.shape != (size,) or array.dtype != np.float32 or not 0 <= start <= stop <= size:
                raise ShapeError(f"cannot update {start}:{stop} of {size} float32 from {array.dtype} {array.shape}")
        arrays = (self.weights, gradient, self._old_weights, self._running, self._scalars, self._flags)
        return [self._kernel.bind(*arrays, size, start, stop)]

    def finish(self) -> bool:
        """Whether the update took effect. If any of it was not finite, everything is as it was before `begin`."""
        if self._flags[optimizers.FAILED]:
            self.weights[:] = self._old_weights
            return False
        self._flags[optimizers.CURRENT] ^= 1
        self.count += 1
        return True

    def step(self, rate: float, gradient: np.ndarray) -> bool:
        """A whole update on the calling thread."""
        self.begin(rate, gradient)
        Program(self.calls(gradient, 0, self.weights.size))()
        return self.finish()
