import re
from dataclasses import replace

import pytest

from tensorlite.errors import ScheduleError, UsageError
from tensorlite.recompute.budgets import format_size, parse_size
from tensorlite.recompute.orders import Backward, Forget, Forward, Graph, Task, parse_orders
from tensorlite.recompute.policies import parse_policy
from tensorlite.recompute.simulator import simulate
from tests.recompute.task_graphs import layered, schedule, tanh_chain


def timeline(graph, text):
    return simulate(graph, parse_orders(graph, text)).timeline.tolist()


def test_a_custom_schedule_is_read_in_any_case_and_spacing():
    orders = schedule(tanh_chain(2), "custom: cf0, CF1,bf1 ,FFT0,CF0,CB0")
    assert orders == [Forward(0), Forward(1), Backward(1), Forget(1), Forward(0), Backward(0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CF1", "order 1 of the schedule, CF1, is invalid: op 1 (tanh) takes t0, which is not staged"),
        ("CF0,CF0", "order 2 of the schedule, CF0, is invalid: t0, the output of op 0 (tanh), is already staged"),
        ("CF0,FFt0,FFt0", "order 3 of the schedule, FFt0, is invalid: t0 is not staged"),
        ("CF0,CF1,BF0,BF1", "order 3 of the schedule, BF0, is invalid: it must come after the backward of op 1"),
        ("CF0,CF1,CB1,CB1", "the backward of op 1 (tanh) has already run"),
        ("CF0,CF1,FFo0,CB1", "the backward of op 1 (tanh) reads o0, which is not staged"),
        ("FFi0,CF0", "op 0 (tanh) takes i0, which is not staged"),
        ("CF0,CB1", "op 1 (tanh) has not run forward yet"),
        ("CF0,CF1,CB1", "ends without the backward of op 0 (tanh); add CB0"),
        ("CF0,CF2", "there is no op 2"),
        ("CF0,FFt1", "there is no value t1"),
        ("CF0,,CF1", "order 2 of the schedule, '', is not an order"),
        ("CF-1", "'CF-1', is not an order"),
        ("", "is not an order"),
    ],
)
def test_an_invalid_schedule_is_refused_naming_the_order_and_the_reason(text, message):
    with pytest.raises(ScheduleError, match=re.escape(message)):
        schedule(tanh_chain(2), f"custom:{text}")


def test_an_op_without_a_gradient_must_run_but_its_backward_is_optional():
    graph = layered(1)
    assert parse_orders(graph, "CF0,CF1,CF2,CF3,CB3,CB2,CB1,CB0") == schedule(graph, "none")
    with pytest.raises(ScheduleError, match=r"never runs op 2 \(running\)"):
        parse_orders(graph, "CF0,CF1,CF3,CB3,CB1,CB0")


def test_with_two_phases_no_backward_comes_before_the_last_output():
    text = "custom:CF0,CF1,CF3,CB3,CF2,CB1,CB0"
    assert len(schedule(layered(1), text)) == 7
    with pytest.raises(ScheduleError, match=r"CB3, is invalid: the backward phase cannot start before op 2"):
        schedule(layered(1), text, two_phase=True)


@pytest.mark.parametrize("text", ["best", "custom", "chen:4", ""])
def test_an_unknown_policy_is_refused_with_the_choices(text):
    with pytest.raises(ScheduleError, match="choose from none, all, eager-forget"):
        parse_policy(text)


def test_values_and_gradients_are_released_at_their_last_use():
    # t0 | t0 o0 | t0 o0, the seed and t0's gradient | t0 and its gradient
    assert timeline(tanh_chain(2), "CF0,CF1,CB1,CB0") == [100, 200, 400, 200]
    # The first t0 goes once op 1 has read it, although it is forgotten later.
    assert timeline(tanh_chain(2), "CF0,CF1,CB1,FFt0,CF0,CB0") == [100, 200, 300, 100, 200, 200]


def test_scratch_lasts_one_order():
    graph = tanh_chain(1)
    graph = replace(graph, tasks=[replace(graph.tasks[0], forward_scratch=1, backward_scratch=2)])
    assert timeline(graph, "CF0,FFo0,CF0,CB0") == [101, 0, 101, 202]


def test_a_contribution_that_comes_early_waits_for_its_turn():
    tasks = [Task("source", (0,), (1,), (), (0,)), *(Task("branch", (1,), (k,), (), (1,)) for k in (2, 3, 4))]
    graph = Graph(tasks, {1: 1}, (0,), (2, 3, 4), (2, 3, 4), frozenset({0, 2, 3, 4}))
    assert timeline(graph, "CF0,CF1,CF2,CF3,CB3,CB2,CB1,CB0")[4:] == [1, 2, 2, 1]
    assert timeline(graph, "CF0,CF1,CF2,CF3,CB1,CB2,CB3,CB0")[4:] == [1, 2, 3, 1]


def test_one_more_forward_pass_is_a_third_more_work():
    graph = tanh_chain(5)
    assert simulate(graph, schedule(graph, "none")).extra_work == 0
    assert simulate(graph, schedule(graph, "all")).extra_work == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("250MB", 250_000_000),
        (" 1.5 GiB", 3 << 29),
        ("64k", 64_000),
        ("4.35mb", 4_350_000),
        (512, 512),
        (2e8, 2 * 10**8),
    ],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "MB", "-5MB", "0", "0.1", "12 apples", "1,5GB", "nan", "inf", True])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(UsageError, match="250MB"):
        parse_size(text)


@pytest.mark.parametrize("size", [1, 999, 1000, 999_999, 51_380_229, 150_000_000, 10**16 + 1])
def test_a_printed_size_is_a_budget_that_it_fits_in(size):
    assert size <= parse_size(format_size(size)) <= size * 1.001
