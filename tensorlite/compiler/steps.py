"""A step: one fused op, as the instructions of its forward and of its backward, on memories that have no place yet.

A value's axes lie in memory in its `order`. Outside a plan, and wherever a tuned kernel meets it, a 4-dimensional value
is channels-last (NHWC, and OHWI for filters) and any other is in C order.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd.tensor import Spec
from tensorlite.axes import Shape
from tensorlite.compiler.tracing.code import Code, MemoryName
from tensorlite.cpu.runtime.arena import aligned
from tensorlite.cpu.runtime.kernels import Place
from tensorlite.cpu.tuned.factors import Factors
from tensorlite.recompute.orders import Task


def count(spec: Spec) -> int:
    return math.prod(spec.shape)


def size_of(spec: Spec) -> int:
    return count(spec) * np.dtype(spec.dtype).itemsize


def usual_order(ndim: int) -> Shape:
    return (0, 2, 3, 1) if ndim == 4 else tuple(range(ndim))


def view(memory: np.ndarray, offset: int, spec: Spec) -> np.ndarray:
    """The value that starts `offset` bytes into a contiguous array, with its axes in their logical order."""
    if len(spec.shape) != 4:
        return np.ndarray(spec.shape, spec.dtype, memory, offset)
    n, channels, height, width = spec.shape
    return np.ndarray((n, height, width, channels), spec.dtype, memory, offset).transpose(0, 3, 1, 2)


def lies_as_usual(array: np.ndarray) -> bool:
    return array.transpose(usual_order(array.ndim)).flags.c_contiguous


def laid_out(array: np.ndarray) -> np.ndarray:
    """The array in the order that a plan takes it in; no copy, if it already is."""
    return np.asarray(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array, order="C")


class StepOperand(NamedTuple):
    """All that a step's code may depend on of one of its inputs or outputs."""

    spec: Spec
    order: Shape | None  # None, of an output: the step chooses
    external: bool = False  # whether it lies in the caller's memory, which has no room to spare behind it
    number: bytes | None = None  # of a constant with one element


class Body:
    """The code of a step. Equal steps, such as a recurrent network's at each time, share one."""

    def __init__(
        self, inputs: Sequence[StepOperand], outputs: Sequence[StepOperand], differentiated: Collection[int]
    ) -> None:
        self.inputs, self.outputs, self.differentiated = inputs, list(outputs), sorted(differentiated)
        self.scratch: list[int] = []
        self.forward, self.backward = Code(self.scratch, "y"), Code(self.scratch, "dx")
        self.x = [Place(MemoryName("x", i)) for i in range(len(inputs))]
        self.dx = [Place(MemoryName("dx", i)) if i in differentiated else None for i in range(len(inputs))]
        self.y, self.dy = Place(MemoryName("y")), Place(MemoryName("dy"))
        self.shapes, self.shape = [x.spec.shape for x in inputs], outputs[0].spec.shape
        self.size = count(outputs[0].spec)
        self.factors: Factors | None = None  # if the gradient of input 1 is left so
        self.in_numpy: dict[int, str] = {}  # by a node's position in the chain: why it has a callback

    def save(self, size: int, dtype: Any = np.float32) -> Place:
        """A further output, which the forward leaves for the backward."""
        self.outputs.append(StepOperand(Spec((size,), np.dtype(dtype)), (0,)))
        return Place(MemoryName("y", len(self.outputs) - 1))

    def scratch_bytes(self, code: Code) -> int:
        return sum(aligned(self.scratch[name.number]) for name in _names(code, "scratch"))


class Step(NamedTuple):
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    body: Body

    def task(self, specs: Sequence[Spec]) -> Task:
        body, values = self.body, [*self.inputs, *self.outputs]
        read = {self.inputs[name.number] for name in _names(body.backward, "x")}
        read |= {self.outputs[name.number] for name in _names(body.backward, "y")}
        return Task(
            self.name,
            self.inputs,
            self.outputs,
            reads=tuple(value for value in dict.fromkeys(values) if value in read),
            differentiates=tuple(self.inputs[i] for i in body.differentiated),
            # Moving a byte takes about as long as one multiply-add.
            cost=max(1, body.forward.multiply_adds + sum(size_of(specs[value]) for value in values)),
            forward_scratch=body.scratch_bytes(body.forward),
            backward_scratch=body.scratch_bytes(body.backward),
        )


def _names(code: Code, kind: str) -> list[MemoryName]:
    return [name for name in code.memories() if isinstance(name, MemoryName) and name.kind == kind]
