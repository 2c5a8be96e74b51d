"""From a schedule to instructions on buffers: one for each copy of a value, each gradient and each scratch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorlite.compiler.steps import COTANGENT, SCRATCH, Code, Instruction, Step, size_of
from tensorlite.cpu.runtime.arena import Buffer, pack
from tensorlite.cpu.runtime.kernels import Place
from tensorlite.cpu.tuned import pointwise
from tensorlite.graph.template import Spec, Template
from tensorlite.recompute.orders import Backward, Forward, Order


@dataclass(frozen=True)
class Ports:
    """Where a plan meets its caller: places in the memories that `run` gets, by position in the template."""

    inputs: Sequence[Place]
    outputs: Sequence[Place]
    gradients: Mapping[int, Place]  # of the inputs that want one
    cotangents: Mapping[int, Place]  # of the outputs that are differentiated
    memories: int  # how many there are; the constants are numbered after them
    factored: bool = False  # whether dense layers may leave their gradients as factors; see `Plan.factors`


class Part(NamedTuple):
    """The instructions of one order. `homes` gives the buffer or the caller's place behind each name in them."""

    name: str
    multiply_adds: int
    instructions: list[Instruction]
    homes: Mapping[Any, Buffer | Place]


class Layout:
    """The parts of each phase, and the size of the arena into which their buffers are packed."""

    def __init__(
        self,
        template: Template,
        ports: Ports,
        specs: list[Spec],
        steps: list[Step],
        orders: Sequence[Order],
        phases: int,
    ) -> None:
        self.specs, self.steps = specs, steps
        self.buffers: list[Buffer] = []
        self.phases: list[list[Part]] = [[]]
        self.now = 0
        self.values: dict[int, Buffer | Place] = dict(zip(template.inputs, ports.inputs, strict=True))
        self.values |= {value: Place(ports.memories + i) for i, value in enumerate(template.constants)}
        self.ports = {template.inputs[i]: place for i, place in ports.gradients.items()}
        self.gradients: dict[int, Buffer | Place] = {}
        self.turns: dict[int, list[tuple[int, int]]] = defaultdict(list)  # (op, input) yet to be summed, the next last
        self.arrived: dict[tuple[int, int], Buffer | Place] = {}
        for op, step in enumerate(steps):
            for i in step.differentiated:
                self.turns[step.inputs[i]].append((op, i))

        undelivered = list(zip(template.outputs, ports.outputs, strict=True))
        seeds = [(template.outputs[i], place) for i, place in ports.cotangents.items()]
        for order in [None, *orders]:
            if isinstance(order, Forward):
                self.forward(steps[order.op])
            elif isinstance(order, Backward):
                seeds = self.seed(seeds)
                self.backward(order.op)
            for value, place in undelivered:
                if value in self.values:
                    self.move(Code.copy, self.values[value], place, self.specs[value])
            undelivered = [(value, place) for value, place in undelivered if value not in self.values]
            if not undelivered and len(self.phases) < phases:
                self.phases.append([])
        self.seed(seeds)
        for value in self.ports.keys() - self.gradients.keys():  # an input that no differentiated output depends on
            code = Code()
            code(pointwise.clear, Place("target"), size_of(self.specs[value]) // 4)
            self.emit("clear", code, {"target": self.ports[value]})
        self.arena_bytes = pack(self.buffers)

    def buffer(self, size: int) -> Buffer:
        self.buffers.append(Buffer(size, self.now, self.now))
        return self.buffers[-1]

    def emit(self, name: str, code: Code, homes: dict[Any, Buffer | Place], multiply_adds: int = 0) -> None:
        if code.scratch_bytes:
            homes[SCRATCH.memory] = self.buffer(code.scratch_bytes)
        for memory in code.memories():
            if isinstance(home := homes.get(memory), Buffer):
                home.last = self.now
        self.phases[-1].append(Part(name, multiply_adds, code.instructions, homes))
        self.now += 1

    def move(self, write: Callable[..., None], source: Buffer | Place, target: Buffer | Place, spec: Spec) -> None:
        write(code := Code(), Place("source"), Place("target"), spec)
        self.emit(write.__name__, code, {"source": source, "target": target})

    def forward(self, step: Step) -> None:
        self.values |= {value: self.buffer(size_of(self.specs[value])) for value in step.outputs}
        self.emit(step.name, step.forward, self.staged(step), step.multiply_adds)

    def staged(self, step: Step) -> dict[Any, Buffer | Place]:
        return {value: self.values[value] for value in (*step.inputs, *step.outputs)}

    def seed(self, seeds: list[tuple[int, Place]]) -> list[tuple[int, Place]]:
        """Start the gradients of the outputs from the caller's cotangents. Returns the seeds that are left: none."""
        for value, place in seeds:
            write = Code.add if value in self.gradients else Code.copy
            if value not in self.gradients:
                self.gradients[value] = self.ports.get(value) or self.buffer(size_of(self.specs[value]))
            self.move(write, place, self.gradients[value], self.specs[value])
        return []

    def backward(self, op: int) -> None:
        """Contributions to a gradient are summed in descending order of consumer, so one that comes early waits."""
        step = self.steps[op]
        homes = self.staged(step) | {COTANGENT.memory: self.gradients[step.outputs[0]]}
        for i in step.differentiated:
            value = step.inputs[i]
            opens_port = value in self.ports and value not in self.gradients and self.turns[value][-1] == (op, i)
            home = self.ports[value] if opens_port else self.buffer(size_of(self.specs[value]))
            homes["gradient", i] = self.arrived[op, i] = home
        self.emit(
            f"{step.name} backward", step.backward, homes, step.multiply_adds * len({0, 1} & {*step.differentiated})
        )
        for value in step.inputs:
            while self.turns[value] and self.turns[value][-1] in self.arrived:
                contribution = self.arrived.pop(self.turns[value].pop())
                if self.gradients.setdefault(value, contribution) is not contribution:
                    self.move(Code.add, contribution, self.gradients[value], self.specs[value])
