"""The recomputation policies. Planners propose schedules by their own estimates, and the simulator judges them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorlite.errors import ScheduleError
from tensorlite.recompute.chen import chen_cuts
from tensorlite.recompute.kusumoto import Programme
from tensorlite.recompute.nesting import Line, Nesting
from tensorlite.recompute.orders import Backward, Forget, Forward, Graph, Order, check, parse_orders, split_orders
from tensorlite.recompute.segments import Segment, Trunk, write_orders
from tensorlite.recompute.simulator import simulate

POLICIES = ("none", "all", "eager-forget", "chen", "gt-time", "gt-memory", "auto")
BUDGETS_TRIED = 127  # for Kusumoto's programme, by bisection


def parse_policy(text: str) -> str:
    """The policy in its usual spelling. Raises ScheduleError for what is wrong with it on any graph."""
    name, colon, listed = (piece.strip() for piece in text.partition(":"))
    name = name.lower().replace("_", "-")
    if name == "custom" and colon:
        split_orders(listed)
        return f"custom:{listed}"
    if name not in POLICIES or colon:
        raise ScheduleError(
            f"there is no recomputation policy called {text!r}; choose from {', '.join(POLICIES)} or custom:LIST"
        )
    return name


class Candidate(NamedTuple):
    orders: list[Order]
    peak: int
    extra_work: float


class Scheduler:
    """Schedules one graph, and remembers the part of the work that no budget changes."""

    def __init__(self, graph: Graph, two_phase: bool = False) -> None:
        self.graph, self.two_phase = graph, two_phase
        self.forward: list[Order] = [Forward(op) for op in range(len(graph.tasks))]
        self.backward: list[Order] = [Backward(op) for op, task in enumerate(graph.tasks) if task.differentiates]
        self.backward.reverse()

    def schedule(self, policy: str | None, budget: int | None = None) -> Candidate:
        """The policy's checked schedule within `budget` bytes or, if it has none, its leanest.

        No policy means `auto`, which without a budget recomputes nothing.
        """
        chosen = self.choose(parse_policy(policy or "auto"), budget)
        check(self.graph, chosen.orders, self.two_phase)
        return chosen

    def choose(self, policy: str, budget: int | None) -> Candidate:
        if policy.startswith("custom:"):
            return self.judge(parse_orders(self.graph, policy.removeprefix("custom:"), self.two_phase))
        if policy == "none" or not self.backward:
            return self.none
        if policy in ("all", "eager-forget"):
            return self.judge(self.run_twice(eagerly=policy == "eager-forget"))
        if policy in ("chen", "gt-memory"):
            return self.chen if policy == "chen" else self.gt_memory
        if budget is None:
            return self.gt_time if policy == "gt-time" else self.none
        if self.none.peak <= budget:
            return self.none
        candidates = [self.none, self.gt_time, self.gt_memory]
        if policy == "auto":
            candidates += [self.chen, self.deepest]
        # Only these decide whether a budget is refused, so the least that a refusal names is exactly the least.
        if _leanest(candidates).peak > budget:
            return _leanest(candidates)
        if min(self.gt_time.peak, self.gt_memory.peak) <= budget:
            # The programme counts a segment twice, and so it may be given more than the real budget.
            budgets = np.geomspace(self.least_budget + 1, max(3 * budget, 2 * self.least_budget), BUDGETS_TRIED)
            candidates += self.bisect(self.programme.segments, budgets.tolist(), budget)
        if policy == "auto":
            nesting = Nesting(self.line, 1.5 * budget)
            candidates += self.bisect(nesting.segments, nesting.levels, budget)
        return min((one for one in candidates if one.peak <= budget), key=lambda one: (one.extra_work, one.peak))

    def bisect(self, plan: Callable[..., Segment], allowances: Sequence[float], budget: int) -> Iterator[Candidate]:
        """The schedules met while looking for the largest allowance with which a planner keeps the real budget."""
        while allowances:
            middle = len(allowances) // 2
            yield (candidate := self.realise(plan(allowances[middle])))
            allowances = allowances[middle + 1 :] if candidate.peak <= budget else allowances[:middle]

    def judge(self, orders: list[Order]) -> Candidate:
        return Candidate(orders, *simulate(self.graph, orders)[:2])

    def realise(self, segments: Segment) -> Candidate:
        return self.judge(write_orders(self.trunk, segments))

    def run_twice(self, eagerly: bool) -> list[Order]:
        """Run, forget everything, run again and go backward. `eagerly`, each value goes right after its last use."""
        tasks = self.graph.tasks

        def forgetting(orders: list[Order]) -> Iterator[Order]:
            last_use = {}
            for time, order in enumerate(orders):
                assert not isinstance(order, Forget)
                task = tasks[order.op]
                for value in (*task.inputs, *task.outputs) if isinstance(order, Forward) else task.reads:
                    last_use[value] = time if eagerly else len(orders) - 1
            forgets: list[list[Order]] = [[] for _ in orders]
            for value in self.graph.producer:
                forgets[last_use[value]].append(Forget(value))
            for order, after in zip(orders, forgets, strict=True):
                yield from (order, *after)

        second = self.forward + self.backward
        return [*forgetting(self.forward), *(forgetting(second) if eagerly else second)]

    @cached_property
    def trunk(self) -> Trunk:
        return Trunk(self.graph)

    @cached_property
    def programme(self) -> Programme:
        return Programme(self.trunk)

    @cached_property
    def least_budget(self) -> int:
        return self.programme.least_budget()

    @cached_property
    def line(self) -> Line:
        return Line(self.trunk, self.none.orders)

    @cached_property
    def none(self) -> Candidate:
        return self.judge(self.forward + self.backward)

    @cached_property
    def chen(self) -> Candidate:
        return _leanest([self.none, *map(self.realise, chen_cuts(self.trunk))])

    @cached_property
    def gt_time(self) -> Candidate:
        """The time-centric plan at the least budget that is feasible."""
        return self.realise(self.programme.segments(self.least_budget))

    @cached_property
    def gt_memory(self) -> Candidate:
        return self.realise(self.programme.segments(self.least_budget, most_time=True))

    @cached_property
    def deepest(self) -> Candidate:
        """The nesting that needs the least memory, however often it recomputes."""
        nesting = Nesting(self.line, self.line.enough_memory())
        return self.realise(nesting.segments(nesting.levels[0]))


def _leanest(candidates: Iterable[Candidate]) -> Candidate:
    return min(candidates, key=lambda one: (one.peak, one.extra_work))
