"""What the planners share: each cuts the ops into segments, and `write_orders` makes a schedule of those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorlite.recompute.orders import Backward, Forget, Forward, Graph, Order


@dataclass(frozen=True)
class Segment:
    """Ops that go backward together. With `parts`, it is itself run part by part, keeping only what joins them."""

    ops: Sequence[int]
    parts: Sequence["Segment"] = ()


def joined(parts: Sequence[Segment]) -> Segment:
    return Segment([op for part in parts for op in part.ops], parts)


class Trunk:
    """The ops that a backward depends on: the only ones that a planner has to place.

    The others, such as updates of running statistics, run once, right after their inputs. Arrays here are indexed by
    position in `ops`.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        needed: set[int] = set()
        for op in reversed(range(len(graph.tasks))):
            if graph.tasks[op].differentiates or op in needed:
                needed |= {op, *graph.parents[op]}
        self.ops = np.array(sorted(needed), np.int64)
        position = {op: index for index, op in enumerate(sorted(needed))}
        self.edges = [(position[parent], position[op]) for op in position for parent in graph.parents[op]]

        tasks = [graph.tasks[op] for op in position]
        read = {value for task in tasks if task.differentiates for value in task.reads}
        self.cost = np.array([task.cost for task in tasks], np.float64)
        self.size = np.array([sum(map(graph.size, task.outputs)) for task in tasks], np.int64)
        self.stored = np.array([sum(map(graph.size, read.intersection(task.outputs))) for task in tasks], np.int64)

    @cached_property
    def lower_sets(self) -> np.ndarray:
        """(n, n) booleans: row i is op i with all its ancestors."""
        members = np.eye(len(self.ops), dtype=bool)
        for parent, child in self.edges:
            members[child] |= members[parent]
        return members

    def boundaries(self, sets: np.ndarray) -> np.ndarray:
        """For each row of `sets`, the members that an op outside it reads."""
        outside = np.ascontiguousarray(~sets.T)
        read = np.zeros_like(outside)
        for parent, child in self.edges:
            read[parent] |= outside[child]
        return read.T & sets

    def between(self, chain: Iterable[np.ndarray]) -> Segment:
        """The segments that lie between growing lower sets, and after the last of them."""
        depth = sum(chain, np.zeros(len(self.ops), np.int64))  # how many of the sets hold each op
        return joined([Segment(self.ops[depth == level].tolist()) for level in np.unique(depth)[::-1]])


def write_orders(trunk: Trunk, whole: Segment) -> list[Order]:
    """Run forward keeping what later segments read, then rerun each segment but the last before its backward."""
    writer = _Writer(trunk)
    writer.reverse(whole)
    return writer.orders


class _Writer:
    """Writes orders on demand, so an op is rerun only if something reads it. An op's outputs stay or go together."""

    def __init__(self, trunk: Trunk) -> None:
        self.graph = graph = trunk.graph
        self.orders: list[Order] = []
        self.staged: set[int] = set()
        self.ran: set[int] = set()
        self.aside = set(range(len(graph.tasks))) - set(trunk.ops.tolist())
        self.run_aside(sorted(self.aside))

    def reverse(self, segment: Segment) -> None:
        """Take a segment backward, given what it reads from earlier ones."""
        graph = self.graph
        if not segment.parts:
            backward = [op for op in reversed(segment.ops) if graph.tasks[op].differentiates]
            reads = (value for op in backward for value in graph.tasks[op].reads)
            self.stage({graph.producer[value] for value in reads if value in graph.producer}, segment)
            self.orders += map(Backward, backward)
            return
        later = set(segment.ops)
        for part in segment.parts[:-1]:
            later.difference_update(part.ops)
            kept = {op for op in part.ops if not later.isdisjoint(graph.consumers[op])}
            self.stage(kept, part)
            for op in part.ops:
                if op in self.staged and op not in kept and self.ran.issuperset(graph.consumers[op]):
                    self.staged.remove(op)
                    self.orders += map(Forget, graph.tasks[op].outputs)
        for part in reversed(segment.parts):
            self.reverse(part)

    def stage(self, wanted: set[int], segment: Segment) -> None:
        """Stage the wanted ops, and run those of the segment that have never run."""
        missing = (wanted - self.staged) | (set(segment.ops) - self.ran)
        stack = list(missing)
        while stack:
            for parent in self.graph.parents[stack.pop()]:
                if parent not in self.staged and parent not in missing:
                    missing.add(parent)
                    stack.append(parent)
        for op in sorted(missing):
            first = op not in self.ran
            self.run(op)
            if first:
                self.run_aside(self.graph.consumers[op])

    def run_aside(self, candidates: Sequence[int]) -> None:
        """Run the ops off the trunk whose inputs have just become complete, and those that they complete in turn."""
        queue = list(candidates)
        for op in queue:
            if op in self.aside and op not in self.ran and self.graph.parents[op] <= self.ran:
                self.run(op)
                queue += self.graph.consumers[op]

    def run(self, op: int) -> None:
        self.orders.append(Forward(op))
        self.staged.add(op)
        self.ran.add(op)
