"""Segments within segments, for budgets that one recomputation cannot meet.

The ops are taken as a line of blocks. To go backward over the blocks i..j in memory m, either store them all, or run
i..k keeping only what crosses k, go backward over k..j in what memory is left, and then over i..k:

    time[i, j, m] = min over k of  forward(i..k) + time[k, j, m − crossing(k)] + time[i, k, m]

This is Griewank's checkpointing for unequal steps, as in Gruslys et al. (2016) and Beaumont et al. (2019).
"""

from collections.abc import Sequence

import numpy as np

from tensorlite.recompute.orders import Forget, Order
from tensorlite.recompute.segments import Segment, Trunk, joined
from tensorlite.recompute.simulator import simulate

MOST_BLOCKS = 96
LEVELS = 256  # memory is counted in this many steps
MOST_RUNS = 5000  # ops run forward in a step, about: deeper nesting saves little, and takes long to plan and to run


class Line:
    """The trunk as a line of blocks, with the memory that each needs, read off the schedule that keeps everything."""

    def __init__(self, trunk: Trunk, keep_everything: Sequence[Order]) -> None:
        self.trunk = trunk
        in_use = np.zeros(len(trunk.graph.tasks))
        for order, size in zip(keep_everything, simulate(trunk.graph, keep_everything).timeline, strict=True):
            if not isinstance(order, Forget):
                in_use[order.op] = max(in_use[order.op], size)
        count = len(trunk.ops)
        crossing = np.zeros(count + 1)
        for parent, last_reader in dict(trunk.edges).items():
            crossing[parent + 1 : last_reader + 1] += trunk.size[parent]
        stored = np.concatenate([[0], trunk.stored.cumsum()])

        # A long line is cut into stretches of equal bytes, and a block starts at the narrowest place in each. Where
        # several are narrow enough, the first wins, which keeps the blocks even.
        stretch = np.arange(count) if count <= MOST_BLOCKS else stored[:-1] * MOST_BLOCKS // (stored[-1] + 1)
        places = [np.flatnonzero(stretch == index) for index in np.unique(stretch)]
        width = np.maximum(crossing, np.median([crossing[within].min() for within in places]))
        self.cuts = np.array([*(within[width[within].argmin()] for within in places), count])
        self.crossing, self.stored = crossing[self.cuts], stored[self.cuts]
        self.forward = np.concatenate([[0], trunk.cost.cumsum()])[self.cuts]
        self.in_use = np.maximum.reduceat(in_use[trunk.ops], self.cuts[:-1])

    def whole(self, start: int, stop: int) -> float:
        """The memory in which the blocks start..stop go backward with nothing recomputed."""
        return float(self.in_use[start:stop].max() - self.stored[start])

    def enough_memory(self) -> float:
        """An amount that surely has a nesting: enough for any one block, and for a checkpoint at each halving."""
        return float((self.in_use - self.stored[:-1]).max() + np.log2(2 * MOST_BLOCKS) * self.crossing.max())


class Nesting:
    """The fastest nesting for each of LEVELS amounts of memory up to `most`. `levels` are those that have one."""

    def __init__(self, line: Line, most: float) -> None:
        self.line = line
        unit = max(most, 1) / (LEVELS - 1)
        memory = np.arange(LEVELS) * unit
        self.crossing = np.minimum(np.rint(line.crossing / unit), LEVELS).astype(int)
        blocks = len(line.cuts) - 1
        self.split = np.zeros((blocks, blocks + 1, LEVELS), np.uint8)  # k, or 0 to store everything
        time = np.full(self.split.shape, np.inf, np.float32)
        for stop in range(1, blocks + 1):
            after = np.full((stop, LEVELS), np.inf, np.float32)  # [k] = forward(0..k) + time[k, stop, m − crossing(k)]
            for start in reversed(range(stop)):
                best = time[start, stop]
                if stop - start > 1:
                    options = after[start + 1 :] + time[start, start + 1 : stop]
                    self.split[start, stop] = start + 1 + options.argmin(axis=0)
                    best[:] = options.min(axis=0) - line.forward[start]
                fits = memory >= line.whole(start, stop)
                best[fits], self.split[start, stop, fits] = line.forward[stop] - line.forward[start], 0
                shift = self.crossing[start]
                after[start, shift:] = best[: LEVELS - shift] + line.forward[start]
        passes = max(MOST_RUNS / len(line.trunk.ops), 5)
        self.levels: list[int] = np.flatnonzero(time[0, blocks] <= passes * line.forward[-1]).tolist()

    def segments(self, level: int) -> Segment:
        return self._nest(0, len(self.split), level)

    def _nest(self, start: int, stop: int, level: int) -> Segment:
        if split := int(self.split[start, stop, level]):
            return joined([self._nest(start, split, level), self._nest(split, stop, level - self.crossing[split])])
        return Segment(self.line.trunk.ops[self.line.cuts[start] : self.line.cuts[stop]].tolist())
