"""An optimizer over one flat float32 vector, whose update is cut into chunks."""

import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

import numpy as np

from tensorlite.cpu.runtime.arena import HEAD, allocate, floats
from tensorlite.cpu.runtime.kernels import Call, Program, address_of
from tensorlite.cpu.runtime.pool import Jobs, Pool
from tensorlite.errors import ShapeError, UsageError
from tensorlite.optim.algorithms import AdamWRule, MuonRule, MuonWithAdam
from tensorlite.optim.penalties import Penalties
from tensorlite.optim.rules import PenaltyFactors, Rule
from tensorlite.optim.update import Update

Views = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # of the parameters in a flat vector, by name


class FlatOptimizer:
    """Updates `weights` in place: `begin`, then the `calls` of every chunk on any threads, then `finish`.

    A parameter without a gradient keeps its weights and its running values, and its count of updates falls behind.
    From then on the chunks leave it out, and `begin` updates it by itself.
    """

    def __init__(
        self, weights: np.ndarray, rule: Rule, penalties: Penalties | None = None, spans: Sequence[slice] = ()
    ) -> None:
        """`spans` are the parameters' parts of `weights`."""
        self.weights, self.rule, self.penalties = weights, rule, penalties or Penalties()
        self.spans = spans or [slice(0, weights.size)]
        self.count = 0  # updates that have taken effect
        self.missed = np.zeros(len(self.spans), np.int64)  # of those, by each parameter
        self._names = [name for name in rule.slots() if name]
        self._kernel = self._kernel_of(rule)
        self._running = floats(len(self._names), weights.size)
        self._scalars = _room_for_scalars(rule)
        self._checks, self._chunks = np.zeros(weights.size, np.float32), dict[int, int]()  # one for each chunk's start
        self._apart: set[int] = set()  # the parameters that the chunks leave out
        self._idle = frozenset[int]()  # those without a gradient
        for name, values in self.state.items():
            values.fill(rule.initial(name))

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The running values, each flat like the weights."""
        return dict(zip(self._names, self._running, strict=True))

    @property
    def binding(self) -> Hashable:
        """What `calls` has given holds for any update in which this is the same."""
        return len(self._apart)

    @property
    def reads_whole_gradient(self) -> bool:
        """Whether `begin` does. If not, a chunk may be updated as soon as its own gradient is known."""
        return bool(self.penalties.clip_norm or self.missed.any())

    def begin(self, rate: float, gradient: np.ndarray, idle: Collection[int] = ()) -> None:
        """Fix this update's numbers. `idle` are the positions of the parameters that got no gradient."""
        self._idle = frozenset(idle)
        active = [span for at, span in enumerate(self.spans) if at not in self._idle] if idle else [slice(None)]
        factors = self.penalties.factors([self.weights[span] for span in active], [gradient[span] for span in active])
        self._apart.update(self._idle, np.flatnonzero(self.missed).tolist())
        self._begin(rate, factors, gradient, self._apart - self._idle)

    def _begin(self, rate: float, factors: PenaltyFactors, gradient: np.ndarray, behind: Collection[int]) -> None:
        for at in behind:
            _fill(self._scalars, self.rule, rate, self.count + 1 - int(self.missed[at]), factors)
            Program(self._update(gradient, self.spans[at].start, self.spans[at].stop))()
        _fill(self._scalars, self.rule, rate, self.count + 1, factors)

    def calls(self, gradient: np.ndarray, start: int, stop: int) -> list[Call]:
        """The update of weights[start:stop] from the same part of `gradient`. Bind it once for each `binding`."""
        size, calls = self.weights.size, []
        for array in (self.weights, gradient):
            if array.shape != (size,) or array.dtype != np.float32 or not 0 <= start <= stop <= size:
                raise ShapeError(f"cannot update {start}:{stop} of {size} float32 from {array.dtype} {array.shape}")
        for span in (self.spans[at] for at in sorted(self._apart)):
            if start < span.stop and span.start < stop:
                calls += self._update(gradient, start, max(start, span.start))
                start = min(span.stop, stop)
        return calls + self._update(gradient, start, stop)

    def _update(self, gradient: np.ndarray, start: int, stop: int) -> list[Call]:
        if start == stop:
            return []
        given = gradient[start:stop], self.weights[start:stop], [*self._running[:, start:stop]]
        return [self._kernel.bind(self._scalars, *given, check=self._check_of(start))]

    def finish(self) -> bool:
        """Whether all of the update was finite. If not, the caller must go back to a saved state."""
        if self._checks[: len(self._chunks)].any():
            return False
        self.count += 1
        for at in self._idle:
            self.missed[at] += 1
        return True

    def _kernel_of(self, rule: Rule) -> Update:
        return Update.of(rule, penalised=any(vars(self.penalties).values()) or bool(rule.decay(1)[0]))

    def _check_of(self, start: int) -> np.ndarray:
        return self._checks[self._chunks.setdefault(start, len(self._chunks)), ...]


def _room_for_scalars(rule: Rule) -> np.ndarray:
    return np.zeros(len(rule.scalars(1.0, 1, (1, 0, 0))), np.float32)


def _fill(scalars: np.ndarray, rule: Rule, rate: float, count: int, factors: PenaltyFactors) -> None:
    if len(numbers := rule.scalars(rate, count, factors)) != len(scalars):
        raise UsageError(f"{type(rule).__name__}.constants must give equally many numbers at every step")
    with np.errstate(over="ignore"):  # which `finish` reports
        scalars[:] = numbers


class FlatMuon(FlatOptimizer):
    """`begin` updates the hidden matrices, each as one job of the pool. The rest follows AdamW.

    Hidden are all of a model's matrices but the first, which reads the input, and the last; of two, or of one, the
    first. Each of an ensemble's `members` is a model. Their momentum lies where AdamW's `exp_avg` would.
    """

    def __init__(
        self, weights: np.ndarray, muon: MuonRule, penalties: Penalties, views: Views, pool: Pool, members: int
    ) -> None:
        rest = muon if isinstance(muon, MuonWithAdam) else MuonWithAdam()
        adam = AdamWRule(weight_decay=muon.weight_decay, beta1=rest.beta1, beta2=rest.beta2)
        super().__init__(weights, adam, penalties, _spans(weights, views))
        self.muon, self._adam_share, self._pool = muon, rest.adam_share, pool
        parameters = enumerate(views(weights).values())
        rows = {at: len(view) for at, view in parameters if view.ndim > 1 and 1 < len(view) < view.size}
        models = [own.tolist() for own in np.array_split(list(rows), members)]
        self._hidden = {at: rows[at] for own in models for at in own[1:-1] or own[:1]}  # the rows of each
        self._apart.update(self._hidden)
        self._muon_scalars = _room_for_scalars(muon)
        self._arenas = [allocate(HEAD) for _ in range(pool.size)]  # through which idle workers share a product
        self._bound_for: Hashable = None

    @property
    def reads_whole_gradient(self) -> bool:
        return True

    def _begin(self, rate: float, factors: PenaltyFactors, gradient: np.ndarray, behind: Collection[int]) -> None:
        super()._begin(rate * self._adam_share, factors, gradient, [at for at in behind if at not in self._hidden])
        _fill(self._muon_scalars, self.muon, rate, self.count + 1, factors)
        if self._bound_for != (key := (address_of(gradient), self._idle)):
            work = {at: (self.spans[at].stop - self.spans[at].start) * rows for at, rows in self._hidden.items()}
            longest_first = sorted(self._hidden.keys() - self._idle, key=work.__getitem__, reverse=True)
            jobs = [[self._matrix_call(gradient, self.spans[at], self._hidden[at])] for at in longest_first]
            self._bound_for, self._jobs = (
                key,
                Jobs(self._pool, jobs, np.array([*map(address_of, self._arenas)], np.int64)),
            )
        self._pool.run(self._jobs, "orthogonalising")

    def _matrix_call(self, gradient: np.ndarray, span: slice, rows: int) -> Call:
        own, weights, mean = (vector[span].reshape(rows, -1) for vector in (gradient, self.weights, self._running[0]))
        return self._kernel_of(self.muon).bind(
            self._muon_scalars, own, weights, [mean], check=self._check_of(span.start)
        )


def _spans(weights: np.ndarray, views: Views) -> list[slice]:
    ends = [0, *itertools.accumulate(view.size for view in views(weights).values())]
    return [*itertools.starmap(slice, itertools.pairwise(ends))]


def flat_optimizer(
    weights: np.ndarray, rule: Rule, penalties: Penalties, views: Views, pool: Pool, members: int = 1
) -> FlatOptimizer:
    if isinstance(rule, MuonRule):
        return FlatMuon(weights, rule, penalties, views, pool, members)
    return FlatOptimizer(weights, rule, penalties, _spans(weights, views))
