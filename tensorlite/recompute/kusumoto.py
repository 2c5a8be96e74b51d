"""Kusumoto, Inoue, Watanabe, Akiba and Koyama (2019): a dynamic programme over chains of lower sets.

A lower set L holds all ancestors of its members, and its boundary ∂L is the members read from outside. A step from L
to L′, with V = L′ − L, adds the time T(V − ∂L′) and the kept memory M(∂L′ − L). It needs, besides what is kept,
2·M(V) + M(S) + M(R), where S is the consumers of L′ outside it and R their other inputs outside L′.
"""

import numpy as np

from tensorlite.recompute.segments import Segment, Trunk

MOST_SETS = 1200  # a larger graph offers only every k-th op as a candidate
MOST_STATES = 24_000  # shared among the sets; only on a large graph does a set have more than its share
HEAVIEST = 10  # the time T of the costliest op


class Programme:
    """The candidate sets from none to all, and the matrices [to, from] of what each step between them takes."""

    def __init__(self, trunk: Trunk) -> None:
        self.trunk = trunk
        count = len(trunk.ops)
        heads = np.arange(count)[:: -(-count // MOST_SETS)]
        heads = heads[~trunk.lower_sets[heads].all(axis=1)]
        self.sets = sets = np.vstack([np.zeros(count, bool), trunk.lower_sets[heads], np.ones(count, bool)])
        self.times = np.maximum(np.rint(HEAVIEST * trunk.cost / (trunk.cost.max() or 1)), 1)

        contains = np.tri(len(sets), k=-1, dtype=bool)
        contains[:, 1:-1] &= sets[:, heads]
        boundaries, outside = trunk.boundaries(sets), (~sets.T).astype(np.float64)
        memory, time = sets @ trunk.size, sets @ self.times
        self.kept = (boundaries * trunk.size) @ outside
        self.time = (time[:, None] - time - (boundaries * self.times) @ outside).astype(np.int64)
        self.working = np.where(contains, 2 * (memory[:, None] - memory) + self._fringes()[:, None], np.inf)

    def _fringes(self) -> np.ndarray:
        """M(S) + M(R) for each set."""
        inside = np.ascontiguousarray(self.sets.T)
        consumers, inputs = np.zeros_like(inside), np.zeros_like(inside)
        for parent, child in self.trunk.edges:
            consumers[child] |= inside[parent] & ~inside[child]
        for parent, child in self.trunk.edges:
            inputs[parent] |= consumers[child] & ~inside[parent]
        return self.trunk.size @ consumers + self.trunk.size @ inputs

    def least_budget(self) -> int:
        """The least budget, by the programme's own measure, that some chain fits in."""
        # needed[L] is what the best chain from L to the end needs besides what was kept up to L.
        needed = np.zeros(len(self.sets))
        for start in reversed(range(len(self.sets) - 1)):
            needed[start] = np.maximum(self.working[:, start], self.kept[:, start] + needed).min()
        return int(needed[0])

    def solve(self, budget: float, most_time: bool = False) -> list[int]:
        """The sets of the chain with the least (or the most) time within a budget of at least `least_budget()`."""
        share = max(MOST_STATES // len(self.sets), 3)
        sign = -1 if most_time else 1
        # A state is a set, a total time, the least memory kept on the way to both, and the state before.
        where, time, before = np.zeros((3, share * len(self.sets)), np.int64)
        kept = np.zeros(len(where))
        count = 1
        for target in range(1, len(self.sets)):
            sources = np.flatnonzero(kept[:count] + self.working[target][where[:count]] <= budget)
            times = time[sources] + sign * self.time[target][where[sources]]
            memories = kept[sources] + self.kept[target][where[sources]]
            best = _frontier(times, memories, share)
            new = slice(count, count + len(best))
            where[new], time[new], kept[new], before[new] = target, times[best], memories[best], sources[best]
            count = new.stop
        chain, state = [], new.start
        while state:
            chain.append(int(where[state]))
            state = before[state]
        return chain[::-1]

    def segments(self, budget: float, most_time: bool = False) -> Segment:
        return self.trunk.between(self.sets[self.solve(budget, most_time)])


def _frontier(times: np.ndarray, memories: np.ndarray, limit: int) -> np.ndarray:
    """The indices, by rising time, of the pairs that no other beats in both; thinned to `limit`, keeping both ends."""
    if not len(times):
        return times
    slots = times - times.min()
    least = np.full(slots.max() + 2, np.inf)
    np.minimum.at(least, slots + 1, memories)
    holder = np.empty(len(least), np.int64)
    holders = np.flatnonzero(memories == least[slots + 1])
    holder[slots[holders]] = holders
    best = holder[np.flatnonzero(least[1:] < np.minimum.accumulate(least)[:-1])]
    if len(best) <= limit:
        return best
    # Of each stretch of the frontier, keep the pair that lies farthest below the stretch's chord.
    edges = np.arange(limit - 1) * (len(best) - 1) // (limit - 2)
    times, memories = times[best], memories[best]
    above = memories - np.interp(times, times[edges], memories[edges])
    stretch = np.repeat(np.arange(limit - 2), np.diff(edges))
    return best[np.unique([0, *np.lexsort((above[:-1], stretch))[edges[:-1]].tolist(), len(best) - 1])]
