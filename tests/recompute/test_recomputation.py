"""Schedules at work: real plans under every policy."""

import gc
import mmap
from pathlib import Path

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.cpu.runtime.arena import HEAD, Allocation, pack
from tensorlite.errors import ScheduleError
from tensorlite.nn import functional as F
from tensorlite.parallel.network import Network
from tensorlite.recompute.budgets import BudgetError, format_size
from tensorlite.recompute.orders import Backward, Forget, Forward, spell
from tensorlite.recompute.policies import POLICIES
from tensorlite.recompute.simulator import simulate
from tests import zoo


class Tangle(nn.Module):
    """Random layers that read any of the last few values, some of which run on kernels and some in NumPy."""

    def __init__(self, seed, length=16):
        super().__init__()
        tl.manual_seed(seed)
        random = np.random.default_rng(seed)
        self.wiring = [(random.integers(7), *random.integers(-3, 0, 2)) for _ in range(length)]
        self.convs = nn.Sequential(*(nn.Conv2d(4, 4, 3, padding=1) for _ in range(3)))  # each is used many times
        self.norms = nn.Sequential(*(nn.BatchNorm2d(4) for _ in range(length)))
        self.dropout, self.head = nn.Dropout(0.3), nn.Linear(4, 3)

    def forward(self, x):
        values = [self.dropout(F.relu(self.norms[0](self.convs[0](x))))] * 3
        for i, (kind, first, second) in enumerate(self.wiring):
            a, b = values[first], values[second]
            layers = [
                lambda a, b, i: self.convs[i % 3](a) + b,
                lambda a, b, i: F.relu(self.norms[i](a)),
                lambda a, b, i: self.norms[i](self.convs[i % 3](a + b)),
                lambda a, b, i: self.dropout(a) + b,
                lambda a, b, i: F.gelu(a + b),
                lambda a, b, i: F.tanh(a) * b,
                lambda a, b, i: F.relu(a + b),
            ]
            values.append(layers[kind](a, b, i))
        return self.head((values[-1] + values[-2] + values[-3]).mean(axis=(2, 3)))


def batch(rows=4, channels=4, size=6):
    random = np.random.default_rng(0)
    return random.standard_normal((rows, channels, size, size), np.float32), random.integers(3, size=rows)


def step(network, inputs, targets):
    report = network.gradient(0, inputs, targets, gradient := np.empty_like(network.parameters), key=7, first_row=3)
    assert np.isfinite(gradient).all() and gradient.any()
    return report.tobytes(), gradient.tobytes()


def least_budget(model, data, **options):
    with pytest.raises(BudgetError) as refusal:
        Network(model, memory_budget=1, **options).prepare(*data)
    assert f"the least that can is {format_size(refusal.value.least)}" in str(refusal.value)
    return refusal.value.least


def haphazard(graph, seed):
    """A valid custom schedule that goes backward in a random order, forgetting at random on the way."""
    random, tasks = np.random.default_rng(seed), graph.tasks
    orders, staged = [Forward(op) for op in range(len(tasks))], set(range(len(tasks)))

    def stage(values):
        for op in [graph.producer[value] for value in values if value in graph.producer]:
            if op not in staged:
                stage(tasks[op].inputs)
                staged.add(op)
                orders.append(Forward(op))

    waiting = {op for op, task in enumerate(tasks) if task.differentiates}
    while waiting:
        for op in [op for op in sorted(staged) if random.random() < 0.1]:
            staged.remove(op)
            orders.append(Forget(tasks[op].outputs[0]))
        op = int(random.choice([op for op in sorted(waiting) if waiting.isdisjoint(graph.consumers[op])]))
        stage(tasks[op].reads)
        orders.append(Backward(op))
        waiting.remove(op)
    return "custom:" + ",".join(spell(graph, order) for order in orders)


@pytest.mark.parametrize("seed", range(3))
def test_loss_gradients_and_buffers_are_the_same_to_the_bit_under_every_schedule(seed):
    model, data = Tangle(seed), batch()
    expected = step(plain := Network(model), *data)
    kept = plain.plan(*data)
    least = least_budget(model, data)
    assert least < kept.arena_bytes
    policies = [{"recompute": policy} for policy in (*POLICIES, haphazard(kept.graph, seed))]
    for options in [*policies, {"memory_budget": least}, {"memory_budget": (least + kept.arena_bytes) // 2}]:
        network = Network(model, **options)
        assert step(network, *data) == expected, options
        assert network.plan(*data).arena_bytes <= options.get("memory_budget", np.inf)


@pytest.mark.parametrize("seed", range(2))
def test_two_phases_take_a_gradient_for_each_output_under_every_policy(seed):
    def results(policy):
        model, x = Tangle(seed), tl.Tensor(batch()[0], requires_grad=True)
        logits, early = tl.compile(lambda x: (model(x), F.tanh(model.convs[1](x))), recompute=policy)(x)
        ((logits * logits).sum() + (early * x).sum()).backward()
        gradients = [tensor.grad for tensor in (x, *model.parameters()) if tensor.grad is not None]
        return [np.asarray(one).tobytes() for one in (logits, early, *gradients, *model.state_dict().values())]

    expected = results("none")
    assert all(results(policy) == expected for policy in POLICIES)


@pytest.mark.parametrize(
    "orders",
    [
        "CF0,CF1,BF1,BF0",
        "CF0,CF1,FFo0,FFt0,CF0,CF1,BF1,BF0",
        "CF0,CF1,FFt0,CF0,FFt0,CF0,BF1,BF0",
        "CF0,CF1,BF1,FFt0,CF0,BF0",
    ],
)
def test_a_custom_schedule_equals_plain_backpropagation(orders):
    a = tl.Tensor(np.array([0.3, -1.2]), requires_grad=True)
    tl.compile(lambda a: F.tanh(F.tanh(a)), recompute=f"custom:{orders}")(a).sum().backward()
    inner = np.tanh([0.3, -1.2])
    np.testing.assert_allclose(a.grad.numpy(), (1 - np.tanh(inner) ** 2) * (1 - inner**2), rtol=1e-14)


@pytest.mark.parametrize(("name", "share"), [("separable", 1), ("unet", 0.6)])
def test_kusumotos_arenas_are_within_chens_and_far_below_it_where_chen_cannot_cut(name, share):
    model, data = zoo.build(name, tl), batch(rows=64, channels=1, size=28)
    networks = (Network(model, lambda y, _: y.mean(), recompute=policy) for policy in ("chen", "gt-time", "gt-memory"))
    chen, time, memory = (network.plan(*data).arena_bytes for network in networks)
    assert memory <= time <= share * chen


def test_an_invalid_schedule_is_refused_before_training():
    with pytest.raises(ScheduleError, match=r"order 2 of the schedule, CF0, is invalid: .* is already staged"):
        Network(Tangle(0), recompute="custom:CF0,CF0").prepare(*batch())


def test_a_budget_covers_all_workers_and_evaluation():
    model, data = Tangle(1), batch()
    least = least_budget(model, data, workers=3)
    assert least == 3 * least_budget(model, data)
    network = Network(model, workers=3, memory_budget=format_size(least))
    network.prepare(*data)
    for worker in range(3):
        network.forward(worker, batch(rows=100)[0])
    assert sum(arena.size for arena in network._arenas) <= least


def test_a_policy_that_cannot_meet_the_budget_says_so():
    model, data = Tangle(2), batch()
    with pytest.raises(BudgetError, match=r"by the policy none: .* choose the policy auto"):
        Network(model, recompute="none", memory_budget=least_budget(model, data)).prepare(*data)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="resident memory is read from Linux's /proc")
@pytest.mark.parametrize("options", [{}, {"recompute": "chen"}, {"memory_budget": "40MB"}])
def test_the_predicted_peak_is_what_the_process_gains(options):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    layers = (layer for _ in range(12) for layer in (nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU()))
    network = Network(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)), lambda outputs, _: outputs.mean(), **options)
    images, labels = batch(rows=64, size=72)
    data = (
        images.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
        labels,
    )  # so that nothing large is outside the arena
    network.prepare(*data)
    plan = network.plan(*data)
    step(network, *batch(rows=2, size=72))
    _warm = list(network._arenas)  # kept, or freeing the first step's arena would hide as much of the gain
    gc.collect()
    before = resident()
    step(network, *data)
    assert resident() - before == pytest.approx(plan.arena_bytes, rel=0.1)
    wasted_by_packing = plan.arena_bytes - simulate(plan.graph, plan.orders).peak
    assert abs(wasted_by_packing) < 1.1 * data[0].nbytes  # one activation; merging may also save one


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_live_together_never_share_a_byte(seed):
    random = np.random.default_rng(seed)
    buffers = [Allocation(int(size), int(a), int(a + b // 4)) for size, a, b in random.integers(1, 300, (80, 3))]
    size = pack(buffers)
    for now in range(400):
        spans = sorted((one.offset, one.offset + one.size) for one in buffers if one.first <= now <= one.last)
        edges = [HEAD, *(edge for span in spans for edge in span), size]
        assert edges == sorted(edges)
