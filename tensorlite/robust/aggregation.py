"""Rules that turn n gradients, of which at most f are faulty, into one.

A rule leaves its input as it is, breaks ties by the lower index, and counts NaN, ±inf and a distance that overflows
as farthest away. It finds its previous result in `matrix.out` and writes the new one there; a rule that selects
whole rows also returns their numbers.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorlite.choices import choose
from tensorlite.cpu.runtime.pool import Pool, usable_cores
from tensorlite.errors import ShapeError, UsageError
from tensorlite.robust.matrix import Matrix

__all__ = ["aggregate"]

Rule = Callable[..., list[int] | None]
RULES: dict[str, Rule] = {}
NEEDS: dict[Rule, Callable[[int], int]] = {}
ENTRIES_PER_THREAD = 500_000  # fewer are done sooner than a thread is started


def rule(needs: Callable[[int], int]) -> Callable[[Rule], Rule]:
    """Declare a rule, with the least n for a given f."""

    def declare(function: Rule) -> Rule:
        RULES[function.__name__.replace("_", "-")], NEEDS[function] = function, needs
        return function

    return declare


@rule(needs=lambda f: 1)
def average(matrix: Matrix, f: int) -> None:
    matrix.mean_of(np.arange(matrix.count))


@rule(needs=lambda f: 1)
def average_nan(matrix: Matrix, f: int) -> None:
    """By coordinate, the mean of the finite entries; 0 if there are none."""
    matrix.finite_mean()


@rule(needs=lambda f: 2 * f + 1)
def median(matrix: Matrix, f: int) -> None:
    matrix.middle_mean(trim=(matrix.count - 1) // 2)


@rule(needs=lambda f: 2 * f + 1)
def trimmed_mean(matrix: Matrix, f: int) -> None:
    matrix.middle_mean(trim=f)


@rule(needs=lambda f: 2 * f + 1)
def averaged_median(matrix: Matrix, f: int) -> None:
    """By coordinate, the mean of the n − f entries nearest the median."""
    matrix.nearest_mean(range(matrix.count), matrix.count - f)


@rule(needs=lambda f: 2 * f + 3)
def krum(matrix: Matrix, f: int) -> list[int] | None:
    return multi_krum(matrix, f, m=1)


@rule(needs=lambda f: 2 * f + 3)
def multi_krum(matrix: Matrix, f: int, *, m: int | None = None) -> list[int]:
    """The mean of the m rows with the lowest scores, n − f − 2 of them by default."""
    chosen = np.argsort(krum_scores(matrix.squared_distances(), f), kind="stable")[: m or matrix.count - f - 2]
    matrix.mean_of(chosen)
    return chosen.tolist()


@rule(needs=lambda f: 4 * f + 3)
def bulyan(matrix: Matrix, f: int, *, rescore: bool = True) -> list[int]:
    """Pick n − 2f rows by Krum, one at a time; then by coordinate, average the n − 4f nearest their median.

    The last picks have fewer than f neighbours, so attackers that agree get in. Without `rescore`, the first
    scores decide every pick.
    """
    squares, waiting, chosen = matrix.squared_distances(), list(range(matrix.count)), []
    while len(waiting) > 2 * f:
        scores = krum_scores(squares[waiting][:, waiting] if rescore else squares[waiting], f)
        chosen.append(waiting.pop(scores.argmin()))
    matrix.nearest_mean(sorted(chosen), matrix.count - 4 * f)
    return chosen


@rule(needs=lambda f: 2 * f + 1)
def geometric_median(matrix: Matrix, f: int, *, iterations: int = 8, smoothing: float = 1e-6) -> None:
    """Weiszfeld's iterations from the median: the mean of the rows, weighted by 1 / max(distance, smoothing)."""
    median(matrix, f)
    weights = None
    for _ in range(iterations):
        closeness = 1 / np.maximum(matrix.distances_to_out(weights), smoothing)
        if not closeness.any():  # every distance overflows, so the estimate so far stands
            return
        weights = closeness / closeness.sum()
    matrix.weighted_sum(np.asarray(weights))


@rule(needs=lambda f: 2 * f + 1)
def centered_clipping(matrix: Matrix, f: int, *, tau: float | None = None, iterations: int = 1) -> None:
    """v += meanᵢ (xᵢ − v)·min(1, τ / ‖xᵢ − v‖), from the previous result. τ defaults to the median distance."""
    for _ in range(iterations):
        distances = matrix.distances_to_out()
        radius = tau or np.median(distances)
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = np.where(distances < np.inf, np.fmin(1, radius / distances), 0) / matrix.count
        remainder = matrix.out * float(1 - weights.sum())
        matrix.weighted_sum(weights)
        matrix.out += remainder


def krum_scores(squares: np.ndarray, f: int) -> np.ndarray:
    """Each row's sum of squared distances to its n − f − 2 nearest others, or to the nearest if that is less than 1."""
    return np.sort(squares)[:, : max(1, squares.shape[1] - f - 2)].sum(axis=1)


class Aggregator:
    """A rule, by its name and options or as a function from (n, d) to (d,), after optional mixing."""

    def __init__(self, spec: str | Callable[..., Any], faulty: int, mixing: bool = False) -> None:
        if not isinstance(faulty, int | np.integer) or faulty < 0:
            raise UsageError(f"the number of faulty gradients must be a whole number, 0 or more, not {faulty!r}")
        self.faulty, self.mixing = faulty, bool(mixing)
        self.name = (spec if isinstance(spec, str) else "your own rule") + " with mixing" * self.mixing
        self.rule, self.options = choose("aggregator", spec, RULES) if isinstance(spec, str) else (_foreign(spec), {})
        for option, value in self.options.items():
            if value <= 0 and value is not False:
                raise UsageError(f"the option {option} of the aggregator {spec} must be above 0")
        # Mixing, and Multi-Krum with a given m, average whole rows: there must be that many honest ones.
        averaged = max(mixing, self.options.get("m", 0))
        self.least_rows = max(NEEDS.get(self.rule, lambda f: 1)(faulty), averaged and averaged + faulty)

    def __call__(self, matrix: Matrix) -> list[int] | None:
        if self.mixing:
            matrix = matrix.mixed(matrix.count - self.faulty)
        return self.rule(matrix, self.faulty, **self.options)


def _foreign(function: Callable[..., Any]) -> Rule:
    def apply(matrix: Matrix, f: int) -> None:
        result = np.asarray(function(matrix.rows))
        if result.shape != matrix.out.shape:
            raise ShapeError(
                f"the aggregator must turn {matrix.rows.shape} into {matrix.out.shape}, not {result.shape}"
            )
        matrix.out[:] = result

    return apply


def aggregate(
    rule: str, gradients: ArrayLike, faulty: int = 0, *, mixing: bool = False, start: ArrayLike | None = None
) -> np.ndarray:
    """Combine (n, d) gradients, of which at most `faulty` are wrong, into (d,). float32 stays so; the rest is float64.

    `rule` is a name with options, such as "multi-krum:m=3". `mixing` first replaces each row by the mean of its
    n − faulty nearest. `start` is centered clipping's previous result, by default 0.
    """
    aggregator, rows = Aggregator(rule, faulty, mixing), _as_matrix(gradients)
    if len(rows) < aggregator.least_rows:
        raise UsageError(
            f"{aggregator.name} with faulty={faulty} needs at least {aggregator.least_rows} gradients, not {len(rows)}"
        )
    out = np.zeros(rows.shape[1], rows.dtype)
    if start is not None:
        if aggregator.rule is not centered_clipping or np.shape(start) != out.shape:
            raise UsageError(f"`start` is for centered-clipping alone, and has the shape of one gradient, {out.shape}")
        out[:] = start
    threads = rows.size // ENTRIES_PER_THREAD
    with Pool(min(threads, usable_cores())) if threads > 1 else nullcontext(Pool(1)) as pool:
        aggregator(Matrix(rows, out, pool, jobs_each=1))
    return out


def _as_matrix(gradients: ArrayLike) -> np.ndarray:
    try:
        rows = np.asarray(gradients)
    except ValueError:
        raise ShapeError("the gradients differ in length; give an (n, d) array") from None
    if rows.ndim != 2 or rows.dtype.kind not in "fiub":
        raise ShapeError(f"the gradients must be an (n, d) array of real numbers, not {rows.dtype} {rows.shape}")
    return np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)
