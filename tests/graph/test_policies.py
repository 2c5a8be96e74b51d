import itertools
from collections import Counter

import numpy as np
import pytest

from tensorlite.recompute.chen import articulation_points
from tensorlite.recompute.kusumoto import Programme
from tensorlite.recompute.orders import Backward, Forget, Forward, Graph, Task, parse_orders
from tensorlite.recompute.policies import POLICIES, Scheduler
from tensorlite.recompute.segments import Trunk
from tests.graph.task_graphs import ACTIVATION, layered, random_graph, schedule, tanh_chain


def runs(orders):
    return Counter(order.op for order in orders if isinstance(order, Forward))


@pytest.fixture(scope="module")
def deep():
    return Scheduler(layered(200))


def test_all_and_eager_forget_run_everything_twice():
    graph = tanh_chain(2)
    assert schedule(graph, "all") == parse_orders(graph, "CF0,CF1,FFt0,FFo0,CF0,CF1,CB1,CB0")
    assert schedule(graph, "eager-forget") == parse_orders(graph, "CF0,CF1,FFt0,FFo0,CF0,CF1,CB1,FFo0,CB0,FFt0")
    assert schedule(tanh_chain(3), "eager-forget")[:4] == [Forward(0), Forward(1), Forget(1), Forward(2)]


@pytest.mark.parametrize("seed", range(25))
def test_every_policy_meets_exactly_the_least_budget_that_it_names(seed):
    graph = random_graph(seed, length=1 + seed)
    scheduler = Scheduler(graph, two_phase=True)
    least = {policy: scheduler.schedule(policy, 0).peak for policy in POLICIES}
    assert least["auto"] == min(least.values())
    for policy, budget in least.items():
        assert scheduler.schedule(policy, budget).peak <= budget
        assert scheduler.schedule(policy, budget - 1).peak == budget


@pytest.mark.parametrize("seed", range(8))
def test_auto_is_as_fast_as_any_policy_that_fits(seed):
    graph = random_graph(seed, length=30, reach=2, plain=True)
    scheduler = Scheduler(graph)
    for policy in ("none", "chen", "gt-time", "gt-memory"):
        other = scheduler.schedule(policy)
        auto = scheduler.schedule(None, other.peak)
        assert auto.peak <= other.peak
        assert auto.extra_work <= other.extra_work


def test_a_graph_without_a_backward_has_nothing_to_recompute():
    graph = Graph([Task("tanh", (0,), (1,))], {0: 8, 1: 8}, (0,), (1,))
    assert all(schedule(graph, policy, 16) == [Forward(0)] for policy in POLICIES)
    assert schedule(Graph([], {0: 8}, (0,), (0,)), "auto", 8) == []


def test_chen_trains_200_layers_in_300_megabytes_with_one_more_forward_pass(deep):
    orders, peak, _ = deep.schedule("chen")
    assert deep.schedule("none").peak > 400 * ACTIVATION
    assert peak < 300e6
    assert max(runs(orders).values()) == 2


def test_auto_recomputes_more_than_once_when_it_must_but_updates_statistics_once(deep):
    orders, peak, extra_work = deep.schedule("auto", 150_000_000)
    assert peak <= 150e6
    assert extra_work < 0.5
    assert max(runs(orders).values()) > 2
    assert {count for op, count in runs(orders).items() if deep.graph.tasks[op].name == "running"} == {1}


def test_with_room_for_half_gt_time_recomputes_the_cheap_half(deep):
    again = runs(deep.schedule("gt-time", 230 * ACTIVATION).orders)
    names = Counter(deep.graph.tasks[op].name for op, count in again.items() if count > 1)
    assert names["conv"] < 10 < 150 < names["norm"]


def test_chen_cuts_between_residual_blocks_and_not_inside_them():
    graph = layered(6, skip=True)
    trunk = Trunk(graph)
    later = [op for op in trunk.ops[articulation_points(trunk)] if op > 5]  # the first skip starts at no op
    assert [graph.tasks[op].name for op in later] == ["add"] * 3


def test_a_backward_follows_its_own_segments_rerun():
    orders = schedule(tanh_chain(16), "chen")
    first_backward = next(time for time, order in enumerate(orders) if isinstance(order, Backward))
    assert list(runs(orders[:first_backward]).values()) == [1] * 16
    assert runs(orders)[15] == 1 < runs(orders)[0]


def chains_by_brute_force(graph):
    """(time, memory needed) of every chain of candidate lower sets, straight from the definitions."""
    ops = frozenset(range(len(graph.tasks)))
    lower = []
    for op in sorted(ops):
        lower.append(frozenset({op}).union(*(lower[parent] for parent in graph.parents[op])))
    heaviest = max(task.cost for task in graph.tasks)

    def memory(some):
        return sum(graph.sizes[graph.tasks[op].outputs[0]] for op in some)

    def measure(chain):
        time = kept = needed = 0
        for before, after in itertools.pairwise([frozenset(), *chain]):
            boundary = {op for op in after if set(graph.consumers[op]) - after}
            consumers = {consumer for op in after for consumer in graph.consumers[op]} - after
            others = {parent for op in consumers for parent in graph.parents[op]} - after
            needed = max(needed, kept + 2 * memory(after - before) + memory(consumers) + memory(others))
            time += sum(max(round(10 * graph.tasks[op].cost / heaviest), 1) for op in after - before - boundary)
            kept += memory(boundary - before)
        return time, needed

    proper = [one for one in lower if one != ops]
    subsets = (subset for count in range(len(proper) + 1) for subset in itertools.combinations(proper, count))
    chains = [(*subset, ops) for subset in subsets if all(a < b for a, b in itertools.pairwise(subset))]
    return {chain: measure(chain) for chain in chains}


@pytest.mark.parametrize("seed", range(30))
def test_the_dynamic_programme_agrees_with_brute_force(seed):
    graph = random_graph(seed, length=9, reach=1 + seed % 3, plain=True)
    chains = chains_by_brute_force(graph)
    budgets = sorted({needed for _, needed in chains.values()})
    programme = Programme(Trunk(graph))
    assert programme.least_budget() == budgets[0]
    for budget, (most_time, best) in itertools.product(budgets[:: 1 + len(budgets) // 8], [(False, min), (True, max)]):
        found = programme.sets[programme.solve(budget, most_time)]
        time, needed = chains[tuple(frozenset(np.flatnonzero(row).tolist()) for row in found)]
        assert needed <= budget
        assert time == best(time for time, needed in chains.values() if needed <= budget)
