"""`tensorlite plan`: what each recomputation policy would cost, before any training."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorlite.cli.console import JsonOption, notify, print_json, stdout, switch
from tensorlite.cli.flags import typed_settings, with_settings
from tensorlite.errors import UsageError
from tensorlite.training.config import Config

if TYPE_CHECKING:
    from tensorlite.report.memory_plan import Outcome

MOST_OPS_LISTED = 30


@with_settings("model", "batch_size", "shards", "threads", "dropout", "ensemble", "freeze")
def plan(
    image_shape: Annotated[str, typer.Option(metavar="CxHxW", help="The shape of an image.")] = "1x28x28",
    classes: Annotated[int, typer.Option(metavar="N", min=2, help="The number of classes.")] = 26,
    recompute: Annotated[str | None, typer.Option(metavar="POLICY", help="Show only this, beside none.")] = None,
    memory_budget: Annotated[str | None, typer.Option(metavar="SIZE", help="A budget, such as 250MB.")] = None,
    ops: Annotated[bool, switch("--ops", help="List the ops, however many there are.")] = False,
    to: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw memory over a step (or .svg).")] = None,
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Show what each recomputation policy saves and costs.

    $ plan --model residual --batch-size 128
    """
    from tensorlite.compiler.plan import describe_slow
    from tensorlite.cpu.runtime.pool import usable_cores
    from tensorlite.datasets.dataset import MOST_IMAGES
    from tensorlite.recompute.budgets import format_size, parse_size
    from tensorlite.recompute.policies import POLICIES, parse_policy
    from tensorlite.report import memory_plan
    from tensorlite.report.text import printable
    from tensorlite.store.keeping import protect
    from tensorlite.training.out_of_memory import advising

    config = Config.of(**typed_settings(flags))
    model, batch_size = config.model, config.batch_size
    if max(batch_size, classes) > MOST_IMAGES:
        name = "--batch-size" if batch_size > classes else "--classes"
        raise UsageError(f"{name} must be at most {MOST_IMAGES:,}, since no data set may have more samples")
    policies = POLICIES if recompute is None else dict.fromkeys(["none", parse_policy(recompute)])
    budget = None if memory_budget is None else parse_size(memory_budget)
    shape = _parse_shape(image_shape)
    with advising("try a smaller --batch-size or --image-shape, or fewer --classes"):
        built = config.build(shape, classes)
        count = memory_plan.shard_count(built, config, shape)
        shard, workers = (-(-batch_size // count), *shape), min(config.threads or usable_cores(), count)
        job = built, shard, workers, config.frozen
        outcomes = [memory_plan.try_policy(*job, policy, budget) for policy in policies]
        least = memory_plan.try_policy(*job, "auto", 1)

    title = f"{model}, shards of {'x'.join(map(str, shard))}, {workers} {'threads' if workers > 1 else 'thread'}"
    if to:
        protect(to, model)
        memory_plan.draw(outcomes, budget, title, to)
        notify(f"Wrote {to}.")
    if as_json:
        rows = [
            {
                "policy": one.policy,
                "peak": one.peak,
                "extra_work": one.extra_work,
                "fits": one.peak <= (budget or one.peak),
            }
            for one in outcomes
        ]
        ops_by_kind = {"ops": _ops(least), "in_numpy": [op._asdict() for op in least.slow_ops]}
        print_json({"threads": workers, "policies": rows, "least_budget": least.peak, **ops_by_kind})
        return
    _print_tables(title, outcomes, budget, ops)
    print(f"The least budget that can be met is {format_size(least.peak)}, for {least.extra_work:.0%} more work.")
    print(printable(describe_slow(least.slow_ops)))


def _parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"([1-9][0-9]{0,5} ?[x×,] ?){1,2}[1-9][0-9]{0,5}", text.strip().lower()):
        raise UsageError(f"--image-shape takes channels, height and width, such as 3x32x32, not {text!r}")
    return (1, *map(int, re.findall("[0-9]+", text)))[-3:]


def _ops(outcome: "Outcome") -> list[dict[str, Any]]:
    """The ops and their values under the names that a custom schedule uses."""
    graph = outcome.graph
    names = {value: name for name, value in graph.labels.items()}
    return [
        {
            "op": op,
            "name": task.name,
            "takes": [names[value] for value in task.inputs if value in names],
            "makes": [names[value] for value in task.outputs if value in names],
            "backward_reads": [names[value] for value in task.reads if value in names],
            "bytes": sum(map(graph.size, task.outputs)),
        }
        for op, task in enumerate(graph.tasks)
    ]


def _print_tables(title: str, outcomes: list["Outcome"], budget: int | None, all_ops: bool) -> None:
    from tensorlite.recompute.budgets import format_size
    from tensorlite.report.memory_plan import sparkline
    from tensorlite.report.text import grid, printable

    ops, width = _ops(outcomes[0]), stdout.width if stdout.is_terminal else None
    listed = all_ops or len(ops) <= MOST_OPS_LISTED
    print(f"{printable(title)}: {len(ops)} ops{'' if listed else ' (--ops lists them)'}\n")
    if listed:
        rows = [
            [
                op["op"],
                op["name"],
                *(" ".join(op[key]) for key in ("takes", "makes", "backward_reads")),
                format_size(op["bytes"]),
            ]
            for op in ops
        ]
        stdout.print(grid(["Op", "Name", "Takes", "Makes", "Backward reads", "Size"], rows, width), "", crop=False)
    rows = [
        [
            one.policy.partition(":")[0],
            format_size(one.peak),
            f"{one.extra_work:.0%}",
            sparkline(one, 32, stdout.options.ascii_only),
            "over budget" if budget and one.peak > budget else "",
        ]
        for one in outcomes
    ]
    stdout.print(grid(["Policy", "Peak", "Extra work", "Memory over a step", ""], rows, width), "", crop=False)
