"""An optimizer over one flat float32 vector, whose update is cut into chunks and takes effect whole or not at all."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorlite.compiler.functions import Generated
from tensorlite.cpu.runtime.arena import HEAD, allocate, floats
from tensorlite.cpu.runtime.kernels import Call, address_of
from tensorlite.cpu.runtime.pool import Jobs, Pool
from tensorlite.errors import ShapeError, UsageError
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import SCALARS, AdamW, Muon, MuonWithAdam, Rule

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
        self._kernel = self._kernel_of(rule)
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
        self._begin(rate, self.penalties.factors([self.weights], [gradient]))

    def _begin(self, rate: float, factors: tuple[float, float, float]) -> None:
        scalars = self.rule.scalars(rate, self.count + 1, factors)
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
        weights, check = self.weights[part], self._check_of(start)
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

    def _kernel_of(self, rule: Rule) -> Generated:
        penalised = any(vars(self.penalties).values()) or bool(rule.decay(1)[0])
        kept = tuple(name is not None for name in rule.slots())
        return update_kernel(rule.form(), kept, penalised, checked=True, undoable=True)

    def _check_of(self, start: int) -> np.ndarray:
        return self._checks[self._chunks.setdefault(start, len(self._chunks)), ...]


class FlatMuon(FlatOptimizer):
    """`begin` updates the hidden matrices, each as one job of the pool. The chunks leave those out, and follow AdamW.

    Hidden are all matrices but the first, which reads the input, and the last; of two, or of one, the first. Their
    momentum lies where AdamW's `exp_avg` would.
    """

    def __init__(self, weights: np.ndarray, muon: Muon, penalties: Penalties, views: Views, pool: Pool) -> None:
        rest = muon if isinstance(muon, MuonWithAdam) else MuonWithAdam()
        adam = AdamW(weight_decay=muon.weight_decay, beta1=rest.beta1, beta2=rest.beta2)
        super().__init__(weights, adam, penalties)
        self.muon, self._adam_share, self._pool = muon, rest.adam_share, pool
        matrices = [view for view in views(weights).values() if view.ndim > 1 and 1 < len(view) < view.size]
        self._hidden = []  # start, stop, rows
        for view in matrices[1:-1] or matrices[:1]:
            start = (address_of(view) - address_of(weights)) // weights.itemsize
            self._hidden.append((start, start + view.size, len(view)))
        self._muon_scalars = np.zeros(SCALARS, np.float32)
        self._arenas = [allocate(HEAD) for _ in range(pool.size)]  # through which idle workers share a product
        self._jobs: dict[tuple[int, int], Jobs] = {}

    @property
    def reads_whole_gradient(self) -> bool:
        return True

    def begin(self, rate: float, gradient: np.ndarray) -> None:
        factors = self.penalties.factors([self.weights], [gradient])
        self._begin(rate * self._adam_share, factors)
        with np.errstate(over="ignore"):
            self._muon_scalars[:] = self.muon.scalars(rate, self.count + 1, factors)
        if (key := (self.side, address_of(gradient))) not in self._jobs:
            longest_first = sorted(self._hidden, key=lambda matrix: (matrix[0] - matrix[1]) * matrix[2])
            jobs = [[self._matrix_call(gradient, *matrix)] for matrix in longest_first]
            self._jobs[key] = Jobs(self._pool, jobs, np.array([*map(address_of, self._arenas)], np.int64))
        self._pool.run(self._jobs[key], "orthogonalising")

    def calls(self, gradient: np.ndarray, start: int, stop: int) -> list[Call]:
        calls = []
        for first, last, _ in self._hidden:
            if start < last and first < stop:
                calls += super().calls(gradient, start, max(start, first))
                start = min(last, stop)
        return calls + super().calls(gradient, start, stop)

    def _matrix_call(self, gradient: np.ndarray, start: int, stop: int, rows: int) -> Call:
        vectors = (
            gradient,
            self.weights,
            self._running[self.side, 0],
            self._running[1 - self.side, 0],
            self._old_weights,
        )
        own, weights, old, new, before = (vector[start:stop].reshape(rows, -1) for vector in vectors)
        outputs = self._check_of(start), weights, new, before
        return self._kernel_of(self.muon).bind((self._muon_scalars, own, weights, old), outputs)


def flat_optimizer(weights: np.ndarray, rule: Rule, penalties: Penalties, views: Views, pool: Pool) -> FlatOptimizer:
    if isinstance(rule, Muon):
        return FlatMuon(weights, rule, penalties, views, pool)
    return FlatOptimizer(weights, rule, penalties)
