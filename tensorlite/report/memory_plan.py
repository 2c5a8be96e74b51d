"""What each recomputation policy would make of one model's training step, in figures and in pictures."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorlite.atomic import write_atomically
from tensorlite.compiler.plan import SlowOp
from tensorlite.errors import UsageError, needing
from tensorlite.nn import Module
from tensorlite.parallel import cutting
from tensorlite.parallel.network import Network
from tensorlite.recompute.budgets import BudgetError
from tensorlite.recompute.orders import Graph
from tensorlite.recompute.simulator import simulate
from tensorlite.training.config import Config

PICTURES = ("png", "svg", "pdf")


class Outcome(NamedTuple):
    policy: str
    graph: Graph
    peak: int  # bytes, in all arenas together
    extra_work: float
    elapsed: np.ndarray  # the work done before each order and after the last; a step with no recomputation is 1
    in_use: np.ndarray  # bytes during each order, in all arenas together
    slow_ops: list[SlowOp]


def shard_count(model: Module, config: Config, image_shape: Sequence[int]) -> int:
    """The parts that training would cut a batch into."""
    size, count = config.batch_size, config.shard_count
    if config.independent_shards or count == 1:
        return count
    examples = np.zeros((1, *image_shape), np.float32), np.zeros(1, np.int64)
    eager = Network(model, frozen=config.frozen).eager
    return (
        1
        if cutting.why_whole(eager, *examples, size // count, size)
        else cutting.worthwhile(eager, *examples, count, size)
    )


def try_policy(
    model: Module, shard_shape: Sequence[int], workers: int, frozen: Sequence[str], policy: str, budget: int | None
) -> Outcome:
    """Plan exactly as training would, but run nothing. A policy that cannot meet the budget gives its leanest plan."""
    network = Network(model, workers=workers, frozen=frozen, recompute=policy, memory_budget=budget)
    if shard_shape[0] < network.least_shard:
        raise UsageError("batch norm needs 2 samples in a shard; give a larger --batch-size or fewer --shards")
    try:
        plan = network.plan(np.broadcast_to(np.float32(0), shard_shape), np.broadcast_to(0, shard_shape[0]))
    except BudgetError as error:
        return try_policy(model, shard_shape, workers, frozen, policy, error.least)
    _, extra_work, timeline, work = simulate(plan.graph, plan.orders)
    elapsed = np.append(0, work.cumsum()) * (1 + extra_work) / work.sum()
    return Outcome(
        policy, plan.graph, workers * plan.arena_bytes, extra_work, elapsed, workers * timeline, plan.slow_ops
    )


def sparkline(outcome: Outcome, width: int, plain: bool = False) -> str:
    """Memory over the step, scaled to its own peak."""
    marks = "_.-=*#" if plain else "▁▂▃▄▅▆▇█"
    starts = np.searchsorted(outcome.elapsed, np.arange(width) * outcome.elapsed[-1] / width, "right") - 1
    heights = np.maximum.reduceat(outcome.in_use, starts) * len(marks) // (outcome.in_use.max() + 1)
    return "".join(marks[height] for height in heights)


def draw(outcomes: Sequence[Outcome], budget: int | None, title: str, path: Path) -> None:
    """Chart memory over the step. The longer a curve, the more its policy recomputes."""
    if (kind := path.suffix[1:].lower()) not in PICTURES:
        raise UsageError(f"cannot tell what kind of picture {path} is; end its name in .{', .'.join(PICTURES)}")
    with needing("plot", "drawing"):
        from tensorlite.report import charts
    with charts.style():
        figure = charts.Figure(figsize=(9, 4.5))
        axes = figure.subplots()
        for outcome, colour in zip(outcomes, charts.COLOURS, strict=False):
            label = outcome.policy.partition(":")[0]
            axes.step(outcome.elapsed[:-1], outcome.in_use / 1e6, where="post", color=colour, label=label, lw=0.9)
        if budget:
            axes.axhline(budget / 1e6, color=charts.GREY, linestyle="--", label="budget")
        axes.set(title=title, xlabel="Work, in steps without recomputation", ylabel="MB in use", ylim=(0, None))
        figure.legend(loc="outside right upper")
        figure.savefig(picture := io.BytesIO(), format=kind, dpi=150)
    write_atomically(path, picture.getvalue())
