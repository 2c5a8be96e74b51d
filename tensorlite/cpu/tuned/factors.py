"""A dense layer's weight gradient, kept as its two factors.

For a shard of a few samples, the gradient dyᵀ x (outputs, inputs) is much larger than dy and x, and writing and reading
it costs more than computing it. So a shard's row may hold dyᵀ (outputs, rank), then x (rank, inputs), in its place.
"""

from typing import Any, NamedTuple

from tensorlite.cpu.runtime.kernels import LANES, Floats, advance, helper, kernel
from tensorlite.cpu.tuned.simd import fma, load_like, store_first, zeros

TILE_ROWS = 6  # × 2 registers of sums, and 3 for operands, fill the 16 registers of AVX2
MOST_RANK = 192  # a product this short is summed in one block


class Factors(NamedTuple):
    rank: int
    outputs: int
    inputs: int

    @property
    def worthwhile(self) -> bool:
        """Within one block, the sum below also gives the very bits that summing the products would."""
        return self.rank <= MOST_RANK and 2 * self.rank * (self.outputs + self.inputs) <= self.outputs * self.inputs


Factored = tuple[tuple[int, Factors], ...]  # in order, the columns at which rows hold factors, and their sizes


@helper
def _tile(dy: Floats, x: Floats, out: Floats, sizes: Any, width: int, weight: float, add: bool) -> None:
    """Up to six lines by `width` columns, summed in registers. Lines past the last repeat it, and are not stored."""
    last, rank, inputs = sizes
    d1, d2, d3 = advance(dy, min(1, last) * rank), advance(dy, min(2, last) * rank), advance(dy, min(3, last) * rank)
    d4, d5 = advance(dy, min(4, last) * rank), advance(dy, min(5, last) * rank)
    s0 = s1 = s2 = s3 = s4 = s5 = zero = zeros(2)
    for k in range(rank):
        v = load_like(x, k * inputs, width, zero)
        s0, s1, s2 = fma(dy[k], v, s0), fma(d1[k], v, s1), fma(d2[k], v, s2)
        s3, s4, s5 = fma(d3[k], v, s3), fma(d4[k], v, s4), fma(d5[k], v, s5)
    sums = s0, s1, s2, s3, s4, s5
    for line in range(TILE_ROWS):
        if line <= last:
            before = load_like(out, line * inputs, width, zero) if add else zero
            store_first(out, line * inputs, fma(sums[line], weight, before), width)


@kernel
def weighted_products(
    rows: Floats, count: int, width: int, start: int, stop: int, weights: Floats, out: Floats,
    origin: int, rank: int, outputs: int, inputs: int,
) -> None:  # fmt: skip
    """`rows.weighted_sum`, over whole lines of a gradient whose factors start at column `origin` of each row."""
    end = (stop - origin) // inputs
    for line in range((start - origin) // inputs, end, TILE_ROWS):
        sizes = end - line - 1, rank, inputs
        for i in range(count):
            dy, x = advance(rows, i * width + origin + line * rank), advance(rows, i * width + origin + rank * outputs)
            for j in range(0, inputs, 2 * LANES):
                target = advance(out, origin + line * inputs + j)
                if j + 2 * LANES <= inputs and line + TILE_ROWS <= end:
                    _tile(dy, advance(x, j), target, (TILE_ROWS, rank, inputs), 2 * LANES, weights[i], i > 0)
                else:
                    _tile(dy, advance(x, j), target, sizes, inputs - j, weights[i], i > 0)
