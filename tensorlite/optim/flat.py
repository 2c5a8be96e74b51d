"""An optimizer over one flat float32 vector, whose update is cut into chunks and takes effect whole or not at all."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorlite.compiler.functions import Generated
from tensorlite.cpu.runtime.arena import floats
from tensorlite.cpu.runtime.kernels import Call
from tensorlite.cpu.runtime.pool import Pool
from tensorlite.errors import ShapeError, UsageError
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import SCALARS, Rule

Views = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # of the parameters in a flat vector, by name


@functools.cache
def update_kernel(
    rule: type[Rule], kept: tuple[bool, ...], penalised: bool, checked: bool, undoable: bool
) -> Generated:
    """(scalars, gradient, weights, *running values) → (weights, *running values).

    `kept` says which of the rule's three running values there are. If `checked`, a number comes first that is NaN
    unless all results are finite. If `undoable`, the old weights come last.
    """

    def update(scalars: Any, gradient: Any, weights: Any, *running: Any) -> list[Any]:
        given = iter(running)
        results = rule.update(weights, gradient, [next(given) if own else None for own in kept], [*scalars], penalised)
        check = [np.sum(sum(result * 0 for result in results))] if checked else []
        return [*check, *results, *[weights] * undoable]

    return Generated(update)


class FlatOptimizer:
    """Updates `weights` in place: `begin`, then the `calls` of every chunk on any threads, then `finish`.

    The running values have two sides. An update reads the one and writes the other, so taking it back costs nothing.
    """

    def __init__(self, weights: np.ndarray, rule: Rule, penalties: Penalties | None = None) -> None:
        self.weights, self.rule, self.penalties = weights, rule, penalties or Penalties()
        self.count = 0  # updates that have taken effect
        self.side = 0  # of the running values, the one that is valid
        if len(rule.slots()) != 3:
            raise UsageError(f"{type(rule).__name__}.slots must give three names, with None for each that is not kept")
        self._names = [name for name in rule.slots() if name]
        penalised = any(vars(self.penalties).values()) or bool(rule.decay(1)[0])
        self._kernel = update_kernel(
            type(rule), tuple(name is not None for name in rule.slots()), penalised, checked=True, undoable=True
        )
        self._running = floats(2, len(self._names), weights.size)
        self._old_weights = floats(weights.size)
        self._scalars = np.zeros(SCALARS, np.float32)
        self._settable: Any = np.ctypeslib.as_ctypes(self._scalars)  # quiet about overflow, which `finish` reports
        self._checks, self._chunks = np.zeros(weights.size, np.float32), dict[int, int]()  # one for each chunk's start
        for name, values in self.state.items():
            values.fill(rule.initial(name))

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The running values, each flat like the weights. They are valid until the next update."""
        return dict(zip(self._names, self._running[self.side], strict=True))

    @property
    def reads_whole_gradient(self) -> bool:
        """Whether `begin` does. If not, a chunk may be updated as soon as its own gradient is known."""
        return bool(self.penalties.clip_norm)

    def begin(self, rate: float, gradient: np.ndarray) -> None:
        """Fix this update's numbers."""
        scalars = self.rule.scalars(rate, self.count + 1, self.penalties.factors([self.weights], [gradient]))
        if len(scalars) > SCALARS:
            raise UsageError(f"{type(self.rule).__name__}.constants may give six numbers at most")
        self._settable[: len(scalars)] = scalars

    def calls(self, gradient: np.ndarray, start: int, stop: int) -> list[Call]:
        """The update of weights[start:stop] from the same part of `gradient`. Bind it once for each `side`."""
        size, part = self.weights.size, slice(start, stop)
        for array in (self.weights, gradient):
            if array.shape != (size,) or array.dtype != np.float32 or not 0 <= start <= stop <= size:
                raise ShapeError(f"cannot update {start}:{stop} of {size} float32 from {array.dtype} {array.shape}")
        if start == stop:
            return []
        weights, check = self.weights[part], self._checks[self._chunks.setdefault(start, len(self._chunks)), ...]
        old, new = self._running[self.side, :, part], self._running[1 - self.side, :, part]
        inputs = self._scalars, gradient[part], weights, *old
        return [self._kernel.bind(inputs, (check, weights, *new, self._old_weights[part]))]

    def finish(self) -> bool:
        """Whether the update took effect. If any of it was not finite, all is as it was before `begin`."""
        if (checks := self._checks[: len(self._chunks)]).any():
            self.weights[:], checks[:] = self._old_weights, 0
            return False
        self.count, self.side = self.count + 1, 1 - self.side
        return True


def flat_optimizer(weights: np.ndarray, rule: Rule, penalties: Penalties, views: Views, pool: Pool) -> FlatOptimizer:
    return FlatOptimizer(weights, rule, penalties)
