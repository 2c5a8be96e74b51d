"""Rules that turn n gradients, of which at most f are faulty, into one.

A rule leaves its input as it is and breaks ties by the lower index. It leaves out NaN, ±inf and a row whose distance
overflows, and counts them against f. It finds its previous result in `matrix.out` and writes the new one there; a rule
that selects whole rows also returns their numbers.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorlite.choices import choose
from tensorlite.cpu.runtime.pool import Pool, usable_cores
from tensorlite.cpu.tuned.rows import leading_eigenvector
from tensorlite.errors import ShapeError, UsageError
from tensorlite.random import generator
from tensorlite.robust.matrix import Matrix

__all__ = ["aggregate"]

AggregationRule = Callable[..., list[int] | None]
RULES: dict[str, AggregationRule] = {}
NEEDS: dict[AggregationRule, Callable[[int], int]] = {}
ENTRIES_PER_THREAD = 500_000  # fewer are done sooner than a thread is started
MDA_MOST_FAULTY = 12  # its search doubles with each


def rule(needs: Callable[[int], int]) -> Callable[[AggregationRule], AggregationRule]:
    """Declare a rule, with the least n for a given f."""

    def declare(function: AggregationRule) -> AggregationRule:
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
    matrix.middle_mean(trim=matrix.count)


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
def bulyan(matrix: Matrix, f: int, *, rescore: bool = False) -> list[int]:
    """Pick the n − 2f rows with the lowest Krum scores; then by coordinate, average the n − 4f nearest their median.

    With `rescore`, the remaining rows are scored afresh for each pick. The last picks then have fewer than f
    neighbours, so attackers that agree get in.
    """
    squares, chosen = matrix.squared_distances(), []
    rows, f = _without_lost(_unreachable(squares), f)
    waiting = rows.tolist()
    while len(waiting) > 2 * f:
        scores = krum_scores(squares[waiting][:, waiting] if rescore else squares[waiting], f)
        chosen.append(waiting.pop(scores.argmin()))
    matrix.nearest_mean(sorted(chosen), len(rows) - 4 * f)
    return chosen


@rule(needs=lambda f: 2 * f + 1)
def mda(matrix: Matrix, f: int) -> list[int]:
    """Minimum diameter averaging: the mean of the n − f rows whose farthest pair is nearest.

    A set only narrows if one of its farthest pair goes, so 2ᶠ sets are tried and not every one.
    """
    squares = matrix.squared_distances()
    np.fill_diagonal(squares, 0)

    def among(rows: tuple[int, ...]) -> np.ndarray:
        return squares.take(rows, 0).take(rows, 1)

    sets = {tuple(range(matrix.count))}
    for _ in range(f):
        sets = {rows[:i] + rows[i + 1 :] for rows in sets for i in divmod(among(rows).argmax(), len(rows))}
    chosen = min(sorted(sets), key=lambda rows: among(rows).max())
    matrix.mean_of(np.array(chosen))
    return list(chosen)


@rule(needs=lambda f: 2 * f + 1)
def caf(matrix: Matrix, f: int) -> None:
    """The covariance bound-agnostic filter: the weighted mean that had the least variance in its widest direction.

    Each round multiplies a row's weight by 1 − its squared offset in that direction over the largest such, until the
    weights sum to n − 2f or less.
    """
    squares = matrix.squared_distances()
    rows, f = _without_lost(_unreachable(squares), f)
    np.fill_diagonal(squares, 0)
    weights, least_total = np.bincount(rows, minlength=matrix.count).astype(np.float64), len(rows) - 2 * f
    best, least_variance = weights / len(rows), np.inf
    with np.errstate(all="ignore"):
        while (total := weights.sum()) > least_total:
            variance, offsets = _widest_direction(squares[rows][:, rows], weights[rows] / total)
            if variance < least_variance:
                best, least_variance = weights / total, variance
            weights[rows] *= 1 - offsets / offsets.max()  # NaN, which ends the rounds, if the rows are all the same
            rows = np.flatnonzero(weights)
    matrix.weighted_sum(best)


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
        if not (sound := distances < np.inf).any():
            return
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = np.fmin(sound, (tau or np.median(distances[sound])) / distances) / sound.sum()
        remainder = matrix.out * float(1 - weights.sum())
        matrix.weighted_sum(weights)
        matrix.out += remainder


def krum_scores(squares: np.ndarray, f: int) -> np.ndarray:
    """Each row's sum of squared distances to its n − f − 2 nearest others, or to the nearest if that is less than 1."""
    return np.sort(squares)[:, : max(1, squares.shape[1] - f - 2)].sum(axis=1)


def _widest_direction(squares: np.ndarray, shares: np.ndarray) -> tuple[float, np.ndarray]:
    """From squared distances: the largest variance of the weighted rows, and their squared offsets, up to a factor."""
    scale = squares.max() or 1.0
    squares = squares / scale
    means = (squares * shares).sum(axis=1)
    gram = (means[:, None] + means - squares - (means * shares).sum()) / 2  # of the rows less their mean
    weighted = gram * shares
    offsets = gram[weighted.diagonal().argmax()].copy()
    leading_eigenvector(weighted, len(gram), offsets, np.empty_like(offsets))
    return scale * abs((weighted * offsets).sum(axis=1)).max(), offsets * offsets


def _unreachable(squares: np.ndarray) -> np.ndarray:
    """Which rows have no finite distance to most of the others, or to one of those that remain."""
    apart = np.isinf(squares) & ~np.eye(len(squares), dtype=bool)
    alone = 2 * apart.sum(axis=1) >= len(squares)
    return alone | apart[:, ~alone].any(axis=1)


def _without_lost(lost: np.ndarray, f: int) -> tuple[np.ndarray, int]:
    """The rows that remain once those that are `lost` have gone, f at most, and how many of them may be faulty."""
    gone = np.flatnonzero(lost)[:f]
    return np.delete(np.arange(len(lost)), gone), f - len(gone)


def _clipping_factors(lengths: np.ndarray, f: int) -> np.ndarray:
    """Adaptive robust clipping: the ⌊2f(n − f) / n⌋ longest rows are cut to the length of the next."""
    count = len(lengths)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmin(1, np.sort(lengths)[-1 - 2 * f * (count - f) // count] / lengths)


class Aggregator:
    """A rule, by its name and options or as a function from (n, d) to (d,), after optional ARC, buckets and mixing."""

    def __init__(
        self, spec: str | Callable[..., Any], faulty: int, mixing: bool = False, bucketing: int = 1, arc: bool = False
    ) -> None:
        for what, count, least in ("the number of faulty gradients", faulty, 0), ("a bucket's size", bucketing, 1):
            if not isinstance(count, int | np.integer) or count < least:
                raise UsageError(f"{what} must be a whole number, {least} or more, not {count!r}")
        self.faulty, self.mixing, self.bucketing, self.arc = faulty, bool(mixing), bucketing, bool(arc)
        self.stages = ["ARC"] * self.arc + [f"buckets of {bucketing}"] * int(bucketing > 1) + ["mixing"] * self.mixing
        self.name = spec if isinstance(spec, str) else "your own rule"
        self.name += f" with {' and '.join(self.stages)}" * bool(self.stages)
        self.rule, self.options = choose("aggregator", spec, RULES) if isinstance(spec, str) else (_foreign(spec), {})
        for option, value in self.options.items():
            if value <= 0 and value is not False:
                raise UsageError(f"the option {option} of the aggregator {spec} must be above 0")
        if self.rule is mda and faulty > MDA_MOST_FAULTY:
            raise UsageError(f"mda takes too long for more than {MDA_MOST_FAULTY} faulty gradients; choose caf")
        # ARC, mixing, and Multi-Krum with a given m rest on whole rows: there must be that many honest ones.
        honest = max(self.arc, self.mixing, self.options.get("m", 0))
        least_buckets = max(NEEDS.get(self.rule, lambda f: 1)(faulty), honest and honest + faulty)
        self.least_rows = (least_buckets - 1) * bucketing + 1

    def __call__(self, matrix: Matrix, seed: int = 0, step: int = 0) -> list[int] | None:
        """`seed` and `step` fix the buckets."""
        f, members = self.faulty, None
        if self.arc or self.bucketing > 1:
            lengths = matrix.lengths()
            rows, f = _without_lost(lengths == np.inf, f)
            factors = np.ones(matrix.count)
            if self.arc:
                factors[rows] = _clipping_factors(lengths[rows], f)
            if self.bucketing > 1:
                rows = generator(seed, "buckets", step).permutation(rows)
            members = np.zeros((-(-len(rows) // self.bucketing), matrix.count))
            members[np.arange(len(rows)) // self.bucketing, rows] = 1
            matrix = matrix.combined(members * factors / members.sum(axis=1, keepdims=True))
        if self.mixing:
            matrix = matrix.mixed(matrix.count - f)
        chosen = self.rule(matrix, f, **self.options)
        return chosen if chosen is None or members is None else members[chosen].nonzero()[1].tolist()


def _foreign(function: Callable[..., Any]) -> AggregationRule:
    def apply(matrix: Matrix, f: int) -> None:
        result = np.asarray(function(matrix.rows))
        if result.shape != matrix.out.shape:
            raise ShapeError(
                f"the aggregator must turn {matrix.rows.shape} into {matrix.out.shape}, not {result.shape}"
            )
        matrix.out[:] = result

    return apply


def aggregate(
    rule: str,
    gradients: ArrayLike,
    faulty: int = 0,
    *,
    arc: bool = False,
    bucketing: int = 1,
    mixing: bool = False,
    seed: int = 0,
    start: ArrayLike | None = None,
) -> np.ndarray:
    """Combine (n, d) gradients, of which at most `faulty` are wrong, into (d,). float32 stays so; the rest is float64.

    `rule` is a name with options, such as "multi-krum:m=3". Before it, `arc` clips the longest rows, `bucketing`
    averages them in groups of that size, drawn from `seed`, and `mixing` replaces each by the mean of its n − faulty
    nearest. `start` is centered clipping's previous result, by default 0.
    """
    aggregator, rows = Aggregator(rule, faulty, mixing, bucketing, arc), _as_matrix(gradients)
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
        aggregator(Matrix(rows, out, pool, jobs_each=1), seed)
    return out


def _as_matrix(gradients: ArrayLike) -> np.ndarray:
    try:
        rows = np.asarray(gradients)
    except ValueError:
        raise ShapeError("the gradients differ in length; give an (n, d) array") from None
    if rows.ndim != 2 or rows.dtype.kind not in "fiub":
        raise ShapeError(f"the gradients must be an (n, d) array of real numbers, not {rows.dtype} {rows.shape}")
    return np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)
