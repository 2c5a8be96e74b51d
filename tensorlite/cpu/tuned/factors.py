"""A dense layer's weight gradient, kept as its two factors.

For a shard of a few samples, the gradient dyᵀ x (outputs, inputs) is much larger than dy and x, and writing and reading
it costs more than computing it. So a shard's row may hold dyᵀ (outputs, rank), then x (rank, inputs), in its place.
"""

from typing import NamedTuple

from tensorlite.cpu.runtime.kernels import Floats, advance, kernel
from tensorlite.cpu.tuned.matrices import DEPTH_BLOCK, multiply


class Factors(NamedTuple):
    rank: int
    outputs: int
    inputs: int

    @property
    def worthwhile(self) -> bool:
        """Within one depth block, the sum below also gives the very bits that summing the products would."""
        return self.rank <= DEPTH_BLOCK and 2 * self.rank * (self.outputs + self.inputs) <= self.outputs * self.inputs


Factored = tuple[tuple[int, Factors], ...]  # in order, the columns at which rows hold factors, and their sizes


@kernel
def weighted_products(
    rows: Floats, count: int, width: int, start: int, stop: int, weights: Floats, out: Floats,
    origin: int, rank: int, outputs: int, inputs: int,
) -> None:  # fmt: skip
    """`aggregation.weighted_sum`, over whole lines of a gradient whose factors start at column `origin` of each row."""
    first, lines = (start - origin) // inputs, (stop - start) // inputs
    for i in range(count):
        dy = advance(rows, i * width + origin)
        left, x = (advance(dy, first * rank), rank, 1), advance(dy, rank * outputs)
        multiply(left, x, inputs, advance(out, start), inputs, lines, inputs, rank, i > 0, weights[i])
