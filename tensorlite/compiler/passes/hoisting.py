"""Work on the weights alone, such as transforming filters, is the same for every shard. Once a step will do."""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise

from tensorlite.compiler.passes.fusion import Row
from tensorlite.compiler.tracing.code import Native
from tensorlite.cpu.runtime.arena import TAIL, aligned
from tensorlite.cpu.runtime.callbacks import Callback
from tensorlite.cpu.runtime.kernels import Place

BEFOREHAND = -1  # the phase of the rows that were hoisted
MOST_BYTES = 256 << 20  # of their results, which all stay


def hoist(rows: list[Row], steady: Collection[int], memory: int) -> int:
    """Mark the rows that read only the `steady` memories, and move their results to `memory`. Return its size."""
    writers, size = Counter(buffer for row in rows for buffer in row.writes), 0
    for row in rows:
        homes = [buffer.home for buffer in row.reads - row.writes]
        is_steady = homes and all(isinstance(home, Place) and home.memory in (*steady, memory) for home in homes)
        is_python = isinstance(row.instruction, Native) and isinstance(row.instruction.function, Callback)
        alone = all(buffer.home is None and writers[buffer] == 1 for buffer in row.writes)
        if is_steady and alone and not is_python and size + sum(buffer.size for buffer in row.writes) <= MOST_BYTES:
            row.phase = BEFOREHAND
            for buffer in sorted(row.writes, key=lambda buffer: buffer.serial):
                buffer.home, size = Place(memory, size), size + aligned(buffer.size)
    for row, following in pairwise(rows):  # a step's first row carries its count of work, which is each shard's
        if row.phase == BEFOREHAND and set(row.names) & set(following.names):
            row.multiply_adds, following.multiply_adds = 0, following.multiply_adds + row.multiply_adds
    return size + TAIL
