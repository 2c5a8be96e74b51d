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
        check: np.ndarray | None = None, at: "Sequence[Place]" = (),
    ) -> "Call":  # fmt: skip
        """The same as a kernel, in place and `at` any places. `check` becomes NaN unless all results are finite."""
        outputs, kernel = [x for x in (check, weights, *running) if x is not None], _kernel(self, check is not None)
        return kernel.bind((scalars, gradient, weights, *running), outputs, at)


@functools.cache
def _kernel(update: Update, checked: bool) -> "Generated":
    from tensorlite.compiler.functions import Generated  # late, so that small models need no Numba

    def function(scalars: Any, gradient: Any, weights: Any, *running: Any) -> list[Any]:
        results = update(scalars, gradient, weights, *running)
        check = [np.sum(sum(result * 0 for result in results))] if checked else []
        return [*check, *results]

    return Generated(function)


class Table:
    """Updates of many arrays as one table of calls. It keeps none of the arrays, and serves any that lie alike."""

    def __init__(self) -> None:
        self._key: list[Any] = []

    def run(self, updates: Sequence[tuple[Update, list[float], np.ndarray, np.ndarray, list[np.ndarray]]]) -> None:
        """Each comes with its scalars, its gradient, its weights and its running values."""
        from tensorlite.compiler.executable import run_table
        from tensorlite.cpu.runtime.kernels import Place, Program

        shared = {id(numbers): numbers for _, numbers, *_ in updates}
        scalars = {key: np.array(numbers, np.float32) for key, numbers in shared.items()}
        arrays = [x for _, numbers, g, w, own in updates for x in (scalars[id(numbers)], g, w, *own)]
        if (key := [*(update for update, *_ in updates), *[(x.shape, x.strides) for x in arrays]]) != self._key:
            places = map(Place, itertools.count())
            self._key, self._program = (
                [],
                Program(
                    update.bind(scalars[id(numbers)], g, w, own, at=[*itertools.islice(places, 3 + len(own))])
                    for update, numbers, g, w, own in updates
                ),
            )
            self._key = key
        run_table(self._program, arrays)
