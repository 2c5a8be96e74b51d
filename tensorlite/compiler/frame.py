"""One call of a plan: its arrays, checked and laid out as kernels take them, and its arena."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tensorlite.autograd.tensor import Spec
from tensorlite.compiler.executable import Timer, run_table
from tensorlite.compiler.functions import copy
from tensorlite.compiler.plan import Plan
from tensorlite.compiler.steps import lies_as_usual, size_of, view
from tensorlite.cpu.runtime import helpers
from tensorlite.cpu.runtime.kernels import Call, Program
from tensorlite.errors import ShapeError

_UNUSED = np.zeros(1, np.uint8)


class Frame:
    """Results go into the arrays that are given for them, by position, and the others into new ones.

    Either `run` it, a phase at a time, or take its `calls`, which read the inputs' arrays anew each time they run.
    """

    def __init__(
        self, plan: Plan, inputs: Sequence[np.ndarray], outputs: Mapping[int, np.ndarray] | None = None,
        hoisted: np.ndarray = _UNUSED,
    ) -> None:  # fmt: skip
        self.plan, self._hoisted, template = plan, hoisted, plan.template
        self._copies: list[tuple[np.ndarray, np.ndarray]] = []  # of the arrays that lie otherwise
        self._arena: np.ndarray | None = None
        self.inputs = [self._taken(x, value) for x, value in zip(inputs, template.inputs, strict=True)]
        wanted = template.outputs if plan.ports.outputs else ()
        self.outputs = [self._result((outputs or {}).get(i), value) for i, value in enumerate(wanted)]
        self._backward = [_UNUSED] * (len(plan.ports.seeds) + len(plan.ports.wanted))

    def differentiate(
        self, cotangents: Iterable[np.ndarray], gradients: Mapping[int, np.ndarray] | None = None
    ) -> dict[int, np.ndarray]:
        """Give the cotangents, before a phase that has the backward. Return the arrays that it fills with gradients."""
        template, (wanted, seeds, *_) = self.plan.template, self.plan.ports
        given = [self._taken(g, template.outputs[i]) for g, i in zip(cotangents, seeds, strict=True)]
        results = {i: self._result((gradients or {}).get(i), template.inputs[i]) for i in wanted}
        self._backward = [*given, *results.values()]
        return results

    def calls(self, phase: int = 0, timer: Timer | None = None) -> list[Call]:
        copies = [copy.bind([source], [target]) for source, target in self._copies]
        return [*copies, self.plan.bind(self._memories(), phase, timer)]

    def run(self, phase: int = 0) -> None:
        """It keeps an arena from its first phase until `release`, or until it is dropped."""
        while self._copies:
            source, target = self._copies.pop()
            if source.nbytes < helpers.LEAST_RECYCLED or not source.flags.aligned:
                target[...] = source
            else:
                run_table(Program([copy.bind([source], [target])]))
        if self._arena is None:
            self._arena = helpers.borrow_arena(self.plan.arena_bytes)
        self.plan.run(self._memories(), self._arena, phase)

    def hand_over(self) -> list[np.ndarray]:
        """The outputs, which no later phase touches."""
        outputs, self.outputs = self.outputs, [_UNUSED] * len(self.outputs)
        return outputs

    def release(self) -> None:
        arena, self._arena = self._arena, None
        if arena is not None and helpers:  # a frame may outlive that module, as Python exits
            helpers.return_arena(arena)

    __del__ = release

    def _memories(self) -> list[np.ndarray]:
        return [*self.inputs, *self.outputs, *self._backward, self._hoisted]

    def _taken(self, array: np.ndarray, value: int) -> np.ndarray:
        if self._lies_right(array, value):
            return array
        self._copies.append((array, laid_out := self._result(None, value)))
        return laid_out

    def _result(self, array: np.ndarray | None, value: int) -> np.ndarray:
        if array is not None:
            if not self._lies_right(array, value):
                raise ShapeError(f"compiled code cannot write to an array with the strides {array.strides}")
            return array
        memory = helpers.empty(size_of(spec := self.plan.template.specs[value]))
        return view(memory, 0, spec) if self.plan.options.channels_last else np.ndarray(spec.shape, spec.dtype, memory)

    def _lies_right(self, array: np.ndarray, value: int) -> bool:
        if (array.shape, array.dtype) != (spec := self.plan.template.specs[value]):
            raise ShapeError(f"code that was compiled for {spec} cannot take {Spec(array.shape, array.dtype)}")
        return (
            array.flags.c_contiguous if array.ndim != 4 or not self.plan.options.channels_last else lies_as_usual(array)
        )
