"""Attackers that know the defence, and try strengths against it before they send anything."""

import functools
import math

import numpy as np

from tensorlite.cpu.runtime.pool import Pool
from tensorlite.robust.aggregation import NEEDS, Aggregator, centered_clipping
from tensorlite.robust.matrix import Matrix

SAMPLE = 2048  # columns on which a rule is tried
STRENGTHS = [2.0**power for power in range(-3, 7)]
REFINEMENTS = 4  # each takes the root of the ratio between the strengths tried, from 2 down to 1.04


class Search:
    """Finds the s for which sending μ + s·direction moves the aggregator's result farthest in that direction.

    A push that keeps its direction adds up over the steps, where a result that is merely far from μ is noise.

    The trials run on a sketch of the rows: a sample of their columns, and a few more that make every length and
    distance what it is in full. A rule of the caller's may depend on anything, so it is tried on all columns.
    """

    def __init__(self, aggregator: Aggregator) -> None:
        self.aggregator, self._alone = aggregator, Pool(1)
        self._matrices: dict[tuple[int, int], Matrix] = {}

    def strength(self, matrix: Matrix, honest: int, direction: np.ndarray, seed: int, step: int) -> float:
        """The first `honest` rows are read, and the previous result. The matrix is left as it is."""
        remembers = self.aggregator.rule is centered_clipping  # no other rule's result survives a resume
        points = [*matrix.rows[:honest], direction, matrix.out if remembers else np.zeros_like(direction)]
        if matrix.width > 2 * SAMPLE and self.aggregator.rule in NEEDS:
            sketch, sampled = self._sketch(points, matrix.pool), SAMPLE
        else:
            sketch, sampled = np.array(points), matrix.width
        trial = self._matrix(matrix.count, sketch.shape[1], self._alone)
        trial.rows[:honest], direction, previous = sketch[:honest], sketch[-2], sketch[-1]
        mean = sketch[:honest].mean(axis=0)

        @functools.cache
        def push(strength: float) -> float:
            trial.rows[honest:], trial.out[:] = mean + strength * direction, previous
            self.aggregator(trial, seed, step)
            return float(((trial.out - mean) * direction)[:sampled].sum(dtype=np.float64))

        best, ratio = max(STRENGTHS, key=push), 2.0
        for _ in range(REFINEMENTS):
            ratio = math.sqrt(ratio)
            best = best * ratio if push(best * ratio) > push(best) else max(best, best / ratio, key=push)
        return best

    def _sketch(self, points: list[np.ndarray], pool: Pool) -> np.ndarray:
        count, width = len(points), points[0].size
        rest = self._matrix(count + 1, width, pool)  # its last row stays at the origin
        np.stack(points, out=rest.rows[:count])
        columns = _spread_columns(width)
        sample = rest.rows[:count, columns]
        rest.rows[:, columns] = 0
        return np.hstack([sample, _coordinates(rest.squared_distances())], dtype=np.float32)

    def _matrix(self, count: int, width: int, pool: Pool) -> Matrix:
        if (count, width) not in self._matrices:
            rows = np.zeros((count + 1, width), np.float32)
            self._matrices[count, width] = Matrix(rows[:count], rows[count], pool)
        return self._matrices[count, width]


@functools.cache
def _spread_columns(width: int) -> np.ndarray:
    """One from each of SAMPLE equal runs, at random, since a fixed stride could keep meeting the same channel."""
    bounds = np.arange(SAMPLE + 1) * width // SAMPLE
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])


def _coordinates(squares: np.ndarray) -> np.ndarray:
    """(n, n) for n points and then the origin, given their squared distances: Cholesky's method, with pivoting."""
    np.fill_diagonal(squares, 0)
    gram = (squares[:-1, -1:] + squares[-1, :-1] - squares[:-1, :-1]) / 2
    coordinates, noise = np.zeros_like(gram), 1e-6 * gram.diagonal().max()
    for column in coordinates.T:
        pivot = gram.diagonal().argmax()
        if not gram[pivot, pivot] > noise:
            break
        column[:] = gram[pivot] / math.sqrt(gram[pivot, pivot])
        gram -= column[:, None] * column
    return coordinates
