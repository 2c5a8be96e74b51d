import itertools
from collections import Counter

import numpy as np
import pytest

from tensorlite.recompute.chen import articulation_points
from tensorlite.recompute.orders import Backward, Forget, Forward, Graph, Task, parse_orders
from tensorlite.recompute.policies import POLICIES, Scheduler
from tensorlite.recompute.segments import Segment, Trunk, joined
from tests.recompute.task_graphs import ACTIVATION, layered, random_graph, schedule, tanh_chain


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


def on_the_trunk(seed, length, **options):
    """A random graph that ends in an op on all its loose ends, so that a backward depends on every op."""
    graph = random_graph(seed, length, **options)
    loss = max(graph.sizes) + 1
    last = Task("loss", graph.outputs, (loss,), differentiates=(0, *graph.seeds))
    return Graph([*graph.tasks, last], {**graph.sizes, loss: 4}, (0,), (loss,), (loss,), graph.external)


def every_chain(scheduler):
    """For each way to cut the ops into segments, the cuts and what the simulator makes of the schedule."""
    count = len(scheduler.graph.tasks)
    for chosen in itertools.product((False, True), repeat=count - 1):
        cuts = [0, *itertools.compress(range(1, count), chosen), count]
        yield cuts, scheduler.realise(joined([Segment(range(*pair)) for pair in itertools.pairwise(cuts)]))


@pytest.mark.parametrize("seed", range(24))
def test_the_programmes_memory_is_the_simulators(seed):
    scheduler = Scheduler(on_the_trunk(seed, 6, reach=1 + seed % 3, plain=seed % 2))
    programme, ratios = scheduler.programme, []
    for cuts, simulated in every_chain(scheduler):
        steps = cuts[1:], cuts[:-1]
        kept = programme.kept[steps].cumsum() - programme.kept[steps]
        ratios.append((kept + programme.working[steps]).max() / simulated.peak)
    assert min(ratios) == np.median(ratios) == 1  # a checkpoint that two segments rerun from may be counted twice


@pytest.mark.parametrize("seed", range(18))
def test_the_programme_finds_the_least_peak_and_the_least_work_that_brute_force_finds(seed):
    scheduler = Scheduler(on_the_trunk(seed, 7, reach=1 + seed % 3, plain=True))
    programme, chains = scheduler.programme, [simulated for _, simulated in every_chain(scheduler)]
    budgets = sorted({chain.peak for chain in chains})
    assert programme.least_budget() == budgets[0]
    for budget, (most_time, best) in itertools.product(budgets, [(False, min), (True, max)]):
        found = scheduler.realise(programme.segments(budget, most_time))
        assert found.peak <= budget
        assert found.extra_work == pytest.approx(best(one.extra_work for one in chains if one.peak <= budget))


@pytest.mark.parametrize("most_sets", [1200, 28])
def test_the_programme_by_itself_needs_no_more_than_chen_on_residual_blocks(monkeypatch, most_sets):
    monkeypatch.setattr("tensorlite.recompute.kusumoto.MOST_SETS", most_sets)
    scheduler = Scheduler(layered(54, skip=True))
    assert scheduler.gt_time.peak <= scheduler.chen.peak < scheduler.none.peak / 3


def test_one_skip_over_all_layers_stops_chen_but_not_the_programme():
    chain = tanh_chain(64)
    tasks = [*chain.tasks, Task("add", (1, 64), (65,), differentiates=(1, 64))]
    scheduler = Scheduler(Graph(tasks, dict.fromkeys(range(66), 100), (0,), (65,), (65,), chain.external))
    assert scheduler.schedule("chen").peak >= 6400
    assert scheduler.schedule("gt-memory").peak <= 1500  # √(2·64) values, the skip and the gradients


def test_the_measured_size_has_the_last_word():
    graph = layered(12)
    plain = Scheduler(graph)
    chen, roomy = plain.chen, plain.none.peak

    def measure(orders):  # only Chen's schedule packs well
        return plain.judge(orders).peak + 4 * ACTIVATION * (orders != chen.orders)

    assert plain.gt_time != chen
    for policy, budget in [("gt-time", None), ("gt-memory", None), ("gt-time", chen.peak), ("gt-time", 1)]:
        assert Scheduler(graph, measure=measure).schedule(policy, budget) == chen
    assert chen.peak < measure(Scheduler(graph, measure=measure).schedule("gt-time", roomy).orders) <= roomy
    assert Scheduler(graph, measure=lambda orders: roomy - 1).schedule("auto", roomy - 1).extra_work == 0
