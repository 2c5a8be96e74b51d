"""A step: one fused op, as the kernel calls of its forward and of its backward, on places that have no address yet.

Every 4-dimensional value lies in memory channels-last (NHWC, and OHWI for filters); all others are in C order.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.cpu.runtime.arena import aligned
from tensorlite.cpu.runtime.kernels import Kernel, Place
from tensorlite.cpu.tuned import matrices, pointwise
from tensorlite.cpu.tuned.factors import Factors
from tensorlite.graph.template import Spec
from tensorlite.recompute.orders import Task

SCRATCH, COTANGENT, FAULT = Place("scratch"), Place("cotangent"), Place("fault")


def count(spec: Spec) -> int:
    return math.prod(spec.shape)


def size_of(spec: Spec) -> int:
    return count(spec) * np.dtype(spec.dtype).itemsize


def view(memory: np.ndarray, offset: int, spec: Spec) -> np.ndarray:
    """The value that starts `offset` bytes into a contiguous array, with its axes in their logical order."""
    if len(spec.shape) != 4:
        return np.ndarray(spec.shape, spec.dtype, memory, offset)
    n, channels, height, width = spec.shape
    return np.ndarray((n, height, width, channels), spec.dtype, memory, offset).transpose(0, 3, 1, 2)


def laid_out(array: np.ndarray) -> np.ndarray:
    """The array in the order that a plan keeps it in; no copy, if it already is."""
    return np.asarray(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array, order="C")


class Stored(NamedTuple):
    """An argument of a NumPy instruction, which gets a view of it."""

    place: Place
    spec: Spec


class Instruction(NamedTuple):
    function: Kernel | Callable[..., None]  # what has no kernel runs in NumPy
    arguments: tuple[Any, ...]


class Code:
    """Instructions in order, and the scratch memory that they share. Calling it adds an instruction."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.scratch_bytes = 0

    def __call__(self, function: Kernel | Callable[..., None], *arguments: Any) -> None:
        self.instructions.append(Instruction(function, arguments))

    def memories(self) -> set[Any]:
        """The names of all that the instructions read or write."""
        arguments = (a.place if isinstance(a, Stored) else a for _, given in self.instructions for a in given)
        return {argument.memory for argument in arguments if isinstance(argument, Place)}

    def scratch(self, floats: int) -> Place:
        place = Place(SCRATCH.memory, self.scratch_bytes)
        self.scratch_bytes += aligned(4 * floats)
        return place

    def copy(self, source: Place, target: Place, spec: Spec) -> None:
        if size_of(spec) % 4:
            self(np.copyto, Stored(target, spec), Stored(source, spec))
        else:
            self(matrices.copy_rows, source, 0, 0, target, 0, 0, 1, 1, size_of(spec) // 4)

    def add(self, source: Place, target: Place, spec: Spec) -> None:
        if spec.dtype == np.float32:
            self(pointwise.add, target, source, target, count(spec), False)
        else:
            self(np.add, Stored(target, spec), Stored(source, spec), Stored(target, spec))


class Step:
    """Inside a step, a value's number names its memory, and ("gradient", i) the gradient that it gives input i."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[int],
        output: int,
        specs: list[Spec],
        differentiated: Collection[int],  # the positions of the inputs that want a gradient
        external: Collection[int],  # the values in the caller's memory, which has no room to spare behind them
    ) -> None:
        self.name, self.specs = name, specs
        self.inputs, self.outputs, self.differentiated = tuple(inputs), [output], sorted(differentiated)
        self.external = [value in external for value in inputs]
        self.forward, self.backward = Code(), Code()
        self.x = [Place(value) for value in inputs]
        self.dx = [Place(("gradient", i)) if i in differentiated else None for i in range(len(inputs))]
        self.y, self.dy = Place(output), COTANGENT
        self.shapes, self.shape = [specs[value].shape for value in inputs], specs[output].shape
        self.size = count(specs[output])
        self.multiply_adds = 0  # of the forward as its definition has it, whatever the kernel saves
        self.may_factor = False  # whether the gradient of input 1 goes straight to a caller who takes factors
        self.factors: Factors | None = None  # if it is left so

    def save(self, size: int, dtype: Any = np.float32) -> Place:
        """A further output, which the forward leaves for the backward."""
        self.specs.append(Spec((size,), np.dtype(dtype)))
        self.outputs.append(len(self.specs) - 1)
        return Place(self.outputs[-1])

    def task(self) -> Task:
        backward = self.backward if self.differentiated else Code()
        touched, values = backward.memories(), [*self.inputs, *self.outputs]
        return Task(
            self.name,
            self.inputs,
            tuple(self.outputs),
            reads=tuple(value for value in dict.fromkeys(values) if value in touched),
            differentiates=tuple(self.inputs[i] for i in self.differentiated),
            # Moving a byte takes about as long as one multiply-add.
            cost=max(1, self.multiply_adds + sum(size_of(self.specs[value]) for value in values)),
            forward_scratch=self.forward.scratch_bytes,
            backward_scratch=backward.scratch_bytes,
        )
