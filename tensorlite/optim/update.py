"""The one update of weights: a rule's formula with the penalties, the decay, the flushing and the check."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tensorlite.errors import UsageError
from tensorlite.optim.rules import Rule

if TYPE_CHECKING:
    from tensorlite.compiler.functions import Generated
    from tensorlite.cpu.runtime.kernels import Call, Place


class Update(NamedTuple):
    """All that shapes an update's code. Its numbers are `scalars`, as `Rule.scalars` gives them."""

    form: type[Rule]
    kept: tuple[bool, ...]  # for each of the rule's slots
    penalised: bool

    @classmethod
    def of(cls, rule: Rule, penalised: bool) -> Self:
        return cls(rule.form(), tuple(map(bool, rule.slots())), penalised)

    def __call__(self, scalars: Any, gradient: Any, weights: Any, *running: Any) -> list[Any]:
        """The new weights and running values.

        Denormals are flushed, as they would slow every later step. The CPU's flush mode is set thread by thread.
        """
        (scale, l1, pull, shrink, *constants), given = scalars, iter(running)
        if self.penalised:
            gradient = scale * gradient + l1 * np.sign(weights) + pull * weights
        change, *moved = self.form.formula(gradient, *(next(given) if own else 0.0 for own in self.kept), constants)
        if len(moved) != len(self.kept):
            raise UsageError(f"{self.form.__name__}.formula must give the change, and a value for each of its slots")
        results = [shrink * weights - change, *itertools.compress(moved, self.kept)]
        return [np.where(abs(result) < np.finfo(result.dtype).smallest_normal, 0, result) for result in results]

    def bind(
        self, scalars: np.ndarray, gradient: np.ndarray, weights: np.ndarray, running: Sequence[np.ndarray], *,
        into: Sequence[np.ndarray] | None = None, check: np.ndarray | None = None, before: np.ndarray | None = None,
        gradient_at: "Place | None" = None,
    ) -> "Call":  # fmt: skip
        """The same as a kernel, in place unless the running values go `into` others.

        `check` becomes NaN unless all results are finite, and `before` gets the old weights.
        """
        outputs = [x for x in (check, weights, *(running if into is None else into), before) if x is not None]
        kernel = _kernel(self, check is not None, before is not None)
        return kernel.bind((scalars, gradient, weights, *running), outputs, {1: gradient_at} if gradient_at else {})


@functools.cache
def _kernel(update: Update, checked: bool, undoable: bool) -> "Generated":
    from tensorlite.compiler.functions import Generated  # late, so that small models need no Numba

    def function(scalars: Any, gradient: Any, weights: Any, *running: Any) -> list[Any]:
        results = update(scalars, gradient, weights, *running)
        check = [np.sum(sum(result * 0 for result in results))] if checked else []
        return [*check, *results, *[weights] * undoable]

    return Generated(function)


class Table:
    """Updates of many arrays as one table of calls, which is bound anew only when more than the gradients has moved."""

    def __init__(self) -> None:
        self._key: list[Any] = []

    def run(self, updates: Sequence[tuple[Update, list[float], np.ndarray, np.ndarray, list[np.ndarray]]]) -> None:
        """Each comes with its scalars, its gradient, its weights and its running values."""
        from tensorlite.compiler.executable import run_table
        from tensorlite.cpu.runtime.kernels import Place, Program

        key = [(update, len(numbers), g.strides, id(w), *map(id, own)) for update, numbers, g, w, own in updates]
        if key != self._key:
            self._key, self._scalars = [], [np.empty(len(numbers), np.float32) for _, numbers, *_ in updates]
            self._program = Program(
                update.bind(self._scalars[at], g, w, own, gradient_at=Place(at))
                for at, (update, _, g, w, own) in enumerate(updates)
            )
            self._key = key
        for scalars, (_, numbers, *_) in zip(self._scalars, updates, strict=True):
            scalars[:] = numbers
        run_table(self._program, [gradient for _, _, gradient, _, _ in updates])
