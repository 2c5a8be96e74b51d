"""The language of schedules: a graph of tasks, the three orders over it, their text form, and the one checker."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorlite.errors import ScheduleError
from tensorlite.shell import command


@dataclass(frozen=True)
class Task:
    """One fused op, as a scheduler sees it. Values are numbers, and sizes are bytes."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]  # only the first carries a gradient; the others are statistics saved for the backward
    reads: tuple[int, ...] = ()  # the values that its backward reads
    differentiates: tuple[int, ...] = ()  # the inputs that get a gradient from it; with none it has no backward
    cost: float = 1.0  # of its forward, in any unit that all tasks share
    forward_scratch: int = 0
    backward_scratch: int = 0


@dataclass(frozen=True)
class Graph:
    """Tasks in an order in which they can run. An op is a position in `tasks`."""

    tasks: Sequence[Task]
    sizes: Mapping[int, int]
    inputs: tuple[int, ...]  # staged from the start, like every other value that no task produces
    outputs: tuple[int, ...]
    seeds: tuple[int, ...] = ()  # the outputs that get a cotangent
    external: frozenset[int] = frozenset()  # values that live outside the arena, as their gradients do

    def size(self, value: int) -> int:
        """The bytes that a copy of `value`, or its gradient, takes in the arena."""
        return 0 if value in self.external else self.sizes[value]

    @cached_property
    def producer(self) -> dict[int, int]:
        return {value: op for op, task in enumerate(self.tasks) for value in task.outputs}

    @cached_property
    def parents(self) -> list[set[int]]:
        """For each op, the ops whose outputs it takes."""
        return [{self.producer[value] for value in task.inputs if value in self.producer} for task in self.tasks]

    @cached_property
    def consumers(self) -> list[list[int]]:
        """For each op, the ops that take its outputs, in ascending order."""
        consumers: list[list[int]] = [[] for _ in self.tasks]
        for op, parents in enumerate(self.parents):
            for parent in parents:
                consumers[parent].append(op)
        return consumers

    @cached_property
    def labels(self) -> dict[str, int]:
        """The values that a custom schedule can name: inputs i0.., temporaries t0.. and outputs o0.."""
        outputs = set(self.outputs)
        temporaries = [task.outputs[0] for task in self.tasks if task.outputs[0] not in outputs]
        kinds = {"i": self.inputs, "t": temporaries, "o": self.outputs}
        return {f"{kind}{k}": value for kind, values in kinds.items() for k, value in enumerate(values)}

    def label(self, value: int) -> str:
        names = (name for name, labelled in self.labels.items() if labelled == value)
        return next(names, f"a value that op {self.producer[value]} saves" if value in self.producer else "a constant")


@dataclass(frozen=True, slots=True)
class Forward:
    """Run an op, making fresh copies of its outputs. Any run after the first is a recomputation."""

    op: int


@dataclass(frozen=True, slots=True)
class Backward:
    """Pass an op's gradient on to its inputs."""

    op: int


@dataclass(frozen=True, slots=True)
class Forget:
    """Give up the staged copy of a value. Its memory is free from its last read, wherever this order stands."""

    value: int


Order = Forward | Backward | Forget


def split_orders(text: str) -> list[str]:
    """The words of a custom schedule, each in the form CF3, CB3 or FFt3."""
    words = []
    for position, word in enumerate(map(str.strip, text.split(",")), 1):
        match = re.fullmatch(r"(CF|CB|BF|FF[ITO])([0-9]{1,9})", word.upper())
        if not match:
            raise ScheduleError(
                f"order {position} of the schedule, {word!r}, is not an order; write CF<op> to run an op, CB<op> "
                "for its backward, or FFi<k>, FFt<k> or FFo<k> to forget an input, a temporary or an output"
            )
        words.append(f"{match[1][:2].replace('BF', 'CB')}{match[1][2:].lower()}{int(match[2])}")
    return words


def parse_orders(graph: Graph, text: str, two_phase: bool = False) -> list[Order]:
    """The checked orders of a custom schedule such as `CF0,CF1,FFt0,CF0,CB1,CB0`."""
    orders: list[Order] = []
    typed = [word.strip() for word in text.split(",")]
    for position, word in enumerate(split_orders(text)):
        if not word.startswith("FF"):
            orders.append((Forward if word.startswith("CF") else Backward)(int(word[2:])))
        elif word[2:] in graph.labels:
            orders.append(Forget(graph.labels[word[2:]]))
        else:
            raise _refusal(position, typed[position], f"there is no value {word[2:]}")
    check(graph, orders, two_phase, typed)
    return [order for order in orders if not isinstance(order, Backward) or graph.tasks[order.op].differentiates]


def spell(graph: Graph, order: Order) -> str:
    if isinstance(order, Forget):
        return f"FF{graph.label(order.value)}"
    return f"{'CF' if isinstance(order, Forward) else 'CB'}{order.op}"


def check(graph: Graph, orders: Sequence[Order], two_phase: bool = False, typed: Sequence[str] = ()) -> None:
    """Raise ScheduleError, naming the order (as `typed`, if given) and the reason, unless the schedule is valid."""
    state = _Progress(graph, two_phase)
    for position, order in enumerate(orders):
        if reason := state.follow(order):
            raise _refusal(position, typed[position] if typed else spell(graph, order), reason)
    for op, task in enumerate(graph.tasks):
        if op not in state.ran:
            raise ScheduleError(f"the schedule never runs {state.name(op)}; add CF{op}")
        if task.differentiates and op not in state.differentiated:
            raise ScheduleError(f"the schedule ends without the backward of {state.name(op)}; add CB{op}")


def _refusal(position: int, word: str, reason: str) -> ScheduleError:
    return ScheduleError(
        f"order {position + 1} of the schedule, {word}, is invalid: {reason} (`{command('plan')}` lists the ops)"
    )


class _Progress:
    """What the orders so far have staged and done. Each method obeys an order, or returns why it cannot."""

    def __init__(self, graph: Graph, two_phase: bool) -> None:
        self.graph = graph
        taken = (value for task in graph.tasks for value in (*task.inputs, *task.reads))
        self.staged = {*graph.inputs, *graph.outputs, *taken} - graph.producer.keys()
        self.ran: set[int] = set()
        self.differentiated: set[int] = set()
        self.forward_phase = {graph.producer[value] for value in graph.outputs if two_phase and value in graph.producer}

    def name(self, op: int) -> str:
        return f"op {op} ({self.graph.tasks[op].name})"

    def follow(self, order: Order) -> str | None:
        if isinstance(order, Forget):
            return self.forget(order.value)
        if not 0 <= order.op < len(self.graph.tasks):
            return f"there is no op {order.op}, as the ops are numbered 0 to {len(self.graph.tasks) - 1}"
        return self.forward(order.op) if isinstance(order, Forward) else self.backward(order.op)

    def forget(self, value: int) -> str | None:
        if value not in self.staged:
            return f"{self.graph.label(value)} is not staged, so it cannot be forgotten"
        self.staged.remove(value)
        return None

    def forward(self, op: int) -> str | None:
        task = self.graph.tasks[op]
        for value in task.inputs:
            if value not in self.staged:
                return f"{self.name(op)} takes {self.graph.label(value)}, which is not staged"
        if task.outputs[0] in self.staged:
            return f"{self.graph.label(task.outputs[0])}, the output of {self.name(op)}, is already staged"
        self.staged.update(task.outputs)
        self.ran.add(op)
        self.forward_phase.discard(op)
        return None

    def backward(self, op: int) -> str | None:
        tasks = self.graph.tasks
        if op in self.differentiated:
            return f"the backward of {self.name(op)} has already run"
        if op not in self.ran:
            return f"{self.name(op)} has not run forward yet"
        if self.forward_phase:
            return f"the backward phase cannot start before {self.name(min(self.forward_phase))} has made its output"
        for consumer in self.graph.consumers[op]:
            if tasks[consumer].differentiates and consumer not in self.differentiated:
                return f"it must come after the backward of {self.name(consumer)}, which takes its output"
        for value in tasks[op].reads if tasks[op].differentiates else ():
            if value not in self.staged:
                return f"the backward of {self.name(op)} reads {self.graph.label(value)}, which is not staged"
        self.differentiated.add(op)
        return None
