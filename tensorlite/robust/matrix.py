"""A matrix of gradients with the passes that aggregation rules are made of, each spread over a pool."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorlite.cpu.runtime.kernels import Call, Kernel
from tensorlite.cpu.runtime.pool import Jobs, Pool
from tensorlite.cpu.tuned import rows as kernels
from tensorlite.cpu.tuned.factors import TILE_ROWS, Factored, weighted_products

CHUNK = 4096  # columns in a piece of work; fixed, so that no sum depends on the number of threads
Sequel = Callable[[int, int], list[Call]]


class Matrix:
    """`rows` (count, width) and the vector `out` (width,) that they are reduced to, both C-contiguous. A lone row that
    is only summed may be `out` itself.

    A pass is bound to these arrays when it is first used, so they must be refilled in place. It is cut into
    `jobs_each` jobs a worker: more let a slow core take less, and fewer are quicker to bind.
    """

    def __init__(self, rows: np.ndarray, out: np.ndarray, pool: Pool, jobs_each: int = 4) -> None:
        self.rows, self.out, self.pool, self.jobs_each = rows, out, pool, jobs_each
        self.count, self.width = rows.shape
        self.weights = np.zeros(self.count, rows.dtype)
        self.chunks = [(start, min(start + CHUNK, self.width)) for start in range(0, self.width, CHUNK)]
        self._kept: dict[Hashable, Any] = {}

    def weighted_sum(self, weights: np.ndarray, then: Sequel | None = None, factored: Factored = ()) -> None:
        """out = weights @ rows. `then(start, stop)` adds calls that use each piece of it while it is in the cache."""
        self.weights[:] = weights
        self._run(("sum", then, factored), lambda: self._summing(then, factored))

    def mean_of(self, chosen: np.ndarray) -> None:
        self.weighted_sum(np.bincount(chosen, minlength=self.count) / len(chosen))

    def finite_mean(self) -> None:
        self.spread("finite", lambda c: [self._bind(kernels.finite_mean, c, self._scratch(c), self.out)])

    def middle_mean(self, trim: int) -> None:
        """By column, the mean of the finite entries without `trim` at each end, less one for each that is not finite.

        A `trim` of `count` leaves their median.
        """
        self._sorted_pass(kernels.middle_mean, range(self.count), trim)

    def nearest_mean(self, chosen: Sequence[int], keep: int) -> None:
        """By column of the `chosen` rows, the mean of the `keep` entries nearest their median."""
        self._sorted_pass(kernels.nearest_mean, chosen, keep)

    def squared_distances(self) -> np.ndarray:
        """Between all rows, (count, count), with inf for NaN and on the diagonal."""
        parts = self._array("pairs", (len(self.chunks), self.count, self.count), np.float64)
        self.spread("measure pairs", lambda c: [self._bind(kernels.pair_distances, c, parts[c])])
        lower = parts.sum(axis=0)
        squares = np.fmin(lower + lower.T, np.inf)
        np.fill_diagonal(squares, np.inf)
        return squares

    def distances_to_out(self, weights: np.ndarray | None = None) -> np.ndarray:
        """From each row to `out`, with inf for NaN. With `weights`, the same pass first sets out = weights @ rows."""
        return self._distances("out", self.out, weights)

    def lengths(self) -> np.ndarray:
        """Of the rows, with inf for NaN."""
        return self._distances("origin", self._keep("origin", lambda: np.zeros_like(self.out)))

    def _distances(self, name: str, point: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        parts, summing = self._array("point", (len(self.chunks), self.count), np.float64), weights is not None
        self.weights[:] = weights if summing else 0

        def calls(c: int) -> list[Call]:
            measure = self._bind(kernels.point_distances, c, point, parts[c])
            return [self._bind(kernels.weighted_sum, c, self.weights, point), measure] if summing else [measure]

        self.spread(("measure to", name, summing), calls)
        return np.sqrt(np.fmin(parts.sum(axis=0), np.inf))

    def blend_momenta(self, momenta: np.ndarray, beta: float) -> None:
        """Replace each row by its running mean, which is kept in `momenta`: the same array at every call."""
        self.spread(("momenta", beta), lambda c: [self._bind(kernels.blend_momenta, c, momenta, beta)])

    def mixed(self, keep: int) -> "Matrix":
        """A matrix in which each row is the mean of its `keep` nearest, itself included."""
        squares, weights = self.squared_distances(), np.zeros((self.count, self.count))
        np.fill_diagonal(squares, -1)
        np.put_along_axis(weights, np.argsort(squares, kind="stable")[:, :keep], 1 / keep, axis=1)
        return self.combined(weights)

    def combined(self, weights: np.ndarray) -> "Matrix":
        """The matrix weights @ rows, of `count` rows at most and with the same `out`. The next call overwrites it."""
        count, kept = len(weights), self._array("combining", (self.count, self.count), self.rows.dtype)
        rows = self._array("combined", self.rows.shape, self.rows.dtype)[:count]
        kept[:count] = weights
        self.spread(
            ("combine", count), lambda c: [self._bind(kernels.weighted_sum, c, kept[i], rows[i]) for i in range(count)]
        )
        return self._keep(("combined", count), lambda: Matrix(rows, self.out, self.pool, self.jobs_each))

    def spread(self, name: Hashable, calls: Callable[[int], list[Call]]) -> None:
        """Run `calls(c)` for each chunk c. They are bound once, and found again by `name`."""
        self._run(name, lambda: map(calls, range(len(self.chunks))))

    def _run(self, name: Hashable, pieces: Callable[[], Iterable[list[Call]]]) -> None:
        def bind() -> Jobs:
            calls = list(pieces())
            count = min(self.jobs_each * self.pool.size, len(calls))
            shares = (calls[i * len(calls) // count : (i + 1) * len(calls) // count] for i in range(count))
            return Jobs(self.pool, map(itertools.chain.from_iterable, shares))

        self.pool.run(self._keep(name, bind), "reducing and updating")

    def _summing(self, then: Sequel | None, factored: Factored) -> Iterator[list[Call]]:
        """Each column's sum is its own, so these pieces need not be the chunks."""

        def pieces(kernel: Kernel, first: int, last: int, size: int, *more: int) -> Iterator[list[Call]]:
            for start in range(first, last, size):
                columns = start, min(start + size, last)
                call = self._bind(kernel, columns, self.weights, self.out, *more)
                yield [call, *(then(*columns) if then else ())]

        if np.may_share_memory(self.rows, self.out):  # the only row is its own sum
            size = CHUNK * -(-self.width // (CHUNK * 64))
            yield from (then(start, min(start + size, self.width)) for start in range(0, self.width, size) if then)
            return
        done = 0
        for origin, factors in factored:
            yield from pieces(kernels.weighted_sum, done, origin, CHUNK)
            done, tile = origin + factors.outputs * factors.inputs, TILE_ROWS * factors.inputs
            yield from pieces(weighted_products, origin, done, max(1, CHUNK // tile) * tile, origin, *factors)
        yield from pieces(kernels.weighted_sum, done, self.width, CHUNK)

    def _sorted_pass(self, kernel: Kernel, chosen: Sequence[int], number: int) -> None:
        count = len(chosen)
        pairs = kernels.sorting_network(count)
        order = self._keep(("order", count), lambda: np.append(np.full(count + 1, len(pairs), np.int64), pairs))
        order[:count] = chosen
        self.spread(
            (kernel, count, number),
            lambda c: [self._bind(kernel, c, number, order, self._scratch(c), self.out, count=count)],
        )

    def _bind(self, kernel: Kernel, chunk: int | tuple[int, int], *arguments: Any, count: int = 0) -> Call:
        """`chunk` is a chunk's number, or any (start, stop)."""
        columns = self.chunks[chunk] if isinstance(chunk, int) else chunk
        kernel = kernel if self.rows.dtype == np.float32 else kernels.in_doubles(kernel)
        return kernel.bind(self.rows, count or self.count, self.width, *columns, *arguments)

    def _scratch(self, c: int) -> np.ndarray:
        size = (self.count + kernels.SPARE_ROWS) * kernels.TILE
        padded = self._array(("scratch", c), (size + 16,), self.rows.dtype)
        return padded[-padded.ctypes.data % 64 // padded.itemsize :]  # starting on a cache line

    def _array(self, name: Hashable, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return self._keep(name, lambda: np.empty(shape, dtype))

    def _keep(self, name: Hashable, make: Callable[[], Any]) -> Any:
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]
