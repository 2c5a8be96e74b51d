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
BUDGETS_TRIED = 63  # for Kusumoto's programme, by bisection, if its first answer does not fit
OPS_MEASURED = 1200  # in all finalists together, as measuring one takes several times longer than planning it
MOST_SAVED = 1.5  # a schedule whose simulated peak is this many times another's, or a limit, is not worth measuring
SLACK = 1.05  # without a budget, gt-time gives up this much memory for less work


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
    """Schedules one graph, and remembers the part of the work that no budget changes.

    `measure` gives the bytes that a schedule takes once compiled. Views and merged loops save some of the simulator's,
    and packing wastes some, so it has the last word: on what fits a budget, and on which of a few finalists is leanest.
    """

    def __init__(
        self, graph: Graph, two_phase: bool = False, measure: Callable[[list[Order]], int] | None = None
    ) -> None:
        self.graph, self.two_phase, self.measure = graph, two_phase, measure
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
        if policy == "chen":
            return self.chen
        if policy == "gt-memory":
            return self.fastest(self.finalists(policy), 0)
        if budget is not None:
            return self.meet(policy, budget)
        if policy == "auto":
            return self.none
        finalists = self.finalists(policy)
        limit = SLACK * min(map(self.size, finalists))
        return self.fastest(finalists, min(limit, self.size(self.chen)) if self.chen in finalists else limit)

    def meet(self, policy: str, budget: int) -> Candidate:
        """Packing can need more than the simulated peak, so tighten the planners' allowance until a schedule fits."""
        allowance = budget
        while best := min(self.proposals(policy, allowance), key=_work, default=None):
            if (excess := self.size(best) - budget) <= 0:
                return self.fastest([best, self.none, *self.finalists(policy)], budget) if best.extra_work else best
            allowance = best.peak - excess
        # Only these decide whether a budget is refused, so the least that a refusal names is exactly the least.
        return self.fastest(self.finalists(policy), budget)

    def proposals(self, policy: str, allowance: int) -> list[Candidate]:
        """Schedules whose simulated peak is within the allowance."""
        if self.none.peak <= allowance:
            return [self.none]
        candidates = self.finalists(policy)
        if _leanest(candidates).peak > allowance:
            return []
        if self.least_budget <= allowance:
            candidates.append(self.realise(self.programme.segments(allowance)))
            if candidates[-1].peak > allowance:  # the programme does not see the ops off the trunk
                budgets = np.linspace(self.least_budget, allowance, BUDGETS_TRIED).tolist()
                candidates += self.bisect(self.programme.segments, budgets, allowance)
        if policy == "auto":
            nesting = Nesting(self.line, 1.5 * allowance)
            candidates += self.bisect(nesting.segments, nesting.levels, allowance)
        return [one for one in (*candidates, self.gt_time, self.chen) if one.peak <= allowance]

    def finalists(self, policy: str) -> list[Candidate]:
        """The schedules that may prove the leanest, as many as there is time to measure."""
        likeliest_first = [self.gt_time, self.chen, self.gt_memory, self.looser, self.none]
        nested, room = [self.deepest] if policy == "auto" else [], OPS_MEASURED // len(self.graph.tasks)
        leanest = _leanest(likeliest_first + nested)
        if room < 2:
            return [leanest]
        return [one for one in likeliest_first[:room] + nested if one.peak <= MOST_SAVED * leanest.peak] or [leanest]

    def fastest(self, candidates: Sequence[Candidate], limit: float) -> Candidate:
        """The one with the least work among those whose size is within the limit or, failing that, the smallest."""
        ordered = sorted(candidates, key=_work)
        fitting = (one for one in ordered if one.peak <= MOST_SAVED * limit and self.size(one) <= limit)
        return next(fitting, None) or min(ordered, key=self.size)

    def size(self, candidate: Candidate) -> int:
        return self.measure(candidate.orders) if self.measure else candidate.peak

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
        """The memory-centric one. It keeps less away from its peak, which leaves more room for packing."""
        return self.realise(self.programme.segments(self.least_budget, most_time=True))

    @cached_property
    def looser(self) -> Candidate:
        return self.realise(self.programme.segments(SLACK * self.least_budget))

    @cached_property
    def deepest(self) -> Candidate:
        """The nesting that needs the least memory, however often it recomputes."""
        nesting = Nesting(self.line, self.line.enough_memory())
        return self.realise(nesting.segments(nesting.levels[0]))


def _leanest(candidates: Iterable[Candidate]) -> Candidate:
    return min(candidates, key=lambda one: (one.peak, one.extra_work))


def _work(candidate: Candidate) -> tuple[float, int]:
    return candidate.extra_work, candidate.peak
