"""Kusumoto, Inoue, Watanabe, Akiba and Koyama (2019): a dynamic programme over chains of lower sets.

A lower set L holds all ancestors of its members. A step from L to L′ makes a segment of L′ − L: it adds some time and
some kept memory, and needs working memory besides what is kept. The paper bounds that by twice the segment's bytes.
Here all three follow the simulator's rules, in `Steps`. Those depend on the order of the ops, so the candidates are the
beginnings of one order: the set k is the trunk's first k ops.
"""

import numpy as np

from tensorlite.recompute.orders import Backward, Forget, Forward
from tensorlite.recompute.segments import Segment, Trunk
from tensorlite.recompute.simulator import columns, gradient_lifetimes, occupancy

MOST_SETS = 1200  # a larger graph offers only the narrowest cut in each stretch of ops
MOST_STATES = 24_000  # shared among the sets; only on a large graph does a set have more than its share
TICKS = 10_000  # the time of a whole forward pass


class Steps:
    """What the simulator would find in each segment of the trunk's n ops, without writing a schedule.

    Op k runs at the moment k, and goes backward at 2n − 1 − k. What a segment reruns, and until when its values live,
    depends only on where it stops. So one timeline serves all segments with the same stop.
    """

    def __init__(self, trunk: Trunk) -> None:
        graph, ops = trunk.graph, trunk.ops.tolist()
        tasks, n = [graph.tasks[op] for op in ops], len(ops)
        self.count, self.ticks = n, np.ceil(TICKS * trunk.cost / (trunk.cost.sum() or 1))
        made = [(value, op, graph.size(value)) for op, task in enumerate(tasks) for value in task.outputs]
        values, self.maker, self.size = columns(made)
        index = {value: at for at, value in enumerate(values.tolist())}
        taken = [(index[value], op) for op, task in enumerate(tasks) for value in task.inputs if value in index]
        self.taken, self.taker = np.array(taken, np.int64).reshape(-1, 2).T
        self.forward_scratch, self.backward_scratch, self.differentiates = columns(
            [(task.forward_scratch, task.backward_scratch, bool(task.differentiates)) for task in tasks]
        )

        self.reader = np.full(len(made), n)  # for each value, the first op whose backward reads it, and so the last to
        for op in np.flatnonzero(self.differentiates)[::-1].tolist():
            self.reader[[index[value] for value in tasks[op].reads if value in index]] = op
        reach = np.arange(n)  # an op's last consumer: any cut up to there keeps the op's outputs
        np.maximum.at(reach, self.maker[self.taken], self.taker)
        self.reach = reach[self.maker]
        self.rerun_from = np.full(n, n + 1)  # the least stop with which an op's segment reruns it
        self.rerun_from[self.maker[self.reader < n]] = self.reach[self.reader < n] + 1
        for parent, child in reversed(trunk.edges):
            self.rerun_from[parent] = min(self.rerun_from[parent], max(reach[parent] + 1, self.rerun_from[child]))
        self.used_from = self.reader + 1  # the least stop with which a rerun or a backward reads a value
        np.minimum.at(self.used_from, self.taken, self.rerun_from[self.taker])
        self.stored = np.bincount(self.reader + 1, self.size, n + 2).cumsum()  # what the first k backwards read

        back = [Backward(op) if graph.tasks[op].differentiates else Forget(op) for op in reversed(ops)]  # one for each
        first, last, sizes = columns([*gradient_lifetimes(graph, [*map(Forward, ops), *back])])
        self.gradients = occupancy(2 * n, first, last, sizes)
        self.waiting = occupancy(2 * n, first + 1, last, sizes)  # those that are there already

    def reruns(self, stop: int) -> np.ndarray:
        """For each start, the time that the segment takes to rerun."""
        ticks = self.ticks * (self.rerun_from <= stop) * (stop < self.count)
        return np.append(ticks[::-1].cumsum()[::-1], 0)

    def keeps(self, stop: int) -> np.ndarray:
        """For each start, the checkpoints that the segment is the first to use, which stay while later ones run."""
        sizes = self.size * (self.used_from <= stop)
        own = occupancy(self.count + 1, 0 * self.maker, self.maker, sizes * (self.reach >= stop))
        return own + occupancy(self.count + 1, self.maker + 1, np.minimum(self.reach, self.used_from - 1), sizes)

    def going_back(self, stop: int) -> np.ndarray:
        """For each start before `stop`, the peak of the segment's rerun and backward, less what earlier ones keep."""
        n = self.count
        runs = (self.rerun_from <= stop) | (stop == n)  # the last segment runs only once, and so all of it
        first = np.where(runs[self.maker], self.maker, 0)
        last = np.where(self.reader < stop, 2 * n - 1 - self.reader, self._last_taken(runs))
        values = occupancy(2 * n, first, last, self.size)
        forward = runs * (values[:n] + self.forward_scratch + self.waiting[2 * n - stop])
        backward = self.differentiates * ((values + self.gradients)[: n - 1 : -1] + self.backward_scratch)
        peaks = np.maximum.accumulate(np.maximum(forward, backward)[:stop][::-1])[::-1]
        return np.maximum(peaks - self.stored[:stop], 0)

    def first_run(self, start: int) -> np.ndarray:
        """For each stop after `start`, the same for the segment's first run, which stores nothing."""
        used = self.used_from <= self.count
        last = np.where(used, self.reach, self._last_taken(np.ones(self.count, bool)))
        last[used & (self.maker < start) & (self.reach >= start)] = self.count
        values = occupancy(self.count, self.maker, last, self.size * (self.used_from > start))
        return np.maximum.accumulate((values + self.forward_scratch)[start:])

    def _last_taken(self, runs: np.ndarray) -> np.ndarray:
        """For each value, the last of the ops that run to make it or take it; -1 if there is none."""
        last = np.where(runs[self.maker], self.maker, -1)
        np.maximum.at(last, self.taken, np.where(runs[self.taker], self.taker, -1))
        return last


class Programme:
    """The candidate sets from none to all, and the matrices [to, from] of what each step between them takes."""

    def __init__(self, trunk: Trunk) -> None:
        self.trunk, steps, count = trunk, Steps(trunk), len(trunk.ops)
        crossing = occupancy(count, steps.maker + 1, steps.reach, steps.size)
        stretches = np.array_split(np.arange(count), min(count, MOST_SETS))
        cuts = np.array([*(within[crossing[within].argmin()] for within in stretches), count])
        self.sets = np.arange(count) < cuts[:, None]
        self.time = np.array([steps.reruns(stop)[cuts] for stop in cuts], np.int64)
        self.kept = np.array([steps.keeps(stop)[cuts] for stop in cuts])
        self.working = np.full(self.kept.shape, np.inf)
        for at, stop in enumerate(cuts[1:], 1):
            self.working[at, :at] = steps.going_back(stop)[cuts[:at]]
        for at, start in enumerate(cuts[:-1]):
            later = self.working[at + 1 : -1, at]
            np.maximum(later, steps.first_run(start)[cuts[at + 1 : -1] - start - 1], out=later)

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
