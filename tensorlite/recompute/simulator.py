"""What a schedule costs, in memory and in work, without running it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorlite.recompute.orders import Backward, Forget, Forward, Graph, Order

BACKWARD_COST = 2  # a backward is taken to cost this many forwards

Lifetime = tuple[int, int, int]  # the first and the last order during which a buffer exists, and its bytes


class Simulation(NamedTuple):
    peak: int  # bytes: values, gradients and scratch
    extra_work: float  # the recomputation, as a share of a step without any
    timeline: np.ndarray  # the bytes in use during each order
    work: np.ndarray  # the cost of each order


def simulate(graph: Graph, orders: Sequence[Order]) -> Simulation:
    """Follow a valid schedule, with every buffer released at its last use. The caller copies outputs as they come."""
    timeline = occupancy(len(orders), *columns([*_values(graph, orders), *gradient_lifetimes(graph, orders)]))
    forwards = {Forward: 1, Backward: BACKWARD_COST}
    work = [0 if isinstance(order, Forget) else forwards[type(order)] * graph.tasks[order.op].cost for order in orders]
    step = math.fsum(
        task.cost * times for task in graph.tasks for times in (1, BACKWARD_COST * bool(task.differentiates))
    )
    return Simulation(int(timeline.max(initial=0)), math.fsum(work) / step - 1 if step else 0, timeline, np.array(work))


def columns(triples: Sequence[tuple[int, int, int]]) -> np.ndarray:
    return np.array(triples, np.int64).reshape(-1, 3).T


def occupancy(length: int, first: np.ndarray, last: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The bytes in use at each of `length` moments. A buffer whose `last` comes before its `first` never exists."""
    changes = np.bincount(first, sizes, length + 2) - np.bincount(np.maximum(first, last + 1), sizes, length + 2)
    return changes.cumsum()[:length].astype(np.int64)


def _values(graph: Graph, orders: Sequence[Order]) -> Iterator[Lifetime]:
    """Every copy of a value, and all scratch. Walking backward, the first read that we meet is a copy's last."""
    last_read: dict[int, int] = {}
    for time, order in reversed(list(enumerate(orders))):
        if isinstance(order, Forward):
            task = graph.tasks[order.op]
            for value in task.outputs:
                yield time, last_read.pop(value, time), graph.size(value)
            reads, scratch = task.inputs, task.forward_scratch
        elif isinstance(order, Backward):
            reads, scratch = graph.tasks[order.op].reads, graph.tasks[order.op].backward_scratch
        else:
            continue
        for value in reads:
            last_read.setdefault(value, time)
        if scratch:
            yield time, time, scratch
    for value, time in last_read.items():  # what no op makes is there from the start
        yield 0, time, graph.size(value)


def gradient_lifetimes(graph: Graph, orders: Sequence[Order]) -> Iterator[Lifetime]:
    """A value's contributions are added into the first, in descending order of consumer: an early one waits."""
    when = {order.op: time for time, order in enumerate(orders) if isinstance(order, Backward)}
    arrivals = defaultdict(list, {seed: [min(when.values())] for seed in graph.seeds if when})
    for op in sorted(when, reverse=True):
        for value in graph.tasks[op].differentiates:
            arrivals[value].append(when[op])
    for value, (first, *others) in arrivals.items():
        size = graph.size(value)
        yield first, when.get(graph.producer.get(value, -1), len(orders)), size
        summed = first
        for time in others:
            summed = max(summed, time)
            yield time, summed, size
